"""Reads JSON Lines. The lines are passed on as they are, unless `source.records` says that the records are nested."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from dj_assets.io.byte_lines import excerpt
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream


def read(stream: SourceStream) -> Iterator[Work]:
    for data in stream.line_blocks():
        yield records_of_values(Block(data), stream.options.records)


def records_of_values(values: Block, records_path: str | None) -> Work:
    """Return the deferred parsing that gives the records in a block of JSON values.

    `records_path` is the dotted path to the records inside each value. Without it, each value is a record.
    """
    if not records_path:
        return Work.done(values)
    return Work(len(values.data), partial(_unnest, values, records_path.split(".")))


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
    elif isinstance(value, dict):
        yield from _values_at(value[path[0]], path[1:])
    else:
        raise KeyError(path[0])
