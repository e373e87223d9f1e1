"""Reads JSON Lines. The lines are passed on as they are, unless `source.records` says that the records are nested."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from dj_assets.io.byte_lines import excerpt
from dj_assets.io.formats.json_tables import claim_parsed_json, expand_table
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream


def read(stream: SourceStream) -> Iterator[Work]:
    yield from records_of_values(stream, map(Block, stream.line_blocks()))


def records_of_values(stream: SourceStream, values: Iterator[Block]) -> Iterator[Work]:
    """Yield the deferred parsing that gives the records in a file's JSON values.

    Each value is a record, unless `source.records` has a path to the records inside it, or the file is one table.
    """
    if records_path := stream.options.records:
        for block in values:
            longest = max(block.data.split(b"\n"), key=len)
            claim_parsed_json(stream, longest, "a JSON value with source.records in it", "write a record on each line")
            yield Work(len(block.data), partial(_unnest, block, records_path.split(".")))
    else:
        yield from map(Work.done, expand_table(stream, values))


def _unnest(values: Block, path: list[str]) -> Block:
    """Return the records at a path inside each value. They all get the line of that value."""
    records: list[tuple[int, dict[str, Any]] | Unreadable] = []
    for line, text in values.numbered_records():
        if not text.strip():
            continue
        try:
            records += [(line, record) for record in _values_at(json.loads(text), path)]
        except (ValueError, RecursionError) as error:
            records.append(Unreadable(line, f"not valid JSON: {error}", excerpt(text)))
        except KeyError as error:
            records.append(Unreadable(line, f'no field "{error.args[0]}", which source.records names', excerpt(text)))
    block = Block.of(records)
    block.line_count = values.lines_covered()
    return block


def _values_at(value: Any, path: list[str]) -> Iterator[Any]:
    """Yield what a path leads to, going into every item of each list on the way. Raise KeyError at a missing field."""
    if isinstance(value, list):
        for item in value:
            yield from _values_at(item, path)
    elif not path:
        yield value
    elif isinstance(value, dict) and path[0] == "*" and "*" not in value:
        yield from _values_at(list(value.values()), path[1:])
    elif isinstance(value, dict):
        yield from _values_at(value[path[0]], path[1:])
    else:
        raise KeyError(path[0])
