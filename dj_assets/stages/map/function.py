"""Runs a user's function on the rows of one piece, a row or a frame at a time, and writes what it returns."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.long_texts import with_room_for_texts
from dj_assets.engine.pieces import Piece
from dj_assets.engine.rejects import RejectWriter
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.functions.calling import Caller
from dj_assets.functions.config import UserFunction
from dj_assets.functions.inputs import in_fixed_batches, schema_of, visible_rows
from dj_assets.stages.map.children import ChildWriter
from dj_assets.stages.map.mapped_rows import map_frame, map_rows

NOTHING_RETURNED = "the function returned nothing"


def write_mapped_rows(task: TaskContext, step: PieceStep, piece: Piece, function: UserFunction) -> None:
    def read_batches() -> Iterator[pa.RecordBatch]:
        return with_room_for_texts(task, step.text_batches(task, piece), piece, "map")

    parent_table = task.context.results.require(step.upstream, piece).table()
    children = ChildWriter(task, parent_table)
    rejects = RejectWriter(task, parent_table)
    write = partial(_write, task, children, rejects)
    if not parent_table.rows:
        return
    part_bytes = task.compute.batch_bytes
    caller = Caller(task, step, piece, function, (), map_frame if function.takes_batches else map_rows)
    if function.takes_batches:
        schema = schema_of(read_batches())
        batches = in_fixed_batches(read_batches(), function.rows_per_call)
        caller.call_on_batches(batches, _rows_to_map, write, part_bytes, schema, function.column_types)
    else:
        caller.call_on_rows(read_batches(), _rows_to_map, write, part_bytes)
    children.finish()
    rejects.finish()


def _rows_to_map(batch: pa.RecordBatch) -> pl.DataFrame:
    rows = visible_rows(batch)
    has_pairs = "_passage" in batch.schema.names
    return rows if has_pairs else rows.with_columns(_chat=pl.Series(batch["_chat"]))


def _write(
    task: TaskContext,
    children: ChildWriter,
    rejects: RejectWriter,
    batch: pa.RecordBatch,
    parts: Iterator[pl.DataFrame],
) -> None:
    """Write the rows that were made from a batch, and set aside each parent that gave none."""
    children.start_batch(batch)
    has_result = np.zeros(len(batch), bool)
    for made in _joined(parts, task.compute.batch_bytes):
        has_result[made["parent"].to_numpy()] = True
        children.write(batch, made)
    set_aside = None
    if not has_result.all():
        set_aside = arrays.filter_rows(batch, ~has_result)
        reasons = pl.repeat(NOTHING_RETURNED, set_aside.num_rows, eager=True)
        set_aside = arrays.with_columns(set_aside, _reason=arrays.to_array(reasons))
    rejects.write(batch, ~has_result, set_aside)


def _joined(parts: Iterator[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """Join small parts until they have this size, so that later steps do not read many tiny batches."""
    waiting: list[pl.DataFrame] = []
    waiting_size = 0.0
    for part in parts:
        waiting.append(part)
        waiting_size += part.estimated_size()
        if waiting_size > size:
            yield pl.concat(waiting)
            waiting = []
            waiting_size = 0
    if waiting:
        yield pl.concat(waiting)
