"""Writes one piece's shards in a single pass, with each sample's place noted for the index."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.rebatch import in_multiples
from dj_assets.energon.shard_facts import Shard, ShardFacts
from dj_assets.engine.task import TaskContext
from dj_assets.recipe import ShardsConfig
from dj_assets.rows.media import form_of, unpack_parts
from dj_assets.rows.shapes import shape_of
from dj_assets.rows.splits import Splitter
from dj_assets.stages.shards import grouping, samples, tar
from dj_assets.stages.shards.spec import ShardsSpec
from dj_assets.store.blobs import BlobWriter, put_blob


def write_shards(task: TaskContext, spec: ShardsSpec, batches: Iterable[pa.RecordBatch], splitter: Splitter) -> None:
    settings = spec.config
    block = spec.rows_per_sample
    facts = ShardFacts(shards=[], splits={})
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    forms, names = set[str](), set[str]()

    def split_rows() -> grouping.Stream:
        ordered = batches if settings.shuffle_seed is None else grouping.shuffled(task, batches, settings.shuffle_seed)
        for batch in ordered:
            if "layout" not in facts:
                spec.check_arrays(samples.array_names(batch))
                facts["layout"] = shape_of(batch.schema)
            if (settings.pack or block) and arrays.has_content(batch, "_media"):
                setting = "pack" if settings.pack else "rows_per_sample"
                message = "this joins rows, which would lose their media. Remove it, or set source.media: []"
                raise spec.error(message, setting)
            for split, part in splitter.split(batch):
                counts[split].update(rows=part.num_rows, samples=0)
                if "tokens" in part.schema.names:
                    counts[split]["tokens"] += len(part["tokens"].flatten())
                yield split, part

    def encode(item: tuple[str, pa.RecordBatch]) -> tuple[str, tar.Packed]:
        split, batch = item
        keys, parts = samples.in_blocks(batch, block, spec.has_ids) if block else samples.one_per_sample(batch)
        if not arrays.has_content(batch, "_media"):
            forms.add("text")
            return split, tar.pack(keys, parts)
        media = list(map(unpack_parts, batch["_media"].to_pylist()))
        forms.update(map(form_of, media, arrays.lengths(batch["text"]) > 0, arrays.lengths(batch["_chat"]) > 0))
        names.update(name for own in media for name in own)
        return split, tar.with_media(tar.pack(keys, parts), media)

    stream = grouping.packed(split_rows(), settings.pack) if settings.pack else split_rows()
    stream = in_multiples(stream, block) if block else stream
    most = (block or 1) * (task.compute.batch_bytes // 1024)  # Headers make a batch of short rows many times larger.
    sliced = ((split, batch.slice(start, most)) for split, batch in stream for start in range(0, len(batch), most))
    writers: dict[str, _SplitWriter] = {}
    for split, packed in task.compute.map(encode, sliced):
        if split not in writers:
            writers[split] = _SplitWriter(task, settings, f"datasets/{spec.dataset}/shards", split)
        writers[split].write(packed)
        counts[split].update(samples=len(packed.keys), bytes=packed.content_bytes)
        facts["parts"] = packed.parts
    facts["shards"] = [shard for split in sorted(writers) for shard in writers[split].finish()]
    facts["splits"] = counts
    if names:
        facts["media"] = sorted(names)
        facts["forms"] = sorted(forms)
    task.result.facts = facts
    task.result.rows = sum(count["rows"] for count in counts.values())


class _SplitWriter:
    """Fills one shard after another. A shard takes as many samples as its limits allow, and always one."""

    def __init__(self, task: TaskContext, settings: ShardsConfig, directory: str, split: str) -> None:
        self._task, self._settings, self._directory, self._split = task, settings, directory, split
        self._shards: list[Shard] = []
        self._file: BlobWriter | None = None
        self._starts: list[arrays.Array] = []
        self._count = 0

    @property
    def _table(self) -> str:
        return f"index/{self._split}/{len(self._shards)}"

    def write(self, packed: tar.Packed) -> None:
        first = 0
        while first < len(packed.keys):
            self._file = self._file or self._task.blob()
            room = self._settings.max_bytes - len(tar.END) - self._file.size
            last = int(np.searchsorted(packed.starts, packed.starts[first] + room, "right")) - 1
            if self._settings.max_samples:
                last = min(last, first + self._settings.max_samples - self._count)
            last = max(last, first + (not self._count))
            if last > first:
                self._add(self._file, packed, first, last)
            if last < len(packed.keys):
                self._close(self._file)
            first = last

    def _add(self, file: BlobWriter, packed: tar.Packed, first: int, last: int) -> None:
        starts = packed.starts[first : last + 1] - packed.starts[first] + file.size
        file.write(packed.data[packed.starts[first] : packed.starts[last]])
        self._starts.append(starts[:-1])
        self._count += last - first
        places = {
            "start": starts[:-1],
            "size": np.diff(starts),
            "part_starts": packed.part_starts[first:last] + starts[:-1, None],
            "part_sizes": packed.part_sizes[first:last],
        }
        index = {"_key": packed.keys[first:last]} | {name: arrays.from_numpy(values) for name, values in places.items()}
        index["media"] = arrays.empties(last - first, arrays.BINARY)
        if packed.media:
            index["media"] = arrays.binaries(
                [json.dumps(own).encode() if own else b"" for own in packed.media[first:last]]
            )
        self._task.write(pa.record_batch(index), self._table)

    def _close(self, file: BlobWriter) -> None:
        offsets = np.concatenate([*self._starts, [file.size]]).astype("<u8").tobytes()
        file.write(tar.END)
        shard = file.finish(".tar", self._directory)
        self._task.result.files[shard.path] = shard
        self._task.result.files[f"{shard.path}.idx"] = put_blob(self._task.output, offsets, f"{shard.path}.idx")
        self._task.close_table(self._table)
        self._shards.append({"split": self._split, "path": shard.path, "samples": self._count, "index": self._table})
        self._file, self._starts, self._count = None, [], 0

    def finish(self) -> list[Shard]:
        if self._file:
            self._close(self._file)
        return self._shards
