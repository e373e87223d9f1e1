"""What a step works with while it computes one result.

A result is a step's stored output for one piece (a part of a source), or for the whole dataset.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from dj_assets.columnar.sorting import sorted_chunks
from dj_assets.engine.context import StepContext
from dj_assets.store.blobs import BlobWriter
from dj_assets.store.records import Result, Table
from dj_assets.store.tables import TableWriter, read_table


def _ignore_progress(text: str) -> None:
    pass


class TaskContext(ExitStack):
    """Reads a step's inputs and gathers its result. A task is the computing of one result.

    A result holds named tables. The table `rows` goes on to the next step, and the table `rejects` holds the rows that
    were set aside, each with a `_reason`. Leaving the `with` block deletes any file that was not finished.
    """

    def __init__(
        self,
        context: StepContext,
        memory: int,
        report_progress: Callable[[str], None] = _ignore_progress,
        fingerprint: str | None = None,
    ) -> None:
        super().__init__()
        self.context = context
        self.output = context.output
        self.compute = context.compute
        self.memory = memory
        """The bytes that this task may use."""
        self.report_progress = report_progress
        """Shows the user how a slow task is getting on."""
        self.fingerprint = fingerprint
        """What the result will be stored under. A task whose result is thrown away has none."""
        self.result = Result()
        self.warnings: list[str] = []
        """Warnings about what happened during the task, which the stored result will not show."""
        self.equivalent_inputs: list[Any] = []
        """Other values of the step's `fingerprint_inputs` that give this same result. It is stored for them too."""
        self._writers: dict[str, TableWriter] = {}

    def read(self, table: Table, *columns: str) -> Iterator[pa.RecordBatch]:
        """Yield a stored table's rows, with the named columns or else all."""
        self.context.store.verify(table.blobs())
        for batch in read_table(self.output, table, *columns):
            self.compute.stop_if_cancelled()
            yield batch

    def sort(
        self, frames: Iterable[pl.DataFrame], by: Sequence[str], share: float = 1, descending: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Return the rows in sorted chunks. What does not fit in `share` of the task's memory spills to disk."""
        return sorted_chunks(frames, by, int(self.memory * share), self.output.scratch(), descending)

    def write(self, batch: pa.RecordBatch, table: str = "rows") -> None:
        """Add rows to one of the result's tables."""
        if table not in self._writers:
            self._writers[table] = self.enter_context(TableWriter(self.output))
        self._writers[table].write(batch)

    def close_table(self, table: str) -> None:
        """Finish a table before the task ends, to keep few files open."""
        finished = self._writers.pop(table).finish()
        if finished.rows:
            self.result.tables[table] = finished

    def blob(self) -> BlobWriter:
        """Open a file in the store that will be named by its content."""
        return self.enter_context(BlobWriter(self.output))

    def draft(self) -> Path:
        """Return a temporary local path, for a file that a library has to write."""
        path = self.output.draft()
        self.callback(path.unlink, missing_ok=True)
        return path

    def finish(self) -> Result:
        """Close all tables and return the result. Row counts that the step did not set are taken from the tables."""
        for table in list(self._writers):
            self.close_table(table)
        self.result.rows = self.result.rows or self.result.table("rows").rows
        self.result.rejected = self.result.rejected or self.result.table("rejects").rows
        return self.result
