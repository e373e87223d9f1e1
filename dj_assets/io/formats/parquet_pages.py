"""Reads the sizes of the pages of a Parquet column chunk, which PyArrow does not show.

Each page starts with a header in Thrift's compact encoding. Its fields are numbered as in Parquet's `parquet.thrift`.
"""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

# The fields of a page's header.
PAGE_TYPE, UNPACKED_SIZE, STORED_SIZE = 1, 2, 3
HEADERS_BY_PAGE_TYPE = {0: 5, 2: 7, 3: 8}
"""The field with the rest of the header of a data page, a dictionary page, and a data page of version 2."""
VALUE_COUNT = 1
DICTIONARY_PAGE = 2

# The types of Thrift's fields that a header can have.
STOP, TRUE, FALSE, INT32, INT64, BINARY, STRUCT = 0, 1, 2, 5, 6, 8, 12
MAX_DEPTH = 8
MAX_INTEGER_BITS = 70


class Page(NamedTuple):
    is_dictionary: bool
    stored_bytes: int
    unpacked_bytes: int
    values: int


def read_pages(file: BinaryIO, chunk: Any) -> Iterator[Page]:
    """Yield the pages of a column chunk, given its metadata. A damaged header raises an ArrowException."""
    position = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    end = position + chunk.total_compressed_size
    while position < end:
        file.seek(position)
        header = _read_struct(file)
        try:
            page_type = header[PAGE_TYPE]
            values = header[HEADERS_BY_PAGE_TYPE[page_type]][VALUE_COUNT] if page_type in HEADERS_BY_PAGE_TYPE else 0
            page = Page(page_type == DICTIONARY_PAGE, abs(header[STORED_SIZE]), abs(header[UNPACKED_SIZE]), abs(values))
        except (KeyError, TypeError):
            raise _damaged() from None
        position = file.tell() + page.stored_bytes
        yield page


def _read_struct(file: BinaryIO, depth: int = 0) -> dict[int, Any]:
    """Return a struct's integers and structs by their fields' numbers."""
    fields: dict[int, Any] = {}
    number = 0
    while (byte := _read_byte(file)) != STOP:
        step, kind = divmod(byte, 16)
        number = number + step if step else _read_signed(file)
        if kind in (INT32, INT64):
            fields[number] = _read_signed(file)
        elif kind == STRUCT and depth < MAX_DEPTH:
            fields[number] = _read_struct(file, depth + 1)
        elif kind == BINARY:
            file.seek(_read_unsigned(file) & 0xFFFFFFFF, os.SEEK_CUR)
        elif kind not in (TRUE, FALSE):
            raise _damaged()
    return fields


def _read_signed(file: BinaryIO) -> int:
    """Read an integer that has its sign in the lowest bit."""
    magnitude, is_negative = divmod(_read_unsigned(file), 2)
    return -magnitude - 1 if is_negative else magnitude


def _read_unsigned(file: BinaryIO) -> int:
    """Read an integer that has seven bits in each byte. The eighth says that another byte follows."""
    number = 0
    for shift in range(0, MAX_INTEGER_BITS, 7):
        has_more, bits = divmod(_read_byte(file), 128)
        number |= bits << shift
        if not has_more:
            return number
    raise _damaged()


def _read_byte(file: BinaryIO) -> int:
    data = file.read(1)
    if not data:
        raise _damaged()
    return data[0]


def _damaged() -> Exception:
    error: Exception = pa.ArrowInvalid("the header of a page cannot be read")
    return error
