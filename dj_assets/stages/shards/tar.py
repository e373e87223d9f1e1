"""Builds a stretch of tar archive for a whole batch of samples, with no Python per sample.

Every header is the same but for the name, the size and the checksum. The pieces are laid out as Arrow columns, and
joining each row's columns leaves the archive's bytes in the result's buffer.
"""

import tarfile
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import Array
from dj_resources.errors import UserError

BLOCK, NAME = 512, 100
END = bytes(2 * BLOCK)
SIZE, CHECKSUM, VARYING = slice(24, 35), slice(48, 54), 56
"""Places within the bytes after the name, and how many of those differ between headers."""

Part = Sequence[pa.Array]
"""One file of every sample, as binary or string columns to be written end to end."""


class Packed(NamedTuple):
    data: Array
    starts: Array
    """Of each sample, and then the end."""
    keys: pa.Array
    parts: list[str]
    part_starts: Array
    """A row for each sample: where each part's content starts, from the start of the sample."""
    part_sizes: Array
    media: Sequence[Sequence[tuple[str, int, int]]] = ()
    """If there are any: for each sample, its further parts, with their starts and sizes."""

    @property
    def content_bytes(self) -> int:
        """Of what is trained on, which leaves the JSON out."""
        own = self.part_sizes[:, [not part.endswith("json") for part in self.parts]]
        return int(own.sum()) + sum(size for parts in self.media for _, _, size in parts)


def pack(keys: pa.Array, parts: Mapping[str, Part]) -> Packed:
    # The headers of all parts are made together, since a call costs more than a few rows do.
    count = len(keys)
    names = pa.concat_arrays([_join(keys, _constant(f".{extension}".encode())) for extension in parts])
    sizes = np.array([sum(map(arrays.lengths, content)) for content in parts.values()])
    long_names, padding = _long_names(names), _zeros(-sizes.ravel() % BLOCK)
    headers = [*long_names, *_header(names, sizes.ravel(), tarfile.REGTYPE)]
    columns: list[pa.Array] = []
    for start, content in zip(range(0, len(names), count), parts.values(), strict=True):
        columns += [each if isinstance(each, pa.Scalar) else each.slice(start, count) for each in headers]
        columns += [*content, padding.slice(start, count)]
    joined = _join(*columns)
    padded = sizes + -sizes % BLOCK
    ends = (padded + BLOCK + sum(arrays.lengths(each).reshape(sizes.shape) for each in long_names)).cumsum(0)
    return Packed(arrays.content(joined), arrays.offsets(joined), keys, list(parts), (ends - padded).T, sizes.T)


def with_media(packed: Packed, media: Sequence[Mapping[str, memoryview]]) -> Packed:
    """Puts further parts after each sample's own. They are large, so a loop costs little."""
    pieces: list[bytes | memoryview] = []
    sizes, places = np.diff(packed.starts).tolist(), list[list[tuple[str, int, int]]]()
    for row, (key, parts) in enumerate(zip(packed.keys.to_pylist(), media, strict=True)):
        pieces.append(packed.data[packed.starts[row] : packed.starts[row + 1]].data)
        places.append([])
        for name, content in parts.items():
            if name in packed.parts:
                raise UserError(f'the sample "{key}" has a part "{name}" of its own, and would get a second one.')
            info = tarfile.TarInfo(f"{key}.{name}")
            info.size = len(content)
            pieces += [header := info.tobuf(tarfile.PAX_FORMAT), content, bytes(-info.size % BLOCK)]
            places[-1].append((name, sizes[row] + len(header), info.size))
            sizes[row] += len(header) + info.size + len(pieces[-1])
    data = np.frombuffer(b"".join(pieces), np.uint8)
    return packed._replace(data=data, starts=arrays.starts_of(np.array(sizes)), media=places)


@cache
def _template(kind: bytes) -> Array:
    """The header of an empty member, after the name."""
    info = tarfile.TarInfo("")
    info.type = kind
    template = np.frombuffer(info.tobuf(tarfile.USTAR_FORMAT), np.uint8)[NAME:].copy()
    template[CHECKSUM.start : VARYING] = ord(" ")  # What the checksum's own place counts for.
    return template


def _header(names: pa.Array, size: Array, kind: bytes) -> list[pa.Array]:
    if size.max() >= 8**11:
        raise UserError("a sample has a part of over 8 GiB, which a tar cannot hold. Lower shards.rows_per_sample.")
    if arrays.lengths(names).max() > NAME:
        names = pc.binary_slice(names, 0, NAME)
    template, digits = _template(kind), _octal(size, 11)
    varying = template[None, :VARYING].repeat(len(names), 0)
    varying[:, SIZE] += digits
    name_sums = np.add.reduceat(arrays.content(names), arrays.offsets(names)[:-1], dtype=np.int32)
    varying[:, CHECKSUM] = _octal(name_sums + digits.sum(1, np.int32) + int(template.sum()), 6) + ord("0")
    varying[:, CHECKSUM.stop] = 0
    gap = _zeros(NAME - arrays.lengths(names))
    return [names, gap, arrays.row_bytes(varying), _constant(template[VARYING:].tobytes())]


def _long_names(names: pa.Array) -> list[pa.Array]:
    """A PAX member in front of each name that a header cannot hold, or that is not ASCII."""
    needed = arrays.lengths(names) > NAME
    if arrays.content(names).max() > 127:
        needed |= np.maximum.reduceat(arrays.content(names), arrays.offsets(names)[:-1]) > 127
    if not needed.any():
        return []
    body = pl.Series(names.view(pa.large_string())).filter(needed)
    length = body.str.len_bytes() + len(" path=\n")
    # A record starts with its own length, digits included.
    length += (length + length.cast(pl.String).str.len_bytes()).cast(pl.String).str.len_bytes()
    records = (length.cast(pl.String) + " path=" + body + "\n").to_arrow()
    size = arrays.lengths(records)
    label = pl.repeat(b"PaxHeader", len(body), eager=True).to_arrow()
    members = _join(*_header(label, size, tarfile.XHDTYPE), records, _zeros(-size % BLOCK))
    lengths = np.zeros(len(names), np.int64)
    lengths[needed] = arrays.lengths(members)
    return [arrays.binary(arrays.starts_of(lengths), arrays.content(members))]


def _octal(values: Array, width: int) -> Array:
    digits: Array = (values[:, None] >> np.arange(3 * width - 3, -1, -3) & 7).astype(np.uint8)
    return digits


def _zeros(lengths: Array) -> pa.Array:
    starts = arrays.starts_of(lengths)
    return arrays.binary(starts, np.zeros(starts[-1], np.uint8))


@cache
def _constant(value: bytes) -> pa.Scalar:
    return arrays.binary(np.array([0, len(value)]), value)[0]


def _join(*columns: pa.Array | pa.Scalar) -> pa.Array:
    as_bytes = [column if column.type == arrays.BINARY else column.view(arrays.BINARY) for column in columns]
    return pc.binary_join_element_wise(*as_bytes, _constant(b""))
