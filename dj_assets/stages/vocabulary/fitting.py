"""Makes a categorical vocabulary from the counts of all pieces, the parts that the source is cut into.

Each column gets a file with one value on each line, and a value's id is its line, counted from zero. `ranking.py` gives
their order. With `keep_ids`, a file starts as a copy of the *previous* vocabulary's, and only the values that it lacks
are added.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.categories import codec_for
from dj_assets.stages.vocabulary.column_counts import column_counts
from dj_assets.stages.vocabulary.columns import check_compatible, copy_lines, describe_new_column, read_blocks
from dj_assets.stages.vocabulary.criteo_kernels import NEWLINE
from dj_assets.stages.vocabulary.description import ColumnDescription, content_hash
from dj_assets.stages.vocabulary.files import VocabularyFiles, column_file
from dj_assets.stages.vocabulary.lookup import IdLookup
from dj_assets.stages.vocabulary.ranking import LineBlock, rank_column, to_line_blocks
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.blobs import BlobWriter
from dj_assets.store.records import Result

LOOKUP_MEMORY_SHARE = 0.25
"""The share of the task's memory in which the previous vocabulary is looked up. The columns have the rest."""

NewLines = Callable[[int], Iterable[LineBlock]]
"""Given a column's index, returns the lines of the values that have no id yet, in the order of their ids."""


def fit_categories(
    task: TaskContext,
    spec: VocabularySpec,
    counts: Sequence[Result],
    previous: VocabularyFiles | None,
    is_spread: bool,
) -> list[ColumnDescription]:
    """Write the columns' files to the task's result, and describe them.

    `counts` has the counts of each piece. If the merge `is_spread`, it has instead the sections of the files, in order.
    """
    if previous:
        advice = "Undo the change, or run once without keep_ids."
        check_compatible(spec, previous.categorical_description(), "keep_ids", advice, compare_defaults=True)
    if not spec.columns:
        return []
    previous_ids = IdLookup(task, previous, int(task.memory * LOOKUP_MEMORY_SHARE)) if previous else None
    if is_spread:
        new_lines = _lines_from_sections(task, counts, previous_ids)
    else:
        new_lines = _lines_from_counts(task, spec, counts, previous_ids)
    return task.compute.run_subtasks(
        lambda index: _write_column(task, spec, index, new_lines(index), previous), range(len(spec.columns))
    )


def _lines_from_counts(
    task: TaskContext, spec: VocabularySpec, summaries: Sequence[Result], previous_ids: IdLookup | None
) -> NewLines:
    counts = column_counts(task, spec, [summary.table() for summary in summaries])
    columns_at_once = min(task.compute.workers, len(spec.columns))
    memory_share = (1 - LOOKUP_MEMORY_SHARE if previous_ids else 1) / columns_at_once
    codec = codec_for(spec.modulus)
    return lambda index: to_line_blocks(codec, rank_column(task, spec, counts, index, memory_share, previous_ids))


def _lines_from_sections(task: TaskContext, sections: Sequence[Result], previous_ids: IdLookup | None) -> NewLines:
    """The sections have the previous values too. Were those left out earlier, publishing would make them stale."""

    def new_lines(index: int) -> Iterator[LineBlock]:
        name = column_file(index)
        for section in sections:
            if name not in section.files:
                continue
            task.context.store.verify([section.files[name]])
            for block in read_blocks(VocabularyFiles.of_result(task.output, section), name):
                task.compute.stop_if_cancelled()
                yield _without_known(block, index, previous_ids) if previous_ids else _whole(block)

    return new_lines


def _whole(block: bytes) -> LineBlock:
    text = np.frombuffer(block, np.uint8)
    return LineBlock(text, int(np.count_nonzero(text == NEWLINE)))


def _without_known(block: bytes, index: int, previous_ids: IdLookup) -> LineBlock:
    text = np.frombuffer(block, np.uint8)
    is_new = previous_ids.find_in_column(previous_ids.codes_of_lines(block).to_numpy(), index) < 0
    lines = arrays.binary_from_buffer(np.append(0, np.flatnonzero(text == NEWLINE) + 1), text)
    new_lines = lines.take(arrays.from_numpy(np.flatnonzero(is_new)))
    return LineBlock(arrays.value_bytes(new_lines), len(new_lines))


def _write_column(
    task: TaskContext,
    spec: VocabularySpec,
    index: int,
    new_lines: Iterable[LineBlock],
    previous: VocabularyFiles | None,
) -> ColumnDescription:
    """Add one column's file to the task's result, and return the column's description."""
    name = column_file(index)
    max_size = spec.config.max_size
    with BlobWriter(task.output) as file:
        if previous:
            copy_lines(previous, name, file)
            column = _extend_column(file, previous.categorical_description()["columns"][index], new_lines, max_size)
        else:
            column = describe_new_column(spec, index, _write_lines(file, new_lines, max_size))
        blob = file.finish()
    task.result.files[name] = blob
    column["xxh3_128"] = content_hash(blob)
    return column


def _extend_column(
    file: BlobWriter, previous: ColumnDescription, new_lines: Iterable[LineBlock], max_size: int | None
) -> ColumnDescription:
    """Add lines to a copy of the previous column's file, and return the description of the longer column."""
    max_lines = None if max_size is None else max_size - previous["values"]
    added = _write_lines(file, new_lines, max_lines, prefix=_placeholder_lines(previous))
    column = previous.copy()
    column["values"] += added
    column["size"] += added
    return column


def _write_lines(file: BlobWriter, blocks: Iterable[LineBlock], max_lines: int | None, prefix: bytes = b"") -> int:
    """Write up to `max_lines` lines, or all for None, and return how many. `prefix` goes before the first."""
    written = 0
    for block in blocks:
        if max_lines is not None:
            if written >= max_lines:
                break
            block = block.head(max_lines - written)
        if written == 0 and block.lines > 0:
            file.write(prefix)
        file.write(block.text)
        written += block.lines
    return written


def _placeholder_lines(column: ColumnDescription) -> bytes:
    r"""Return the lines that keep the ids of unknown and missing values in their place when values are added.

    Until a column first grows, those ids come just after its last line. They then get the lines `\?unknown` and
    `\?missing`, which no value can have, since a value's backslashes are doubled.
    """
    special_ids = {"unknown": column["unknown"], "missing": column["missing"]}
    reserved_ids = {name: number for name, number in special_ids.items() if number not in (None, -1)}
    highest_id = column["size"] - 1
    if highest_id not in reserved_ids.values():
        return b""
    return "".join(f"\\?{name}\n" for name in reserved_ids).encode()
