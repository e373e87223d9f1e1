"""Sets aside the duplicates of one piece, a part that the source is cut into, in the table `rejects`."""

import numpy as np
import polars as pl

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.store.records import Table
from dj_assets.store.tables import SubsetWriter


def drop_duplicates(task: TaskContext, rows: Table, duplicates_table: Table, reason: str) -> None:
    """Set aside, for `reason`, the rows that the merge's table for a piece lists, and keep the others."""
    if duplicates_table.rows == 0:
        task.result.tables["rows"] = rows
        return
    duplicates = pl.concat(map(arrays.to_frame, task.read(duplicates_table)))
    positions = duplicates["position"].to_numpy()
    kept_rows = SubsetWriter(task.output)
    batch_start = 0
    for batch in task.read(rows):
        batch_end = batch_start + batch.num_rows
        first, end = np.searchsorted(positions, (batch_start, batch_end)).tolist()
        keep = np.ones(batch.num_rows, bool)
        keep[positions[first:end] - batch_start] = False
        kept_rows.write(batch, keep)
        if end > first:
            survivors = duplicates[first:end].drop("position")
            rejects = arrays.to_frame(arrays.filter_rows(batch, ~keep)).hstack(survivors)
            task.write(arrays.to_batch(rejects.with_columns(_reason=pl.lit(reason))), "rejects")
        batch_start = batch_end
    task.result.tables["rows"] = kept_rows.finish(rows)
