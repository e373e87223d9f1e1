"""What a step works with while it computes one result.

A result is a step's stored output for one piece (a part of a source), or for the whole dataset.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.sorting import sorted_chunks
from dj_assets.engine.context import StepContext
from dj_assets.engine.shared_memory import SharedMemory
from dj_assets.io.memory_limit import MemoryLimit
from dj_assets.store.blobs import BlobWriter
from dj_assets.store.records import Result, Table
from dj_assets.store.tables import RowDigest, TableWriter, read_table
from dj_resources.compute import MIN_BATCH_BYTES
from dj_resources.storage import is_url

T = TypeVar("T")
R = TypeVar("R")

LARGE_BATCH_FACTOR = 4
"""A batch is large if it has more than this many times `batch_bytes`, as it does if a single row is that large."""
LARGE_BATCH_COPIES = 4
"""How many times its size a large batch is taken to need while it is processed."""


def _ignore_progress(text: str) -> None:
    pass


def _size_of_rows(item: Any) -> int:
    """Return the size of a record batch, or of those in a tuple. That of small ones may be overstated."""
    parts = item if isinstance(item, tuple) else [item]
    batches = [part for part in parts if isinstance(part, pa.RecordBatch)]
    buffer_size = sum(batch.get_total_buffer_size() for batch in batches)  # This is far quicker to get.
    return buffer_size if buffer_size <= MIN_BATCH_BYTES else sum(batch.nbytes for batch in batches)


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
        shared_memory: SharedMemory | None = None,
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
        self._table_in_turn: str | None = None
        self._shared_memory = shared_memory or SharedMemory(memory)
        self.callback(self._shared_memory.release, self)
        self.memory_limit = MemoryLimit(self.compute.memory, self.reserve)

    def reserve(self, size: int) -> None:
        """Wait until the step's other tasks leave room for `size` bytes, and keep that room until this task ends.

        There is always room for what a batch takes that is not large.
        """
        if size > LARGE_BATCH_COPIES * LARGE_BATCH_FACTOR * self.compute.batch_bytes:
            self._shared_memory.reserve(self, size)

    def make_room_for(self, batch_size: int) -> None:
        """Reserve the memory to process a batch of this many bytes."""
        self.reserve(LARGE_BATCH_COPIES * batch_size)

    def make_room_for_rows(self, batch: pa.RecordBatch) -> None:
        """Like `make_room_for`, given the batch itself."""
        # The size of its buffers is never less than its own, and is far quicker to get.
        if batch.get_total_buffer_size() > LARGE_BATCH_FACTOR * self.compute.batch_bytes:
            self.make_room_for(batch.nbytes)

    def map(
        self, function: Callable[[T], R], batches: Iterable[T], size_of: Callable[[T], int] = _size_of_rows
    ) -> Iterator[R]:
        """Like `Compute.map`, but work on only one large batch at a time, unless the task's memory holds several."""
        # `Compute.map` holds up to two batches for each worker.
        size_that_fits = self.memory // (2 * self.compute.workers * LARGE_BATCH_COPIES)
        max_size = max(size_that_fits, LARGE_BATCH_FACTOR * self.compute.batch_bytes)

        def goes_alone(batch: T) -> bool:
            size = size_of(batch)
            self.make_room_for(size)
            return size > max_size

        for is_alone, run in groupby(batches, goes_alone):
            mapper = map if is_alone else self.compute.map
            yield from mapper(function, run)

    def read(self, table: Table, *columns: str) -> Iterator[pa.RecordBatch]:
        """Yield a stored table's rows, with the named columns or else all."""
        self.context.store.verify(table.blobs())
        for batch in read_table(self.output, table, *columns):
            self.make_room_for_rows(batch)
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
            self._writers[table] = self.enter_context(TableWriter(self.output, self._compresses_text_in(table)))
        self._writers[table].write(batch)

    def digest_so_far(self, table: str) -> RowDigest:
        """Return a copy of the digest of the rows that have been written to a table."""
        return self._writers[table].digest_so_far() if table in self._writers else RowDigest()

    def _compresses_text_in(self, table: str) -> bool:
        """Return whether to compress one of the result's tables, if it holds text.

        On a local disk, compressing rows and unpacking them for each later step takes longer than it saves.
        """
        if (setting := self.context.recipe.compute.compress) is not None:
            return setting
        return table == "rejects" or is_url(self.output.location)

    def write_in_turn(self, batch: pa.RecordBatch, table: str) -> None:
        """Like `write`, for many tables that are written one after another. Each is closed when the next begins."""
        if self._table_in_turn is not None and self._table_in_turn != table:
            self.close_table(self._table_in_turn)
        self.write(batch, table)
        self._table_in_turn = table

    def set_aside(self, rows: pa.RecordBatch, reason: str) -> None:
        """Add rows to the table `rejects`, all for one reason."""
        reasons = arrays.to_array(pl.repeat(reason, rows.num_rows, eager=True))
        self.write(arrays.with_columns(rows, _reason=reasons), "rejects")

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
