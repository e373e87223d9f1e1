"""Copies a frozen categorical vocabulary, which is one that was made elsewhere, into the merge step's stored result."""

import math
from itertools import pairwise

from pydantic import TypeAdapter, ValidationError

from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.columns import (
    check_compatible,
    copy_lines,
    describe_new_column,
    read_lines,
    store_description,
)
from dj_assets.stages.vocabulary.description import NumberDescription, content_hash
from dj_assets.stages.vocabulary.files import DESCRIPTION_FILE, VocabularyFiles, column_file
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.blobs import BlobWriter


def store_frozen_categories(task: TaskContext, spec: VocabularySpec, frozen: VocabularyFiles) -> None:
    """Make the task's result from a published vocabulary, or from the bare files that tensorflow-transform writes.

    Bare files have no description, so they get one from the recipe.
    """
    description = frozen.categorical_description() if DESCRIPTION_FILE in frozen.paths else None
    if description:
        check_compatible(spec, description, "from", "Name another.")
    columns = []
    for index in range(len(spec.columns)):
        name = column_file(index)
        file_hash = _store_column_file(task, spec, frozen, name)
        if description:
            column = description["columns"][index]
        else:
            line_count = sum(len(lines) for lines in read_lines(frozen, name))
            column = describe_new_column(spec, index, line_count)
        if column.get("xxh3_128", file_hash) != file_hash:
            raise spec.error(
                f"{frozen.folder.locate(name)} was edited. Restore it, or delete {DESCRIPTION_FILE}.", "from"
            )
        column["xxh3_128"] = file_hash
        columns.append(column)
    modulus = description["modulus"] if description else spec.modulus
    numbers = _read_numbers(spec, frozen) if description else NumberDescription()
    store_description(task, modulus, columns, numbers)


def _read_numbers(spec: VocabularySpec, frozen: VocabularyFiles) -> NumberDescription:
    """Return the statistics of the numeric columns. They are checked, since a user may have written them."""
    location = frozen.folder.locate(DESCRIPTION_FILE)
    try:
        numbers = TypeAdapter(NumberDescription).validate_python(frozen.description())
    except ValidationError as error:
        [first, *_] = error.errors()
        place = ".".join(map(str, first["loc"]))
        raise spec.error(f"{location} has a mistake at {place} ({first['msg']}). Correct it.", "from") from None
    for column in numbers.get("standardized", []):
        if not math.isfinite(column["mean"]) or not 0 < column["scale"] < math.inf:
            cause = f'in {location}, "{column["name"]}" needs a finite mean and a scale above 0.'
            raise spec.error(f"{cause} Correct it.", "from")
    for bucketed in numbers.get("bucketed", []):
        is_ascending = all(low < high for low, high in pairwise([-math.inf, *bucketed["boundaries"], math.inf]))
        if not is_ascending or not len(bucketed["boundaries"]) < bucketed["missing"] < bucketed["size"]:
            cause = (
                f'in {location}, "{bucketed["name"]}" needs ascending boundaries, and an id for missing after theirs.'
            )
            raise spec.error(f"{cause} Correct it.", "from")
    return numbers


def _store_column_file(task: TaskContext, spec: VocabularySpec, frozen: VocabularyFiles, name: str) -> str:
    """Add a copy of the file to the task's result, and return the copy's hash."""
    if name not in frozen.paths:
        raise spec.error(f"{frozen.folder.locate(name)} is missing. Every column needs its file.", "from")
    with BlobWriter(task.output) as copy:
        copy_lines(frozen, name, copy)
        task.result.files[name] = copy.finish()
    return content_hash(task.result.files[name])
