"""A blend for readers other than Energon: drawn rows as JSON Lines or Parquet, and Megatron's list of prefixes."""

from collections.abc import Iterable, Sequence

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dj_assets.blends.mixture import HELD_OUT, Mixture, tidy
from dj_assets.columnar import arrays
from dj_assets.columnar.rebatch import in_multiples
from dj_assets.energon.prepared import Address
from dj_assets.publish.version_writer import VersionWriter
from dj_assets.stages.export.formats import DOCUMENT_GROUP

FILE_BYTES = 512_000_000
"""A file ends with the group of rows that takes it past this."""


class _Files:
    def __init__(self, contents: VersionWriter, extension: str, split: str) -> None:
        self._contents, self._extension, self._split = contents, extension, split
        self._count, self._is_open = 0, False
        self._parquet: pq.ParquetWriter | None = None

    def write(self, group: pa.RecordBatch) -> None:
        if not self._is_open:
            task = self._contents.task
            self._draft, self._is_open = task.draft(), True
            self._file = task.enter_context(self._draft.open("wb"))
            if self._extension == "parquet":
                self._parquet = task.enter_context(pq.ParquetWriter(self._file, group.schema, compression="zstd"))
        if self._parquet:
            self._parquet.write_batch(group)
        else:
            arrays.to_frame(group).write_ndjson(self._file)
        if self._file.tell() >= FILE_BYTES:
            self.close()

    def close(self) -> None:
        if self._is_open:
            for each in filter(None, (self._parquet, self._file)):
                each.close()
            self._contents.place(f"{self._extension}/{self._split}/{self._count:05}.{self._extension}", self._draft)
            self._count, self._is_open = self._count + 1, False


def write_rows(contents: VersionWriter, split: str, frames: Iterable[pl.DataFrame], formats: Sequence[str]) -> None:
    writers = [_Files(contents, extension, split) for extension in ("jsonl", "parquet") if extension in formats]
    for _, batch in in_multiples(((split, arrays.to_batch(frame)) for frame in frames), DOCUMENT_GROUP):
        contents.task.compute.stop_if_cancelled()
        for start in range(0, batch.num_rows, DOCUMENT_GROUP):
            for writer in writers:
                writer.write(batch.slice(start, DOCUMENT_GROUP))
    for writer in writers:
        writer.close()


def write_megatron_list(contents: VersionWriter, split: str, mixture: Mixture) -> None:
    """Megatron draws sequences of one length, so its weights are shares of the tokens."""
    version, tokens = Address(contents.task.output.locate(contents.folder), True), dict[str, float]()
    for leaf, share in zip(mixture.leaves, mixture.shares, strict=True):
        assert leaf.selection is not None
        prefix = (leaf.selection.data.address / "megatron" / leaf.split).seen_from(version)
        tokens[prefix] = tokens.get(prefix, 0) + leaf.size("tokens") * (
            1 if split in HELD_OUT else share / leaf.samples
        )
    lines = (f"{tidy(amount / sum(tokens.values()))} {prefix}\n" for prefix, amount in tokens.items())
    contents.put(f"megatron/{split}.txt", "".join(lines))
