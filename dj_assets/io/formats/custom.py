"""A user's own reader: a function that takes an open binary file, and yields texts or dictionaries."""

from collections.abc import Iterator, Mapping
from typing import Any

from dj_assets.importing import describe_failure
from dj_assets.io.records import RAW_CHARS, Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream
from dj_assets.rows.media import kind_of, pack_parts
from dj_resources.errors import UserError


def read(opened: SourceStream) -> Iterator[Work]:
    function, number = opened.task.context.memoize(("reader", opened.source.format), list[Any])[0], 0
    stream = opened.seekable()
    stream.seek(opened.text_start)
    try:
        records = function(stream)
        for record in [records] if isinstance(records, str | Mapping) else records:
            yield Work.done(_block(number, {opened.source.text_field: record} if isinstance(record, str) else record))
            number += 1
    except UserError:
        raise
    except Exception as error:
        raise opened.error(f"at record {number + 1:,}, {opened.format} raised {describe_failure(error)}") from error


def _block(number: int, record: Any) -> Block:
    """Bytes under the name of an extension, such as `jpg`, are a part of the sample."""
    if not isinstance(record, Mapping):
        return Block.of(
            [Unreadable(number, f"the reader gave {type(record).__name__}, not str or dict", repr(record)[:RAW_CHARS])]
        )
    parts = {
        name: value
        for name, value in record.items()
        if isinstance(value, bytes) and kind_of(str(name)) and "/" not in name
    }
    try:
        block = Block.of([(number, {name: value for name, value in record.items() if name not in parts})])
    except (TypeError, ValueError) as error:
        return Block.of(
            [Unreadable(number, f"the record cannot be written as JSON: {error}", repr(record)[:RAW_CHARS])]
        )
    block.media = [pack_parts(parts)]
    return block
