"""Builds a stretch of tar archive for a whole batch of samples, with no Python per sample.

A *sample* is the files in the archive that share a key, and each of those files (a tar *member*) is one of its *parts*.

Every header is the same but for the name, the size and the checksum. The fields of the headers and the contents are
laid out as Arrow columns, and joining each row's columns leaves the archive's bytes in the joined array's buffer.
Only a batch of very few samples is packed in a loop.
"""

import tarfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_resources.errors import UserError

BLOCK = 512
"""A header has this many bytes, and a member's content is padded to a multiple of it."""
END = bytes(2 * BLOCK)
"""What ends an archive."""
NAME = 100
"""A header starts with the member's name, in this many bytes."""

# These are places within the bytes of a header that follow the name. Only the first `VARYING` bytes ever differ.
SIZE = slice(24, 35)
CHECKSUM = slice(48, 54)
VARYING = 56

FEW_SAMPLES = 8
"""For up to this many samples, as in a batch of large blocks, a loop is quicker than working on columns."""

Part = Sequence[pa.Array]
"""One file of every sample, as binary or string columns to be written end to end."""


class Packed(NamedTuple):
    """The bytes of some samples as tar members, and where each sample and part lies in them."""

    data: NumpyArray | Sequence[Sequence[bytes | memoryview]]
    """All the bytes end to end, or else each sample's in several chunks, which saves copying large media."""
    starts: NumpyArray
    """The byte offset in all the bytes at which each sample starts, and then the one at which the last sample ends."""
    keys: pa.Array
    parts: list[str]
    """The extensions of the parts that every sample has."""
    part_starts: NumpyArray
    """A row for each sample: where each part's content starts, in bytes from the start of the sample."""
    part_sizes: NumpyArray
    media: Sequence[Sequence[tuple[str, int, int]]] = ()
    """The name, start and size of each sample's media parts. It is empty if no sample has any."""

    def chunks(self, first: int, end: int) -> Iterable[bytes | memoryview]:
        """Return the bytes of the samples `first:end`."""
        if isinstance(self.data, np.ndarray):
            return [self.data[self.starts[first] : self.starts[end]].data]
        return chain.from_iterable(self.data[first:end])

    @property
    def content_bytes(self) -> int:
        """The bytes in the parts that a model is trained on, which are all but the JSON."""
        is_content = [not part.endswith("json") for part in self.parts]
        media_bytes = sum(size for _, _, size in chain.from_iterable(self.media))
        return int(self.part_sizes[:, is_content].sum()) + media_bytes


def pack(keys: pa.Array, parts: Mapping[str, Part]) -> Packed:
    """Return a sample for each key, with a member `<key>.<extension>` for each of the parts."""
    if len(keys) <= FEW_SAMPLES:
        names = [[f"{key}.{extension}" for extension in parts] for key in keys.to_pylist()]
        if all(name.isascii() and len(name) <= NAME for name in chain.from_iterable(names)):
            return _pack_one_by_one(keys, parts, names)
    return _pack_columns(keys, parts)


def _pack_one_by_one(keys: pa.Array, parts: Mapping[str, Part], names: Sequence[Sequence[str]]) -> Packed:
    """Pack samples without copying their content. `names` has the names of each one's members, which are short."""
    views_by_part = [[arrays.value_views(column) for column in content] for content in parts.values()]
    chunks: list[list[bytes | memoryview]] = [[] for _ in names]
    starts = [0]
    part_starts = np.empty((len(keys), len(parts)), np.int64)
    part_sizes = np.empty_like(part_starts)
    for row, sample_names in enumerate(names):
        sample_size = 0
        for index, (name, views) in enumerate(zip(sample_names, views_by_part, strict=True)):
            content = [column[row] for column in views]
            size = sum(map(len, content))
            padding = bytes(-size % BLOCK)
            chunks[row] += [_one_header(name.encode(), size), *content, padding]
            part_starts[row, index] = sample_size + BLOCK
            part_sizes[row, index] = size
            sample_size += BLOCK + size + len(padding)
        starts.append(starts[-1] + sample_size)
    return Packed(chunks, np.array(starts), keys, list(parts), part_starts, part_sizes)


def _one_header(name: bytes, size: int) -> bytes:
    _check_size(size)
    fields = bytearray(_template(tarfile.REGTYPE))
    fields[SIZE] = b"%011o" % size
    fields[CHECKSUM.start : CHECKSUM.stop + 1] = b"%06o\0" % (sum(name) + sum(fields))
    return name.ljust(NAME, b"\0") + fields


def _check_size(size: int) -> None:
    # A header has room for a size of 11 octal digits.
    if size >= 8**11:
        raise UserError("a sample has a part of over 8 GiB, which a tar cannot hold. Lower shards.rows_per_sample.")


