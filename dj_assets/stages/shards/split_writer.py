"""Writes the samples of one split, or of one group in it, to one shard after another.

A shard is a tar file, and a sample is the files in it, called *parts*, that share a key. Each shard gets a `.idx` file
with the byte offsets of its samples, for the data loader, Energon. It also gets an *index table* in the task's result,
with the key of each sample and the byte offset and size of each part. The dataset's index is built from those tables.
"""

import json

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.energon.shard_facts import Shard
from dj_assets.engine.task import TaskContext
from dj_assets.recipe import ShardsConfig
from dj_assets.stages.shards import tar
from dj_assets.stages.shards.grouping import Group
from dj_assets.stages.shards.spec import ShardsSpec
from dj_assets.store.blobs import BlobWriter, put_blob


class SplitWriter:
    """A shard takes as many samples as `max_bytes` and `max_samples` allow, and always at least one."""

    def __init__(self, task: TaskContext, spec: ShardsSpec, split: str, group: Group | None) -> None:
        self._task = task
        self._config = spec.config
        self._directory = f"datasets/{spec.dataset}/shards"
        self._split = split
        self._group = group
        self._finished_shards: list[Shard] = []
        # These describe the shard that is being written.
        self._file: BlobWriter | None = None
        self._sample_starts: list[NumpyArray] = []
        self._sample_count = 0

    @property
    def _index_table(self) -> str:
        folder = f"{self._split}/{self._group.number}" if self._group else self._split
        return f"index/{folder}/{len(self._finished_shards)}"

    def write(self, samples: tar.Packed) -> None:
        first = 0
        while first < len(samples.keys):
            if self._file is None:
                self._file = self._task.blob()
            starts = samples.starts[first:]
            end = first + count_fitting_samples(self._config, starts, self._file.size, self._sample_count)
            if end > first:
                self._append(self._file, samples, first, end)
            if end < len(samples.keys):
                self._finish_shard(self._file)
            first = end

    def finish(self) -> list[Shard]:
        """Finish the last shard, and return them all."""
        if self._file is not None:
            self._finish_shard(self._file)
        return self._finished_shards

    def _append(self, file: BlobWriter, samples: tar.Packed, first: int, end: int) -> None:
        offsets_in_shard = samples.starts[first : end + 1] - samples.starts[first] + file.size
        for chunk in samples.chunks(first, end):
            file.write(chunk)
        self._sample_starts.append(offsets_in_shard[:-1])
        self._sample_count += end - first
        self._task.write(_index_rows(samples, first, end, offsets_in_shard), self._index_table)

    def _finish_shard(self, file: BlobWriter) -> None:
        offsets = np.concatenate([*self._sample_starts, [file.size]]).astype("<u8").tobytes()
        file.write(tar.END)
        shard = file.finish(".tar", self._directory)
        offsets_path = f"{shard.path}.idx"
        self._task.result.files[shard.path] = shard
        self._task.result.files[offsets_path] = put_blob(self._task.output, offsets, offsets_path)
        self._task.close_table(self._index_table)
        description = Shard(split=self._split, path=shard.path, samples=self._sample_count, index=self._index_table)
        if self._group:
            description["group"] = self._group.name
        self._finished_shards.append(description)
        self._file = None
        self._sample_starts = []
        self._sample_count = 0


def count_fitting_samples(config: ShardsConfig, starts: NumpyArray, shard_bytes: int, shard_samples: int) -> int:
    """Return how many more samples a shard has room for, given their byte offsets and then the last one's end."""
    free_bytes = config.max_bytes - len(tar.END) - shard_bytes
    count = int(np.searchsorted(starts, starts[0] + free_bytes, "right")) - 1
    if config.max_samples:
        count = min(count, config.max_samples - shard_samples)
    min_samples = 1 if shard_samples == 0 else 0
    return max(count, min_samples)


def _index_rows(samples: tar.Packed, first: int, end: int, offsets_in_shard: NumpyArray) -> pa.RecordBatch:
    """Return the index table's rows for the samples `first:end`, given their byte offsets and the last one's end."""
    starts = offsets_in_shard[:-1]
    if samples.media:
        media = arrays.from_bytes([json.dumps(parts).encode() if parts else b"" for parts in samples.media[first:end]])
    else:
        media = arrays.empty_values(end - first, arrays.BINARY)
    return pa.record_batch(
        {
            "_key": samples.keys[first:end],
            "start": arrays.from_numpy(starts),
            "size": arrays.from_numpy(np.diff(offsets_in_shard)),
            "part_starts": arrays.from_numpy(samples.part_starts[first:end] + starts[:, None]),
            "part_sizes": arrays.from_numpy(samples.part_sizes[first:end]),
            "media": media,
        }
    )
