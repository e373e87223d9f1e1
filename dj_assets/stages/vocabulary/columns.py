"""Reads, copies and describes the columns of a categorical vocabulary, whether it is learnt here or made elsewhere.

Each column has a file with one value on each line. A value's id is its line, counted from zero.
"""

from collections.abc import Iterator

import polars as pl

from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.categories import codec_for
from dj_assets.stages.vocabulary.description import (
    CategoricalDescription,
    ColumnDescription,
    MergeFacts,
    NumberDescription,
    description_bytes,
)
from dj_assets.stages.vocabulary.files import BLOCK_BYTES, DESCRIPTION_FILE, VocabularyFiles, column_file
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.blobs import BlobWriter, put_work_blob
from dj_resources.errors import UserError


def read_blocks(files: VocabularyFiles, name: str) -> Iterator[bytes]:
    """Yield a column's file in blocks of whole lines, each of which ends with a newline."""
    with files.open(name) as file:
        # `readline` completes the block's last line.
        while block := file.read(2 * BLOCK_BYTES) + file.readline():
            if b"\r" in block:  # Searching for one byte is far quicker than for two.
                block = block.replace(b"\r\n", b"\n")
            yield block if block.endswith(b"\n") else block + b"\n"


def split_lines(block: bytes) -> pl.Series:
    lines: pl.Series = pl.Series([block[:-1]]).cast(pl.String).str.split("\n")[0]
    return lines


def read_lines(files: VocabularyFiles, name: str) -> Iterator[pl.Series]:
    """Yield the lines of a column's file, many at a time."""
    return map(split_lines, read_blocks(files, name))


def copy_lines(files: VocabularyFiles, name: str, target: BlobWriter) -> None:
    """Copy a column's file. The copy ends with a newline even if the file does not, so that lines can be added."""
    ends_with_newline = True
    with files.open(name) as file:
        while block := file.read(BLOCK_BYTES):
            target.write(block)
            ends_with_newline = block.endswith(b"\n")
    if not ends_with_newline:
        target.write(b"\n")


def describe_new_column(spec: VocabularySpec, index: int, value_count: int) -> ColumnDescription:
    """Describe a column whose file has this many values. The ids for unknown and missing values come after theirs."""
    next_id = value_count
    unknown_id = -1
    if spec.config.unknown == "next":
        unknown_id = next_id
        next_id += 1
    missing_id = None
    if codec_for(spec.modulus).has_missing_id:
        missing_id = next_id
        next_id += 1
    column = ColumnDescription(
        name=spec.columns[index],
        file=column_file(index),
        values=value_count,
        unknown=unknown_id,
        missing=missing_id,
        size=next_id,
    )
    if index in spec.list_arrays:
        column["array"] = spec.list_arrays[index]
    return column


def store_description(
    task: TaskContext, modulus: int | None, columns: list[ColumnDescription], numbers: NumberDescription
) -> None:
    """Add `vocabulary.json` to the task's result, and set its `rows` to the number of ids."""
    largest_size = max((column["size"] for column in columns), default=0)
    if largest_size >= 2**31:
        raise UserError(f"a column has {largest_size:,} ids, and ids are 32-bit. Set min_count or max_size.")
    task.result.rows = sum(column["size"] for column in columns)
    description = CategoricalDescription(kind="categorical", modulus=modulus, columns=columns, **numbers)
    task.result.files[DESCRIPTION_FILE] = put_work_blob(task.output, description_bytes(description))
    if numbers:
        task.result.facts = MergeFacts(has_numbers=True)


def check_compatible(
    spec: VocabularySpec, description: CategoricalDescription, setting: str, advice: str, compare_defaults: bool = False
) -> None:
    """Raise `UserError`, placed at `setting`, if an existing vocabulary does not suit the recipe.

    The columns have to be the same. `modulus` and `unknown` are compared only if the recipe sets them, or if
    `compare_defaults` is true.
    """
    if "columns" not in description:
        raise spec.error(f"that vocabulary is a tokenizer, and these rows are a table. {advice}", setting)
    columns = description["columns"]
    in_vocabulary: dict[str, object] = {
        "columns": tuple(column["name"] for column in columns),
        "categorical_lists": tuple(column["name"] for column in columns if "array" in column),
        "modulus": description.get("modulus"),
    }
    if columns:
        in_vocabulary["unknown"] = -1 if columns[0]["unknown"] == -1 else "next"
    in_recipe = {
        "columns": spec.columns,
        "categorical_lists": spec.rows.categorical_lists,
        "modulus": spec.modulus,
        "unknown": spec.config.unknown,
    }
    for name in in_vocabulary:
        is_compared = (
            name in ("columns", "categorical_lists") or compare_defaults or name in spec.config.model_fields_set
        )
        if is_compared and in_vocabulary[name] != in_recipe[name]:
            cause = f"that vocabulary has {name} {in_vocabulary[name]}, and this recipe {in_recipe[name]}."
            raise spec.error(f"{cause} {advice}", setting)
