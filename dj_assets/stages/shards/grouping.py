"""Brings the rows of each group together, for `shards.group_by`. A group is the rows with one value of a field.

A piece's rows are sorted by their group, on disk if need be, so that the groups can be written one after another. The
memory and the open files that this takes therefore do not grow with the number of groups.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.fields.groups import group_names
from dj_assets.fields.reading import read_field
from dj_assets.rows.groups import MAX_GROUP_CHARS, MAX_GROUPS, too_many_groups_message
from dj_assets.rows.schema import RowSchema
from dj_assets.stages.shards.ordering import shuffle, sort_rows
from dj_assets.stages.shards.spec import ShardsSpec


class Group(NamedTuple):
    name: str
    number: int
    """A piece's groups are numbered in the order of their first rows."""


def in_groups(
    task: TaskContext, spec: ShardsSpec, piece: Piece, schema: RowSchema, batches: Iterable[pa.RecordBatch]
) -> Iterator[tuple[Group, Iterator[pa.RecordBatch]]]:
    """Yield each group with its rows, which must be read before the next group is asked for.

    Within a group the rows keep their order, unless the settings have a `shuffle_seed`.
    """
    numbering = GroupNumbering(spec, piece, schema)
    numbered = map(numbering.add_columns, batches)
    if spec.config.shuffle_seed is None:
        ordered = sort_rows(task, numbered, ["_group", "_position"])
    else:
        ordered = shuffle(task, numbered, spec.config.shuffle_seed, within=["_group"])
    for number, group_batches in by_group(batch.drop_columns(["_position"]) for batch in ordered):
        yield Group(numbering.names[number], number), group_batches


class GroupNumbering:
    """Gives each row the number of its group, and refuses a field that is unfit for grouping as soon as that shows."""

    def __init__(self, spec: ShardsSpec, piece: Piece, schema: RowSchema) -> None:
        assert spec.config.group_by is not None
        self._spec = spec
        self._piece = piece
        self._schema = schema
        self._field = spec.config.group_by
        self._rows_seen = 0
        self.names: list[str] = []
        """The names of the groups so far, by their numbers."""

    def add_columns(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return the rows with their group's number in `_group`, and their own in `_position`."""
        names = group_names(read_field(batch, self._field, self._schema))
        self._refuse_long_names(names, batch)
        known = set(self.names)
        self.names += [name for name in names.unique(maintain_order=True) if name not in known]
        if len(self.names) > MAX_GROUPS:
            raise self._spec.error(too_many_groups_message(self._field, str(self._piece), self.names), "group_by")

        numbers = names.cast(pl.Enum(self.names)).to_physical().to_numpy().astype(np.uint32)
        positions = np.arange(self._rows_seen, self._rows_seen + batch.num_rows, dtype=np.uint64)
        self._rows_seen += batch.num_rows
        return arrays.with_columns(batch, _group=arrays.from_numpy(numbers), _position=arrays.from_numpy(positions))

    def _refuse_long_names(self, names: pl.Series, batch: pa.RecordBatch) -> None:
        long_rows = (names.str.len_chars() > MAX_GROUP_CHARS).arg_true()
        if len(long_rows):
            key = batch["_key"][long_rows[0]].as_py()
            cause = f'the row "{key}" in {self._piece} has over {MAX_GROUP_CHARS} characters in "{self._field}"'
            advice = "Choose a field with short values, or drop such rows with a filter."
            raise self._spec.error(f"{cause}, which is too long to name a group. {advice}", "group_by")


def by_group(
    batches: Iterable[pa.RecordBatch], column: str = "_group"
) -> Iterator[tuple[Any, Iterator[pa.RecordBatch]]]:
    """Yield each value of a sorted column with its batches, which must be read before the next is asked for."""
    for group, parts in groupby(_cut_between_groups(batches, column), itemgetter(0)):
        yield group, map(itemgetter(1), parts)


def _cut_between_groups(batches: Iterable[pa.RecordBatch], column: str) -> Iterator[tuple[Any, pa.RecordBatch]]:
    """Yield sorted rows in parts that have one value in the column, each with that value and without the column."""
    for batch in batches:
        groups = pl.Series(batch[column])
        starts = groups.ne_missing(groups.shift()).arg_true()
        for start, end in pairwise([*starts, batch.num_rows]):
            yield groups[start], batch[start:end].drop_columns([column])
