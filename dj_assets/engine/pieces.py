"""Cuts a listing into pieces, the unit of work and of caching. They follow from the listing and the recipe alone."""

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
"""Static ones by their numbers, and groups by their names."""

FILES_PER_PACK = 256
"""On average."""
TRIAL_FILES = 8


class PoolMember(NamedTuple):
    """Where a pool's piece comes from."""

    dataset: str
    piece: "Piece"


@dataclass(frozen=True, eq=False)
class Piece:
    dataset: str
    """The dataset whose source it is cut from, or the pool."""
    partition: int
    spans: tuple[Span, ...]
    group: str | None = None
    """Its named partition, under `partition_by`. A group lies whole in one static partition."""
    member: PoolMember | None = None

    @property
    def lane(self) -> int | str:
        """The smallest set of pieces that a run can be given."""
        return self.partition if self.group is None else self.group

    @property
    def unpooled(self) -> "Piece":
        return self.member.piece.unpooled if self.member else self

    def is_in(self, partitions: Partitions) -> bool:
        return self.partition in partitions or self.group in partitions

    @property
    def name(self) -> str:
        return f"{self.spans[0].file.name}#{self.spans[0].number}"

    def __str__(self) -> str:
        first = self.spans[0]
        if len(self.spans) > 1:
            return f"{first.file.label} and {len(self.spans) - 1} more"
        return first.file.label if first.is_whole else f"{first.file.label}, bytes {first.start:,} to {first.end:,}"


def cut_pieces(
    dataset: str, files: Iterable[SourceFile], source: SourceConfig, partitions: int, by: str | None = None
) -> list[Piece]:
    """Pieces in the order of their first rows."""
    cut: list[tuple[int, str | None, list[Span]]] = []
    packs: dict[int | str, list[Span]] = {}
    packed: dict[int | str, int] = defaultdict(int)
    for file in files:
        size, group = file.entry.size, by and _group_of(file, by)
        home = (hash_name(group) if group else file.id) % partitions
        if size < min(source.pack_under, source.piece_size):
            if (lane := group or home) not in packs:
                cut.append((home, group, packs.setdefault(lane, [])))
            packs[lane].append(Span(file, 0, 0, size))
            packed[lane] += size
            # The name decides where a pack ends, so a new file leaves the packs after it as they were.
            if (file.id >> 32) % FILES_PER_PACK == 0 or packed[lane] >= source.piece_size:
                del packs[lane], packed[lane]
            continue
        step = source.piece_size if may_be_cut(file.name, source) else max(size, 1)
        for number, start in enumerate(range(0, max(size, 1), step)):
            span = Span(file, number, start, min(start + step, size))
            cut.append((home if group else (home + number) % partitions, group, [span]))
    return [Piece(dataset, partition, tuple(spans), group) for partition, group, spans in cut]


def _group_of(file: SourceFile, by: str) -> str:
    if by in ("file", "folder"):
        return file.name if by == "file" else posixpath.dirname(file.name) or "."
    found = re.search(by, file.name)
    if name := found and "-".join(filter(None, found.groups() or [found[0]])):
        return name
    raise UserError(f'{file.label}: partition_by finds no name in "{file.name}". Change it, or exclude the file.')


def pooled_file(member: str, file: SourceFile) -> SourceFile:
    """Two members may have one file, or files of one name, so a pool gives each a name of its own."""
    return replace(file, name=f"{member}/{file.name}", id=hash_name(f"{member}/{file.name}"))


def pooled_piece(pool: str, member: str, piece: Piece) -> Piece:
    spans = tuple(span._replace(file=pooled_file(member, span.file)) for span in piece.spans)
    return Piece(pool, piece.partition, spans, member=PoolMember(member, piece))


def trial_piece(dataset: str, files: Sequence[SourceFile], source: SourceConfig, rows: int) -> Piece:
    """The starts of files from all over the listing: a few, or where they are small, one for each row."""
    is_small = sum(file.entry.size for file in files) < len(files) * source.pack_under
    count = min(len(files), rows, rows if is_small else TRIAL_FILES)
    chosen = [files[number * (len(files) - 1) // max(count - 1, 1)] for number in range(count)]
    return Piece(dataset, 0, tuple(cut_pieces(dataset, [file], source, 1)[0].spans[0] for file in chosen))
