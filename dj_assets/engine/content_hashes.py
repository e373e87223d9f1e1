"""Hashes the content of source files, and remembers the hashes between runs.

A file's stamp (its size and time, or its ETag) is only used to look its hash up. So touching a file, or moving the
project, makes nothing stale. Where a bucket's listing gives a checksum, that is the hash, and nothing is downloaded.

A span is a whole file or one byte range of it. A piece, the unit of work, has one or more spans, and a partition is a
group of pieces that one run works on.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import BinaryIO

import xxhash

from dj_assets.engine.errors import StaleInput
from dj_assets.engine.pieces import Piece
from dj_assets.io.detection import HEAD_BYTES, is_read_by_lines
from dj_assets.io.source_file import Span
from dj_assets.recipe import SourceConfig
from dj_assets.store.hashing import hash_bytes, hash_json, hash_name
from dj_assets.store.notes import read_note, write_note
from dj_resources.compute import Compute
from dj_resources.storage import Folder

SMALL_FILE_BYTES = 1 << 17
"""A file smaller than this is read in one call, and is not worth a task of its own."""
READ_BYTES = 1 << 20

PartitionKey = int | str


class ContentHashes:
    """The hash of each span of one source. Each partition has its own file of hashes, so that runs do not collide."""

    def __init__(self, folder: Folder, dataset: str, source: SourceConfig) -> None:
        self._folder = folder
        self._dataset = dataset
        self._source = source
        # These settings decide whether a file is hashed by lines, so a stored hash holds only while they do.
        self._settings_hash = hash_json(source.dump("format", "encoding", "text", "id"))[:8]
        self._hashes: dict[Span, str] = {}
        self._loaded_partitions: set[PartitionKey] = set()

    def __contains__(self, span: Span) -> bool:
        return span in self._hashes

    def __getitem__(self, span: Span) -> str:
        if span not in self._hashes:
            raise StaleInput
        return self._hashes[span]

    def load(self, pieces: Sequence[Piece], compute: Compute, save: bool, read_files: bool) -> None:
        """Find the hashes of these pieces, which must make up whole partitions.

        Without `read_files`, only stored hashes are found. With `save`, new hashes are stored for later runs.
        """
        spans_by_partition = self._take_checksums(pieces)
        stored = {partition: self._read_stored(partition) for partition in spans_by_partition}
        unhashed_by_file: dict[str, list[Span]] = defaultdict(list)
        for partition, spans in spans_by_partition.items():
            for span in spans:
                if digest := stored[partition].get(self._stored_key(span)):
                    self._hashes[span] = digest
                else:
                    unhashed_by_file[span.file.name].append(span)

        if read_files:
            self._hash_files(list(unhashed_by_file.values()), compute)
        if read_files and save:
            for partition, spans in spans_by_partition.items():
                # A file that was written a moment ago can change again without getting a new stamp.
                hashes = {self._stored_key(span): self._hashes[span] for span in spans if span.file.entry.settled}
                if hashes != stored[partition]:
                    write_note(self._folder, self._stored_path(partition), {"hashes": hashes})
        self._loaded_partitions.update(piece.partition_key for piece in pieces)

    def forget(self, pieces: Iterable[Piece]) -> None:
        """Have `load` look again at the partitions of these pieces, which another process may have hashed."""
        self._loaded_partitions.difference_update(piece.partition_key for piece in pieces)

    def _take_checksums(self, pieces: Sequence[Piece]) -> dict[PartitionKey, list[Span]]:
        """Use the checksums that the listing gave, and return the spans that have none and are not loaded yet."""
        remaining: dict[PartitionKey, list[Span]] = defaultdict(list)
        for piece in pieces:
            if piece.partition_key in self._loaded_partitions:
                continue
            for span in piece.spans:
                if span.file.entry.is_checksum:
                    self._hashes[span] = f"{span.file.entry.stamp}:{span.start}:{span.end}"
                else:
                    remaining[piece.partition_key].append(span)
        return remaining

    def _read_stored(self, partition: PartitionKey) -> dict[str, str]:
        note = read_note(self._folder, self._stored_path(partition)) or {}
        hashes: dict[str, str] = note.get("hashes", {})
        return hashes

    def _stored_path(self, partition: PartitionKey) -> str:
        name = partition if isinstance(partition, int) else f"{hash_name(partition):016x}"
        return f".work/hashes/{self._dataset}/{name}.json"

    def _stored_key(self, span: Span) -> str:
        return f"{span.file.name}|{span.file.entry.stamp}|{span.start}|{span.end}|{self._settings_hash}"

    def _hash_files(self, spans_by_file: list[list[Span]], compute: Compute) -> None:
        def hash_in_turn(files: list[list[Span]]) -> None:
            for spans in files:
                compute.stop_if_cancelled()
                self._hash_file(spans, compute)

        tasks = [[spans] for spans in spans_by_file if spans[0].file.entry.size >= SMALL_FILE_BYTES]
        # Small files share one task, because threads would spend their time waiting for the interpreter.
        if small_files := [spans for spans in spans_by_file if spans[0].file.entry.size < SMALL_FILE_BYTES]:
            tasks.append(small_files)
        if tasks:
            compute.run_tasks(hash_in_turn, tasks)

    def _hash_file(self, spans: list[Span], compute: Compute) -> None:
        """Hash some spans of one file."""
        file = spans[0].file
        is_whole = spans[0].is_whole
        if is_whole and file.entry.size < SMALL_FILE_BYTES:
            self._hashes[spans[0]] = hash_bytes(file.read())
            return
        with file.open() as stream:
            head = b"" if is_whole else stream.read(HEAD_BYTES)
            if is_whole:
                digests = [_hash_range(stream, 0, file.entry.size, compute)]
            elif is_read_by_lines(head, file.name, self._source):
                # The start of a Criteo file says which columns it has, and so shapes the rows of every range.
                salt = head if self._source.format == "criteo" else b""
                digests = list(compute.map(lambda span: _hash_lines(span, salt, compute), spans))
            else:
                # In a file with structure, such as Parquet, any byte may matter to any range.
                file_hash = _hash_range(stream, 0, file.entry.size, compute)
                digests = [f"{file_hash}:{span.start}:{span.end}" for span in spans]
        self._hashes.update(zip(spans, digests, strict=True))


def _hash_lines(span: Span, salt: bytes, compute: Compute) -> str:
    """Hash the lines that start within a span."""
    with span.file.open() as stream:
        start, end = span.line_bounds(stream)
        return _hash_range(stream, start, end, compute, salt)


def _hash_range(stream: BinaryIO, start: int, end: int, compute: Compute, salt: bytes = b"") -> str:
    digest = xxhash.xxh3_128(salt)
    stream.seek(start)
    remaining = end - start
    while remaining > 0:
        compute.stop_if_cancelled()
        block = stream.read(min(READ_BYTES, remaining))
        if not block:
            break
        digest.update(block)
        remaining -= len(block)
    return digest.hexdigest()
