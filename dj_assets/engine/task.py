"""What a step has at hand while it computes one result."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pyarrow as pa

from dj_assets.columnar.sorting import sorted_chunks
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress
from dj_assets.store.blobs import BlobWriter
from dj_assets.store.records import Result, Table
from dj_assets.store.tables import TableWriter, read_table


class TaskContext(ExitStack):
    """Reads inputs, and gathers the result. Leaving it throws away any file that was not finished.

    The table `rows` goes on to the next stage, and `rejects` holds the rows set aside, each with a `_reason`.
    """

    def __init__(self, plan: Plan, progress: Progress, memory: int) -> None:
        super().__init__()
        self.plan, self.progress, self.memory = plan, progress, memory
        self.output, self.compute = plan.output, plan.compute
        self.result = Result()
        self.warnings: list[str] = []
        """About what happened, where the stored result will not show it."""
        self._writers: dict[str, TableWriter] = {}

    def read(self, table: Table, *columns: str) -> Iterator[pa.RecordBatch]:
        for blob in filter(None, (table.stream, table.skip)):
            self.plan.check_sound(blob)
        for batch in read_table(self.output, table, *columns):
            self.compute.stop_if_cancelled()
            yield batch

    def sort(
        self, frames: Iterable[pl.DataFrame], by: Sequence[str], share: float = 1, descending: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Sorted chunks, within a share of this job's memory."""
        return sorted_chunks(frames, by, int(self.memory * share), self.output.scratch(), descending)

    def write(self, batch: pa.RecordBatch, table: str = "rows") -> None:
        if table not in self._writers:
            self._writers[table] = self.enter_context(TableWriter(self.output))
        self._writers[table].write(batch)

    def close_table(self, table: str) -> None:
        """Finish a table early, to keep few files open."""
        if (finished := self._writers.pop(table).finish()).rows:
            self.result.tables[table] = finished

    def blob(self) -> BlobWriter:
        return self.enter_context(BlobWriter(self.output))

    def draft(self) -> Path:
        """A local path for a file that a library has to write."""
        path = self.output.draft()
        self.callback(path.unlink, missing_ok=True)
        return path

    def finish(self) -> Result:
        for table in list(self._writers):
            self.close_table(table)
        self.result.rows = self.result.rows or self.result.table("rows").rows
        self.result.rejected = self.result.rejected or self.result.table("rejects").rows
        return self.result
