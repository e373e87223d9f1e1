"""Puts the values of a categorical column in the order of their ids, and turns them into the lines of its file.

As in tensorflow-transform, values are ranked by their count and then by their text, both descending. `categories.py`
says what a value's sort key and line are. *Ranked values* are frames with the columns in `RANK_ORDER`, in that order.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray, copy_frame
from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.categories import CategoryCodec, codec_for
from dj_assets.stages.vocabulary.column_counts import ColumnCounts
from dj_assets.stages.vocabulary.counting import SLICE_ROWS
from dj_assets.stages.vocabulary.criteo_kernels import NEWLINE
from dj_assets.stages.vocabulary.lookup import IdLookup
from dj_assets.stages.vocabulary.spec import VocabularySpec

RANK_ORDER = ["count", "sort_key"]
SUMMING_MEMORY_SHARE = 0.6
RANKING_MEMORY_SHARE = 0.4
"""A column's counts are summed and ranked at the same time, in these shares of the column's memory."""


class LineBlock(NamedTuple):
    """Some consecutive lines of a column's file."""

    text: NumpyArray
    """Their bytes, each line with its newline."""
    lines: int

    def head(self, lines: int) -> "LineBlock":
        """Return the first few lines, of which there must be at least one."""
        if lines >= self.lines:
            return self
        return LineBlock(self.text[: np.flatnonzero(self.text == NEWLINE)[lines - 1] + 1], lines)


def rank_column(
    task: TaskContext,
    spec: VocabularySpec,
    counts: ColumnCounts,
    index: int,
    memory_share: float,
    previous_ids: IdLookup | None = None,
) -> Iterator[pl.DataFrame]:
    """Return the ranked values of a column that reach `min_count`, less those that `previous_ids` has."""
    codec = codec_for(spec.modulus)

    def new_values() -> Iterator[pl.DataFrame]:
        for chunk in counts.take_sums(index, memory_share * SUMMING_MEMORY_SHARE):
            if spec.config.min_count > 1:
                chunk = chunk.filter(chunk["count"] >= spec.config.min_count)
            chunk = pl.DataFrame({"count": chunk["count"], "sort_key": codec.keys_to_sort_keys(chunk["key"])})
            if previous_ids:
                codes = codec.lines_to_codes(codec.sort_keys_to_lines(chunk["sort_key"])).to_numpy()
                chunk = chunk.filter(previous_ids.find_in_column(codes, index) < 0)
            yield copy_frame(chunk)

    return rank(task, new_values(), memory_share * RANKING_MEMORY_SHARE)


def rank(task: TaskContext, values: Iterable[pl.DataFrame], memory_share: float) -> Iterator[pl.DataFrame]:
    for chunk in task.sort(values, RANK_ORDER, memory_share, descending=True):
        yield from chunk.iter_slices(SLICE_ROWS)


def to_line_blocks(codec: CategoryCodec, ranked: Iterable[pl.DataFrame]) -> Iterator[LineBlock]:
    for values in ranked:
        yield LineBlock(codec.sort_keys_to_text(values["sort_key"]), values.height)
