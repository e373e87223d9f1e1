"""Reads a file with a user's own function, which takes an open binary file and yields texts or dictionaries."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dj_assets.importing import describe_failure
from dj_assets.io.byte_lines import EXCERPT_LENGTH
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream
from dj_assets.rows.media import media_kind_of, pack_parts
from dj_resources.errors import UserError


class _BadArray(Exception):
    """A record is rejected for one of its arrays. The message says why."""


def read(stream: SourceStream) -> Iterator[Work]:
    array_types: dict[str, pa.DataType] = {}
    for index, record in enumerate(_call_reader(stream)):
        fields = {stream.options.text_field: record} if isinstance(record, str) else record
        yield Work.done(_to_block(index, fields, stream.options.arrays, array_types))


def _call_reader(stream: SourceStream) -> Iterator[Any]:
    custom_reader = stream.context.custom_reader
    assert custom_reader is not None
    file = stream.seekable_content()
    file.seek(stream.bom_size)
    record_number = 1
    try:
        records = custom_reader(file)
        if isinstance(records, str | Mapping):  # The function returned its only record.
            records = [records]
        for record in records:
            yield record
            record_number += 1
    except UserError:
        raise
    except Exception as error:
        raise stream.error(f"at record {record_number:,}, {stream.format} raised {describe_failure(error)}") from error


def _to_block(index: int, record: Any, array_names: tuple[str, ...], array_types: dict[str, pa.DataType]) -> Block:
    reject = partial(_unreadable_block, index, record)
    if not isinstance(record, Mapping):
        return reject(f"the reader gave {type(record).__name__}, not str or dict")
    media = {name: value for name, value in record.items() if _is_media(name, value)}
    fields = {name: value for name, value in record.items() if name not in media and name not in array_names}
    try:
        arrays = {name: _to_array(name, record.get(name), array_types) for name in array_names}
        block = Block.of([(index, fields)])
    except _BadArray as error:
        return reject(str(error))
    except (TypeError, ValueError) as error:
        return reject(f"the record cannot be written as JSON: {error}")
    if array_names:
        block.array_columns = arrays
    else:
        block.media = [pack_parts(media)]
    return block


def _is_media(name: Any, value: Any) -> bool:
    """Return whether a field holds bytes under the name of a media extension, such as `jpg`."""
    return isinstance(value, bytes) and media_kind_of(str(name)) is not None and "/" not in name


def _to_array(name: str, value: Any, array_types: dict[str, pa.DataType]) -> pa.Array:
    """Return a list of numbers as a column with one row. `array_types` keeps the type that the first such list had."""
    if value is None:
        raise _BadArray(f'no field "{name}"')
    try:
        numbers = np.array(value)
    except ValueError:
        raise _BadArray(f'"{name}" is not a list of numbers') from None
    if numbers.ndim != 1 or numbers.dtype.kind not in "iuf":
        raise _BadArray(f'"{name}" is not a list of numbers')
    is_untyped = numbers.size == 0 and isinstance(value, list)
    item_type = array_types.setdefault(name, pa.int64() if is_untyped else pa.from_numpy_dtype(numbers.dtype))
    try:
        items = pa.array(numbers).cast(item_type)
    except pa.ArrowInvalid:
        advice = "have the reader give NumPy arrays of one type"
        raise _BadArray(f'"{name}" does not fit {item_type}, its type in the first record ({advice})') from None
    return pa.LargeListArray.from_arrays([0, len(items)], items)


def _unreadable_block(index: int, record: Any, reason: str) -> Block:
    return Block.of([Unreadable(index, reason, repr(record)[:EXCERPT_LENGTH])])
