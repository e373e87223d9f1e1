"""Sets aside the duplicates of one piece, a part that the source is cut into, in the table `rejects`."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from dj_assets.columnar import arrays
from dj_assets.engine.rejects import RejectWriter
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.facts import UNREADABLE
from dj_assets.store.records import Table
from dj_assets.store.tables import SubsetWriter

TYPE_BY_COLUMN = {"_duplicate_of": pl.String, "_duplicate_in": pl.String, "_similarity": pl.Float64}


def drop_duplicates(
    task: TaskContext, rows: Table, duplicates: Table, unreadable: Table, reason: str, columns: Sequence[str]
) -> None:
    """Set aside the rows that the merge's table for a piece lists, for `reason`, and those that cannot be read.

    `columns` are those that the merge's tables have besides `position`.
    """
    if duplicates.rows == 0 and unreadable.rows == 0:
        task.result.tables["rows"] = rows
        return
    frames = [arrays.to_frame(batch).with_columns(_reason=pl.lit(reason)) for batch in task.read(duplicates)]
    no_survivor = [pl.lit(None, TYPE_BY_COLUMN[name]).alias(name) for name in columns]
    frames += [arrays.to_frame(batch).select("position", *no_survivor, "_reason") for batch in task.read(unreadable)]
    dropped = pl.concat(frames).sort("position") if unreadable.rows else pl.concat(frames)
    task.result.facts = {UNREADABLE: unreadable.rows} if unreadable.rows else {}
    positions = dropped["position"].to_numpy()

    kept_writer = SubsetWriter(task.output)
    reject_writer = RejectWriter(task, rows)
    batch_start = 0
    for batch in task.read(rows):
        batch_end = batch_start + batch.num_rows
        first, end = np.searchsorted(positions, (batch_start, batch_end)).tolist()
        keep = np.ones(batch.num_rows, bool)
        keep[positions[first:end] - batch_start] = False
        kept_writer.write(batch, keep)
        rejects = None
        if end > first:
            details = {column.name: arrays.to_array(column) for column in dropped[first:end].drop("position")}
            rejects = arrays.with_columns(arrays.filter_rows(batch, ~keep), **details)
        reject_writer.write(batch, ~keep, rejects)
        batch_start = batch_end
    reject_writer.finish()
    task.result.tables["rows"] = kept_writer.finish(rows)
