"""Reads a file with a user's own function, which takes an open binary file and yields texts or dictionaries."""

from collections.abc import Iterator, Mapping
from typing import Any

from dj_assets.importing import describe_failure
from dj_assets.io.byte_lines import EXCERPT_LENGTH
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream
from dj_assets.rows.media import media_kind_of, pack_parts
from dj_resources.errors import UserError


def read(stream: SourceStream) -> Iterator[Work]:
    custom_reader = stream.context.custom_reader
    assert custom_reader is not None
    file = stream.seekable_content()
    file.seek(stream.bom_size)
    record_index = 0
    try:
        records = custom_reader(file)
        if isinstance(records, str | Mapping):  # The function returned its only record.
            records = [records]
        for record in records:
            fields = {stream.options.text_field: record} if isinstance(record, str) else record
            yield Work.done(_to_block(record_index, fields))
            record_index += 1
    except UserError:
        raise
    except Exception as error:
        raise stream.error(
            f"at record {record_index + 1:,}, {stream.format} raised {describe_failure(error)}"
        ) from error


def _to_block(record_index: int, record: Any) -> Block:
    if not isinstance(record, Mapping):
        return _unreadable_block(record_index, record, f"the reader gave {type(record).__name__}, not str or dict")
    media = {name: value for name, value in record.items() if _is_media(name, value)}
    fields = {name: value for name, value in record.items() if name not in media}
    try:
        block = Block.of([(record_index, fields)])
    except (TypeError, ValueError) as error:
        return _unreadable_block(record_index, record, f"the record cannot be written as JSON: {error}")
    block.media = [pack_parts(media)]
    return block


def _is_media(name: Any, value: Any) -> bool:
    """Return whether a field holds bytes under the name of a media extension, such as `jpg`."""
    return isinstance(value, bytes) and media_kind_of(str(name)) is not None and "/" not in name


def _unreadable_block(record_index: int, record: Any, reason: str) -> Block:
    return Block.of([Unreadable(record_index, reason, repr(record)[:EXCERPT_LENGTH])])
