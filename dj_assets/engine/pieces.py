"""Cuts a source's files into pieces. A piece is the unit of work and of caching.

A large file is cut into byte ranges, each a piece. Small files are put together in a piece that is called a pack.
Pieces follow from the listing and the recipe alone, so no file is opened to find them.

A span is one file or one byte range. A partition is a group of pieces that Dagster schedules together. A pool is a
dataset made from several others, its members, and has one piece for each of theirs.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dj_assets.io.detection import may_be_cut
from dj_assets.io.source_file import SourceFile, Span
from dj_assets.recipe import SourceConfig
from dj_assets.store.hashing import hash_name
from dj_resources.errors import UserError

Partitions = Collection[int | str]
"""Some partitions: numbered ones by their numbers, and those from `partition_by` by their names."""

AVERAGE_FILES_PER_PACK = 256
TRIAL_FILES = 8
"""The most files that a trial (`dj-assets run --limit`) reads, unless the files are small."""


class PoolMember(NamedTuple):
    """The dataset and the piece that a piece of a pool stands for."""

    dataset: str
    piece: "Piece"


@dataclass(frozen=True, eq=False)
class Piece:
    dataset: str
    """The dataset whose source it is cut from, or the pool that it belongs to."""
    partition: int
    spans: tuple[Span, ...]
    """One file or range of a file, or in a pack several whole files."""
    group: str | None = None
    """The name of its partition under `partition_by`. All pieces of a group have the same `partition`."""
    member: PoolMember | None = None
    """For a piece of a pool, the member's piece that it stands for. It is None for any other piece."""

    @property
    def name(self) -> str:
        return f"{self.spans[0].file.name}#{self.spans[0].number}"

    @property
    def size(self) -> int:
        """Its size in the source files, in bytes."""
        return sum(span.end - span.start for span in self.spans)

    @property
    def is_pack(self) -> bool:
        return len(self.spans) > 1

    @property
    def partition_key(self) -> int | str:
        """Its group if it has one, or else its partition. A run is always given all the pieces of such a key."""
        return self.partition if self.group is None else self.group

    @property
    def unpooled(self) -> "Piece":
        """The piece that was cut from a source: this one, or the one that it stands for in a pool."""
        return self.member.piece.unpooled if self.member else self

    def is_in(self, partitions: Partitions) -> bool:
        return self.partition in partitions or self.group in partitions

    def __str__(self) -> str:
        first = self.spans[0]
        if self.is_pack:
            return f"{first.file.label} and {len(self.spans) - 1} more"
        if first.is_whole:
            return first.file.label
        return f"{first.file.label}, bytes {first.start:,} to {first.end:,}"


class WholePartition(Piece):
    """Stands for a numbered partition, in a step that has one result for each. It has no spans."""

    @property
    def name(self) -> str:
        return f"partition {self.partition}"

    def __str__(self) -> str:
        return self.name


Unit = Piece | None
"""What one result is for: a piece, or None for the whole dataset."""


def cut_pieces(
    dataset: str, files: Iterable[SourceFile], source: SourceConfig, partitions: int, partition_by: str | None = None
) -> list[Piece]:
    """Return the pieces of these files, in the order of their first rows."""
    drafts: list[tuple[int, str | None, list[Span]]] = []  # The partition, group and spans of each piece.
    open_packs: dict[int | str, list[Span]] = {}
    open_pack_sizes: dict[int | str, int] = defaultdict(int)
    pack_under = min(source.pack_under, source.piece_size)
    for file in files:
        group = _group_of(file, partition_by) if partition_by else None
        partition = (hash_name(group) if group else file.id) % partitions

        if file.entry.size >= pack_under:
            for span in _cut_file(file, source):
                # The ranges of a large file go to different partitions, unless they belong to a group.
                span_partition = partition if group else (partition + span.number) % partitions
                drafts.append((span_partition, group, [span]))
            continue

        key = group or partition
        if key not in open_packs:
            open_packs[key] = []
            drafts.append((partition, group, open_packs[key]))
        open_packs[key].append(Span(file, 0, 0, file.entry.size))
        open_pack_sizes[key] += file.entry.size
        if _ends_a_pack(file) or open_pack_sizes[key] >= source.piece_size:
            del open_packs[key]
            del open_pack_sizes[key]
    return [Piece(dataset, partition, tuple(spans), group) for partition, group, spans in drafts]


def _cut_file(file: SourceFile, source: SourceConfig) -> list[Span]:
    size = file.entry.size
    if size <= source.piece_size or not may_be_cut(file.name, source):
        return [Span(file, 0, 0, size)]
    starts = range(0, size, source.piece_size)
    return [Span(file, number, start, min(start + source.piece_size, size)) for number, start in enumerate(starts)]


def _ends_a_pack(file: SourceFile) -> bool:
    """Return whether a pack ends with this file.

    The hash of the file's name decides, so that a new file leaves the packs after it as they were. The hash's high bits
    are used, because its low bits have chosen the partition.
    """
    return (file.id >> 32) % AVERAGE_FILES_PER_PACK == 0


def _group_of(file: SourceFile, partition_by: str) -> str:
    if partition_by == "file":
        return file.name
    if partition_by == "folder":
        return posixpath.dirname(file.name) or "."
    if match := re.search(partition_by, file.name):
        parts = match.groups() or [match[0]]
        if name := "-".join(part for part in parts if part):
            return name
    raise UserError(f'{file.label}: partition_by finds no name in "{file.name}". Change it, or exclude the file.')


def pooled_file(member: str, file: SourceFile) -> SourceFile:
    """Return a member's file as its pool sees it. It gets a new name, since two members can have the same file."""
    name = f"{member}/{file.name}"
    return replace(file, name=name, id=hash_name(name))


def pooled_piece(pool: str, member: str, piece: Piece) -> Piece:
    """Return a member's piece as its pool sees it."""
    spans = tuple(span._replace(file=pooled_file(member, span.file)) for span in piece.spans)
    return Piece(pool, piece.partition, spans, member=PoolMember(member, piece))


def trial_piece(dataset: str, files: Sequence[SourceFile], source: SourceConfig, rows: int) -> Piece:
    """Return the one piece of a trial: the first span of each of a few files from all over the listing.

    If the files are small, there is one for each row that the trial takes.
    """
    files_are_small = sum(file.entry.size for file in files) < len(files) * source.pack_under
    count = min(len(files), rows)
    if not files_are_small:
        count = min(count, TRIAL_FILES)
    positions = [number * (len(files) - 1) // max(count - 1, 1) for number in range(count)]
    return Piece(dataset, 0, tuple(_cut_file(files[position], source)[0] for position in positions))
