"""Hashes the lines of one piece, a part that the source is cut into.

It writes two tables. `rows` has each row's `_key` and its `line_count`, which includes blank lines. `lines` has the
`position` among the piece's lines of each line that may be removed, and the two halves of its 128-bit hash.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.config import Lines
from dj_assets.stages.dedup.facts import LineSignatureFacts
from dj_assets.stages.dedup.hashing import hash_128, hash_groups
from dj_assets.stages.dedup.lines.row_texts import RowLines
from dj_assets.stages.dedup.lines.splitting import is_blank
from dj_assets.text.char_classes import PYTHON_SPACES

MAX_HASHES_HELD = 1 << 18


class _HashedLines(NamedTuple):
    indexes: NumpyArray
    """Counted from the start of the batch."""
    hashes: NumpyArray


class _HashedBatch(NamedTuple):
    rows: pa.RecordBatch
    line_count: int
    rows_left_whole: int
    windows: Iterable[_HashedLines]


def write_line_signatures(
    task: TaskContext, batches: Iterable[pa.RecordBatch], config: Lines, *, has_pairs: bool, is_against: bool
) -> None:
    lines_by_file = Counter[int]()
    rows_left_whole = 0
    lines_before = 0
    for hashed in task.map(partial(_hash_batch, config, has_pairs, is_against), batches):
        task.write(hashed.rows)
        for indexes, hashes in hashed.windows:
            columns = {"position": indexes + lines_before, "high": hashes[:, 0], "low": hashes[:, 1]}
            task.write(pa.record_batch({name: arrays.from_numpy(values) for name, values in columns.items()}), "lines")
        counts = arrays.to_frame(hashed.rows).group_by("_file", maintain_order=True).agg(pl.col("line_count").sum())
        lines_by_file.update(dict(counts.rows()))
        rows_left_whole += hashed.rows_left_whole
        lines_before += hashed.line_count
    task.result.facts = LineSignatureFacts(files=list(lines_by_file.items()), rows_left_whole=rows_left_whole)


def _hash_batch(config: Lines, has_pairs: bool, is_against: bool, batch: pa.RecordBatch) -> _HashedBatch:
    row_lines = RowLines(batch, config.unit, has_pairs=has_pairs, is_against=is_against)
    group_hashes = hash_groups(batch, config.per) if config.per else None
    windows: Iterable[_HashedLines] = _hash_lines(config, row_lines, group_hashes)
    # The hashes of very many tiny lines are far larger than their text, so those are made only as they are written.
    if len(row_lines.lines) <= MAX_HASHES_HELD:
        windows = list(windows)
    line_counts = arrays.from_numpy(np.diff(row_lines.row_starts))
    rows = arrays.with_columns(batch.select(["_key", "_file"]), line_count=line_counts)
    return _HashedBatch(rows, len(row_lines.lines), int(row_lines.is_left_whole.sum()), windows)


def _hash_lines(config: Lines, row_lines: RowLines, group_hashes: NumpyArray | None) -> Iterator[_HashedLines]:
    for start, lines in row_lines.lines.contents():
        compared, counts = _prepare_lines(config, lines)
        indexes = start + np.flatnonzero(counts)
        hashes = hash_128(compared).compress(counts, axis=0)
        if group_hashes is not None:
            hashes ^= group_hashes[row_lines.rows_of(indexes)]
        yield _HashedLines(indexes, hashes)


def _prepare_lines(config: Lines, lines: pl.Series) -> tuple[pl.Series, NumpyArray]:
    """Return what is compared of each line, and whether the line counts. One that does not is never removed."""
    counts = np.ones(len(lines), bool)
    if config.min_chars > 1:
        counts = (lines.str.strip_chars(PYTHON_SPACES).str.len_chars() >= config.min_chars).to_numpy()
    if config.ignore:
        lines = lines.str.replace_all(config.ignore, "")
    if config.lowercase:
        lines = lines.str.to_lowercase()
    if config.strip:
        lines = lines.str.strip_chars(PYTHON_SPACES)
    return lines, counts & ~is_blank(lines)
