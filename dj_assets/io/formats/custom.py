"""Reads a file with a user's own function, which takes an open binary file and yields texts or dictionaries.

A small file may be read in a worker process. A large one is streamed in the main process, to bound the memory.
"""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.code_hashing.state import processes_choice
from dj_assets.importing import describe_failure, module_sources
from dj_assets.io.byte_lines import EXCERPT_LENGTH
from dj_assets.io.options import CustomReader
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream
from dj_assets.rows.media import media_kind_of, pack_parts
from dj_assets.user_code.portable import UserCode
from dj_resources.errors import UserError
from dj_resources.processes.position import note_position

MAX_SENT_BYTES = 8 << 20
RECORD_SCHEMA = pl.Schema({"index": pl.Int64} | dict.fromkeys(["data", "media", "reason", "excerpt"], pl.Binary))
"""A record has either its line of JSON and its media, or the reason why it is unreadable and an excerpt."""


class _BadArray(Exception):
    """A record is rejected for one of its arrays. The message says why."""


class _ReaderFailure(Exception):
    """The user's function raised this exception's `__cause__` while it was asked for a record."""

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index


class _OpenFile:
    """The file as it is open in the main process. A worker process gets None, and reads a copy of the content."""

    def __init__(self, file: BinaryIO | None = None) -> None:
        self.file = file

    def __reduce__(self) -> tuple[Any, ...]:
        return _OpenFile, ()


def reader_code(function: CustomReader, path: str) -> UserCode:
    """Return the function in the form that can go to a worker process. `path` is its name in the recipe."""
    return UserCode(_read_content, function, module_sources(path), processes_choice(function))


def read(stream: SourceStream) -> Iterator[Work]:
    function = stream.context.custom_reader
    assert function is not None
    file = stream.seekable_content()
    is_small = file.seek(0, io.SEEK_END) <= MAX_SENT_BYTES
    options = stream.options
    try:
        if is_small and stream.context.custom_reader_code and not options.arrays:
            yield from map(Work.done, _read_through_pool(stream, stream.context.custom_reader_code, file))
        else:
            file.seek(stream.bom_size)
            yield from map(Work.done, _read_blocks(function, file, options.text_field, options.arrays))
    except _ReaderFailure as failure:
        cause = failure.__cause__
        assert cause is not None
        message = f"at record {failure.index + 1:,}, {stream.format} raised {describe_failure(cause)}"
        raise stream.error(message) from cause


def _read_through_pool(stream: SourceStream, code: Callable[..., Any], file: BinaryIO) -> Iterator[Block]:
    file.seek(0)
    content = pl.DataFrame({"content": [file.read()], "start": [stream.bom_size], "label": [_encode(stream.label)]})
    arguments = (_OpenFile(file), stream.options.text_field, stream.context.batch_bytes)
    with closing(stream.context.processes.map(code, [content], *arguments, name=str(stream.format))) as parts:
        for part in parts:
            for index, data, media, reason, excerpt in part.rows():
                if reason is None:
                    yield Block(data, [index], line_count=0, media=[media])
                else:
                    yield Block.of([Unreadable(index, _decode(reason), _decode(excerpt))])


def _read_content(
    function: CustomReader, content: pl.DataFrame, open_file: _OpenFile, text_field: str, part_bytes: int
) -> Iterator[pl.DataFrame]:
    """Yield frames with a row for each record of one file. It may run in a worker process."""
    data, start, label = content.row(0)
    note_position(_decode(label))
    file = open_file.file or io.BytesIO(data)
    file.seek(start)
    rows: list[tuple[Any, ...]] = []
    size = 0
    for index, block in enumerate(_read_blocks(function, file, text_field, ())):
        if block.media:
            rows.append((index, block.data, block.media[0], None, None))
        else:
            rows.append((index, None, None, _encode(block.unreadable[0].reason), _encode(block.unreadable[0].excerpt)))
        size += sum(len(value) for value in rows[-1][1:] if value)
        if size > part_bytes:
            yield pl.DataFrame(rows, RECORD_SCHEMA, orient="row")
            rows = []
            size = 0
    yield pl.DataFrame(rows, RECORD_SCHEMA, orient="row")


def _encode(text: str) -> bytes:
    """Arrow's strings refuse the lone surrogates that a record may have."""
    return text.encode(errors="surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def _read_blocks(
    function: CustomReader, file: BinaryIO, text_field: str, array_names: tuple[str, ...]
) -> Iterator[Block]:
    array_types: dict[str, pa.DataType] = {}
    for index, record in enumerate(_call_reader(function, file)):
        fields = {text_field: record} if isinstance(record, str) else record
        yield _to_block(index, fields, array_names, array_types)


def _call_reader(function: CustomReader, file: BinaryIO) -> Iterator[Any]:
    index = 0
    try:
        records = function(file)
        if isinstance(records, str | Mapping):  # The function returned its only record.
            records = [records]
        for record in records:
            yield record
            index += 1
    except UserError:
        raise
    except Exception as error:
        raise _ReaderFailure(index) from error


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
