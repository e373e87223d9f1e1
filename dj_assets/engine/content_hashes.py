"""Hashes of what pieces hold. A file's stamp only looks one up, so touching or moving files makes nothing stale.

Where a listing gives a checksum, that is the hash, and nothing is downloaded to find out what has changed.
"""

from collections.abc import Iterable, Sequence
from typing import BinaryIO

import xxhash

from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import StaleInput
from dj_assets.io.detection import HEAD, is_read_by_lines
from dj_assets.io.source_file import Span
from dj_assets.recipe import SourceConfig
from dj_assets.store.hashing import hash_bytes, hash_json, hash_name
from dj_assets.store.notes import read_note, write_note
from dj_resources.compute import Compute
from dj_resources.storage import Folder

SMALL = 1 << 17


class ContentHashes:
    """The hashes of one source's spans, kept in one file to a partition, so that parallel runs do not collide."""

    def __init__(self, folder: Folder, dataset: str, source: SourceConfig) -> None:
        self._folder, self._dataset, self._source = folder, dataset, source
        self._way = hash_json(source.dump("format", "encoding", "text", "id"))[:8]
        self._known: dict[Span, str] = {}
        self._loaded: set[int | str] = set()

    def __getitem__(self, span: Span) -> str:
        if span not in self._known:
            raise StaleInput
        return self._known[span]

    def fill(self, pieces: Sequence[Piece], compute: Compute, remember: bool, read: bool = True) -> None:
        """Find the hashes of these pieces, which are whole partitions. Unless `read`, only those that are stored."""
        spans: dict[int | str, list[Span]] = {}
        for piece in pieces:
            for span in piece.spans if piece.lane not in self._loaded else ():
                if span.file.entry.is_checksum:
                    self._known[span] = f"{span.file.entry.stamp}:{span.start}:{span.end}"
                else:
                    spans.setdefault(piece.lane, []).append(span)
        stored = {
            partition: (read_note(self._folder, self._path(partition)) or {}).get("hashes", {}) for partition in spans
        }
        missing: dict[str, list[Span]] = {}
        for partition, members in spans.items():
            for span in members:
                if digest := stored[partition].get(self._key(span)):
                    self._known[span] = digest
                else:
                    missing.setdefault(span.file.name, []).append(span)
        if not read:
            self._loaded.update(piece.lane for piece in pieces)
            return

        def hash_files(files: list[list[Span]]) -> None:
            for ranges in files:
                compute.stop_if_cancelled()
                self._hash_file(ranges, compute)

        small = [ranges for ranges in missing.values() if ranges[0].file.entry.size < SMALL]
        tasks = [[ranges] for ranges in missing.values() if ranges[0].file.entry.size >= SMALL]
        tasks += [small] if small else []  # Threads would only queue for the interpreter.
        if tasks:
            compute.each(hash_files, tasks)
        for partition, members in spans.items():
            hashes = {self._key(span): self._known[span] for span in members if span.file.entry.settled}
            if remember and hashes != stored[partition]:
                write_note(self._folder, self._path(partition), {"hashes": hashes})
        self._loaded.update(piece.lane for piece in pieces)

    def _path(self, partition: int | str) -> str:
        name = partition if isinstance(partition, int) else f"{hash_name(partition):016x}"
        return f".work/hashes/{self._dataset}/{name}.json"

    def _key(self, span: Span) -> str:
        return f"{span.file.name}|{span.file.entry.stamp}|{span.start}|{span.end}|{self._way}"

    def _hash_file(self, spans: list[Span], compute: Compute) -> None:
        file = spans[0].file
        if spans[0].is_whole and file.entry.size < SMALL:
            self._known[spans[0]] = hash_bytes(file.read())
            return
        with file.open() as stream:
            head = b"" if spans[0].is_whole else stream.read(HEAD)
            if spans[0].is_whole or not is_read_by_lines(head, file.name, self._source):
                # Without reading its structure, any byte of such a file may matter to any range.
                whole = _hash_range(stream, 0, file.entry.size, compute)
                digests: Iterable[str] = [
                    whole if span.is_whole else f"{whole}:{span.start}:{span.end}" for span in spans
                ]
            else:
                salt = head if self._source.format == "criteo" else b""
                digests = list(compute.map(lambda span: _hash_lines(span, salt, compute), spans))
        self._known.update(zip(spans, digests, strict=True))


def _hash_lines(span: Span, salt: bytes, compute: Compute) -> str:
    with span.file.open() as stream:
        return _hash_range(stream, *span.line_bounds(stream), compute, salt)


def _hash_range(stream: BinaryIO, start: int, end: int, compute: Compute, salt: bytes = b"") -> str:
    digest = xxhash.xxh3_128(salt)
    stream.seek(start)
    while start < end and (block := stream.read(min(1 << 20, end - start))):
        compute.stop_if_cancelled()
        digest.update(block)
        start += len(block)
    return digest.hexdigest()
