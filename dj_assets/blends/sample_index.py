"""Questions to a dataset's `index.sqlite`."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dj_assets.columnar.arrays import Array
from dj_assets.energon.prepared import META, PreparedDataset
from dj_assets.engine.task import TaskContext
from dj_resources.errors import UserError
from dj_resources.storage import is_url

KEYS_AT_ONCE = 1 << 14
NPY_HEADER = 128
WEIGHED = {
    "bytes": "SUM(content_byte_size) FROM sample_parts WHERE part_name NOT LIKE '%json'",
    "tokens": f"SUM(content_byte_size - {NPY_HEADER}) FROM sample_parts WHERE part_name = 'tokens.npy'",
}


class Run(NamedTuple):
    """Samples that lie side by side in a shard."""

    shard: str
    start: int
    end: int


class SampleIndex:
    def __init__(self, task: TaskContext, data: PreparedDataset) -> None:
        self.shards = list(data.counts)
        self.numbers = {shard: number for number, shard in enumerate(self.shards)}
        self._task, self._address = task, data.address / META / "index.sqlite"
        path = Path(self._address.location)
        if is_url(self._address.location):
            path = self._address.download(task.context.storage, task.draft())
        opened = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)
        self._database = task.enter_context(closing(opened))

    def _ask(self, query: str, *values: Any) -> list[Any]:
        self._task.compute.stop_if_cancelled()
        try:
            return self._database.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise UserError(f"{self._address.location} cannot be read: {error}. Prepare the dataset again.") from None

    def find(self, keys: Sequence[str]) -> Array:
        """A row for each sample that has one of these keys: which key, its shard, number, offset and size."""
        query = """SELECT wanted.key, tar_file_id, sample_index, byte_offset, byte_size
            FROM json_each(?) AS wanted CROSS JOIN samples ON sample_key = wanted.value"""
        return np.array(self._ask(query, json.dumps(keys)), np.int64).reshape(-1, 5)

    def samples(self, run: Run) -> Iterator[tuple[list[str], Array]]:
        """Keys, with their offsets and sizes."""
        query = """SELECT sample_key, byte_offset, byte_size FROM samples
            WHERE tar_file_id = ? AND sample_index >= ? AND sample_index < ? ORDER BY sample_index"""
        for start in range(run.start, run.end, KEYS_AT_ONCE):
            end = min(start + KEYS_AT_ONCE, run.end)
            rows = self._ask(query, self.numbers[run.shard], start, end)
            if len(rows) != end - start:
                raise UserError(f"{self._address.location} lacks samples of {run.shard}. Prepare the dataset again.")
            keys, *places = zip(*rows, strict=True)
            yield list(keys), np.array(places, np.int64).T

    def weigh(self, runs: Iterable[Run], unit: str) -> int:
        """The bytes of the parts that are not JSON, or those of the tokens."""
        query = f"SELECT {WEIGHED[unit]} AND tar_file_id = ? AND sample_index >= ? AND sample_index < ?"
        return sum(self._ask(query, self.numbers[run.shard], run.start, run.end)[0][0] or 0 for run in runs)
