"""JSON Lines."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from dj_assets.io.records import Block, Unreadable, Work, excerpt
from dj_assets.io.source_stream import SourceStream


def read(opened: SourceStream) -> Iterator[Work]:
    return (as_work(opened, Block(data)) for data in opened.blocks())


def as_work(opened: SourceStream, block: Block) -> Work:
    path = opened.source.records
    return Work(len(block.data), partial(_unlisted, block, path)) if path else Work.done(block)


def _unlisted(block: Block, path: str) -> Block:
    """The records that are in lists inside each value. They all have its line."""
    texts, records = block.data.split(b"\n")[:-1], list[tuple[int, dict[str, Any]] | Unreadable]()
    for line, text in zip(range(len(texts)) if block.line is None else block.line, texts, strict=True):
        try:
            records += [(line, record) for record in _below(json.loads(text), path.split("."))] if text.strip() else []
        except (ValueError, RecursionError) as error:
            records.append(Unreadable(line, f"not valid JSON: {error}", excerpt(text)))
        except KeyError as error:
            records.append(Unreadable(line, f'no field "{error.args[0]}", which source.records names', excerpt(text)))
    unlisted = Block.of(records)
    unlisted.lines = len(texts) if block.lines is None else block.lines
    return unlisted


def _below(value: Any, path: list[str]) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _below(item, path)
    elif not path:
        yield value
    elif isinstance(value, dict):
        yield from _below(value[path[0]], path[1:])
    else:
        raise KeyError(path[0])
