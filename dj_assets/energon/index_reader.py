"""Looks samples up in a dataset's `index.sqlite`, which says where each sample and each of its parts is in a shard.

The data loader Energon defines that file. A shard is a tar file. A sample is the files in it, called parts, whose names
start with the same key, such as `42.txt` and `42.json`.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.energon.prepared import PreparedDataset
from dj_resources.errors import UserError

SAMPLES_PER_QUERY = 1 << 14
"""How many samples to list or look up with one query, which bounds the memory that its rows take."""
NPY_HEADER_BYTES = 128
"""The size of the header before the numbers in a `.npy` file. NumPy pads it to this size for a plain array."""

FIND_KEYS = """
    SELECT wanted.key, tar_file_id, sample_index, byte_offset, byte_size
    FROM json_each(?) AS wanted CROSS JOIN samples ON sample_key = wanted.value"""
"""Takes a JSON list of keys. In SQLite's `json_each`, `key` is an item's position in the list and `value` is the
item."""
FIND_BY_PREFIX = """
    SELECT wanted.key, tar_file_id, sample_key FROM json_each(?) AS wanted
    CROSS JOIN samples ON sample_key > wanted.value AND sample_key < wanted.value || char(0x10FFFF)"""
IN_RANGE = "tar_file_id = ? AND sample_index >= ? AND sample_index < ?"
LIST_SAMPLES = f"SELECT sample_key, byte_offset, byte_size FROM samples WHERE {IN_RANGE} ORDER BY sample_index"
SUM_CONTENT_BYTES = f"SELECT SUM(content_byte_size) FROM sample_parts WHERE part_name NOT LIKE '%json' AND {IN_RANGE}"
SUM_TOKEN_BYTES = f"""
    SELECT SUM(content_byte_size - {NPY_HEADER_BYTES}) FROM sample_parts
    WHERE part_name = 'tokens.npy' AND {IN_RANGE}"""


class SampleRange(NamedTuple):
    """Consecutive samples of one shard, from position `start` (counted from zero) up to but not including `end`."""

    shard: str
    start: int
    end: int

    @property
    def samples(self) -> int:
        return self.end - self.start


class KeyMatches(NamedTuple):
    """The samples that have one of the keys that were asked for. Each array has one item for each such sample."""

    key_numbers: NumpyArray
    """The position of the sample's key among those that were asked for."""
    shard_numbers: NumpyArray
    """The position of the sample's shard in `SampleIndex.shards`."""
    sample_numbers: NumpyArray
    """The position of the sample in its shard."""
    offsets: NumpyArray
    """Where the sample starts in its shard, in bytes."""
    sizes: NumpyArray
    """How many bytes the sample takes in its shard, including its tar headers."""

    def where(self, mask: NumpyArray) -> "KeyMatches":
        return KeyMatches(*(column[mask] for column in self))


class SampleIndex:
    """An open index. It numbers the shards by their position in `shards`."""

    def __init__(self, dataset: PreparedDataset, local_file: Path, stop_if_cancelled: Callable[[], None]) -> None:
        """`local_file` is the dataset's index, or a copy of it if that is in a bucket."""
        self.shards = list(dataset.counts)  # `counts` maps each shard's path to its sample count, in the index's order.
        self.shard_numbers = {shard: number for number, shard in enumerate(self.shards)}
        self._location = dataset.index_address.location
        self._stop_if_cancelled = stop_if_cancelled
        self._database = sqlite3.connect(f"{local_file.as_uri()}?mode=ro&immutable=1", uri=True)

    def close(self) -> None:
        self._database.close()

    def find(self, keys: Sequence[str]) -> KeyMatches:
        """Return the samples that have these keys. In a dataset that another tool wrote, samples may share a key."""
        rows = self._query(FIND_KEYS, json.dumps(keys))
        matrix = np.array(rows, np.int64).reshape(-1, len(KeyMatches._fields))
        return KeyMatches(*matrix.T)

    def find_by_prefix(self, prefixes: Sequence[str]) -> list[tuple[int, int, str]]:
        """Return the prefix's position, the shard's number and the key of each sample whose key starts with one."""
        return self._query(FIND_BY_PREFIX, json.dumps(prefixes))

    def list_samples(self, sample_range: SampleRange) -> Iterator[tuple[list[str], NumpyArray]]:
        """Yield a range's samples in batches: their keys, and a matrix with each one's offset and size in bytes."""
        for start in range(sample_range.start, sample_range.end, SAMPLES_PER_QUERY):
            end = min(start + SAMPLES_PER_QUERY, sample_range.end)
            rows = self._query(LIST_SAMPLES, self.shard_numbers[sample_range.shard], start, end)
            if len(rows) != end - start:
                raise UserError(f"{self._location} lacks samples of {sample_range.shard}. Prepare the dataset again.")
            keys, offsets, sizes = zip(*rows, strict=True)
            yield list(keys), np.array([offsets, sizes], np.int64).T

    def content_bytes(self, ranges: Iterable[SampleRange]) -> int:
        """Return the total size in bytes of these samples' parts, apart from their JSON."""
        return self._sum_over(SUM_CONTENT_BYTES, ranges)

    def token_bytes(self, ranges: Iterable[SampleRange]) -> int:
        """Return the total size in bytes of these samples' token ids."""
        return self._sum_over(SUM_TOKEN_BYTES, ranges)

    def _sum_over(self, query: str, ranges: Iterable[SampleRange]) -> int:
        total = 0
        for shard, start, end in ranges:
            [(range_total,)] = self._query(query, self.shard_numbers[shard], start, end)
            total += range_total or 0
        return total

    def _query(self, query: str, *parameters: str | int) -> list[Any]:
        self._stop_if_cancelled()
        try:
            return self._database.execute(query, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise UserError(f"{self._location} cannot be read: {error}. Prepare the dataset again.") from None