def _pack_columns(keys: pa.Array, parts: Mapping[str, Part]) -> Packed:
    # The headers of all parts are made together, since a call costs more than a few rows do.
    count = len(keys)
    names = pa.concat_arrays([_join(keys, _constant(f".{extension}".encode())) for extension in parts])
    sizes = np.array([sum(map(arrays.lengths, content)) for content in parts.values()])
    long_names = _long_names(names)
    padding = _zeros(-sizes.ravel() % BLOCK)
    headers = [*long_names, *_header(names, sizes.ravel(), tarfile.REGTYPE)]
    columns: list[pa.Array] = []
    for start, content in zip(range(0, len(names), count), parts.values(), strict=True):
        columns += [field if isinstance(field, pa.Scalar) else field.slice(start, count) for field in headers]
        columns += [*content, padding.slice(start, count)]
    joined = _join(*columns)
    padded = sizes + -sizes % BLOCK
    long_name_sizes = sum(arrays.lengths(members).reshape(sizes.shape) for members in long_names)
    ends = (long_name_sizes + BLOCK + padded).cumsum(0)
    return Packed(arrays.value_bytes(joined), arrays.offsets(joined), keys, list(parts), (ends - padded).T, sizes.T)


def with_media(packed: Packed, media: Sequence[Mapping[str, memoryview]]) -> Packed:
    """Add each sample's media parts after its others. They are large, so a loop costs little."""
    chunks: list[list[bytes | memoryview]] = []
    sizes = np.diff(packed.starts).tolist()
    places: list[list[tuple[str, int, int]]] = []
    for row, (key, parts) in enumerate(zip(packed.keys.to_pylist(), media, strict=True)):
        chunks.append(list(packed.chunks(row, row + 1)))
        places.append([])
        for name, content in parts.items():
            if name in packed.parts:
                raise UserError(f'the sample "{key}" has a part "{name}" of its own, and would get a second one.')
            info = tarfile.TarInfo(f"{key}.{name}")
            info.size = len(content)
            header = info.tobuf(tarfile.PAX_FORMAT)
            padding = bytes(-info.size % BLOCK)
            chunks[-1] += [header, content, padding]
            places[-1].append((name, sizes[row] + len(header), info.size))
            sizes[row] += len(header) + info.size + len(padding)
    return packed._replace(data=chunks, starts=arrays.offsets_from_lengths(np.array(sizes)), media=places)


def member_sizes(name_lengths: NumpyArray, is_ascii: NumpyArray, content_sizes: NumpyArray) -> NumpyArray:
    """Return the bytes that members would take in an archive, given the bytes in their names and their contents."""
    record_sizes = name_lengths + len(" path=\n")
    record_sizes += count_digits(record_sizes + count_digits(record_sizes))
    long_name_sizes = np.where(is_ascii & (name_lengths <= NAME), 0, BLOCK + record_sizes + -record_sizes % BLOCK)
    sizes: NumpyArray = long_name_sizes + BLOCK + content_sizes + -content_sizes % BLOCK
    return sizes


def count_digits(numbers: NumpyArray) -> NumpyArray:
    return np.searchsorted(10 ** np.arange(1, 19), numbers, "right") + 1


@cache
def _template(kind: bytes) -> NumpyArray:
    """Return the bytes that follow the name in the header of an empty member."""
    info = tarfile.TarInfo("")
    info.type = kind
    template = np.frombuffer(info.tobuf(tarfile.USTAR_FORMAT), np.uint8)[NAME:].copy()
    template[CHECKSUM.start : VARYING] = ord(" ")  # Tar sums a header with spaces in place of the checksum.
    return template


def _header(names: pa.Array, size: NumpyArray, kind: bytes) -> list[pa.Array]:
    """Return the columns that make each member's header when they are joined."""
    _check_size(size.max())
    if arrays.lengths(names).max() > NAME:
        names = pc.binary_slice(names, 0, NAME)
    template = _template(kind)
    digits = _octal(size, 11)
    varying = template[None, :VARYING].repeat(len(names), 0)
    varying[:, SIZE] += digits
    name_sums = np.add.reduceat(arrays.value_bytes(names), arrays.offsets(names)[:-1], dtype=np.int32)
    varying[:, CHECKSUM] = _octal(name_sums + digits.sum(1, np.int32) + int(template.sum()), 6) + ord("0")
    varying[:, CHECKSUM.stop] = 0
    gap = _zeros(NAME - arrays.lengths(names))
    return [names, gap, arrays.row_bytes(varying), _constant(template[VARYING:].tobytes())]


def _long_names(names: pa.Array) -> list[pa.Array]:
    """Return a column with the PAX member that goes in front of each name that is too long or is not ASCII.

    If no name needs one, there is no column.
    """
    needed = arrays.lengths(names) > NAME
    if arrays.value_bytes(names).max() > 127:
        needed |= np.maximum.reduceat(arrays.value_bytes(names), arrays.offsets(names)[:-1]) > 127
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
    return [arrays.binary_from_buffer(arrays.offsets_from_lengths(lengths), arrays.value_bytes(members))]


def _octal(values: NumpyArray, width: int) -> NumpyArray:
    """Return a row for each value, with its `width` octal digits as numbers."""
    digits: NumpyArray = (values[:, None] >> np.arange(3 * width - 3, -1, -3) & 7).astype(np.uint8)
    return digits


def _zeros(lengths: NumpyArray) -> pa.Array:
    starts = arrays.offsets_from_lengths(lengths)
    return arrays.binary_from_buffer(starts, np.zeros(starts[-1], np.uint8))


@cache
def _constant(value: bytes) -> pa.Scalar:
    return arrays.binary_from_buffer(np.array([0, len(value)]), value)[0]


def _join(*columns: pa.Array | pa.Scalar) -> pa.Array:
    as_bytes = [column if column.type == arrays.BINARY else column.view(arrays.BINARY) for column in columns]
    return pc.binary_join_element_wise(*as_bytes, _constant(b""))
