"""Gathers readers' work into batches, so that a file of one line costs little more than a line of a large file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.io.json_scan import parse_block
from dj_assets.io.nested_fields import fill_nested
from dj_assets.io.records import Block, Parsed, Unreadable, Work, count_lines
from dj_assets.recipe import SourceConfig
from dj_assets.stages.ingest.read_stats import ReadStats
from dj_assets.stages.ingest.rows import MEDIA, to_rows

MOST_WORKS = 2048


@dataclass
class Batch:
    """Records of one or more stretches of files. `parsed.line` counts through all the stretches."""

    parsed: Parsed
    accounts: Sequence[ReadStats]
    starts: arrays.Array
    """Where each stretch starts in that count."""
    line: arrays.Array
    """From that count to the line within the stretch."""
    lines: Sequence[int]
    unreadable: Sequence[Sequence[Unreadable]] = ()
    """What the reader of each stretch had set aside already."""
    filled: set[str] = field(default_factory=set)
    example: list[str] = field(default_factory=list)

    def stretch_of(self, lines: arrays.Array) -> arrays.Array:
        return np.searchsorted(self.starts, lines, "right") - 1


def gathered(works: Iterable[tuple[ReadStats, Work]], size: int) -> Iterator[list[tuple[ReadStats, Work]]]:
    held, weight = [], 0
    for item in works:
        held.append(item)
        if (weight := weight + item[1].size) >= size // 2 or len(held) == MOST_WORKS:
            yield held
            held, weight = [], 0
    if held:
        yield held


def do_work(works: Sequence[tuple[ReadStats, Work]], source: SourceConfig) -> list[Batch]:
    """A table's files stay apart, since each is asked which columns it has."""
    batches: list[Batch] = []
    made = [(account, work.make()) for account, work in works]
    for _, run in groupby(made, lambda item: id(item[0]) if source.kind == "table" else None):
        for is_block, items in groupby(run, lambda item: isinstance(item[1], Block)):
            if is_block:
                batches.append(_scanned([(a, block) for a, block in items if isinstance(block, Block)], source))
            else:
                own = [(account, parsed) for account, parsed in items if isinstance(parsed, Parsed)]
                batches += [Batch(p, [a], np.zeros(1, np.int64), np.arange(p.lines), [p.lines]) for a, p in own]
    for batch in batches:
        fill_nested(parsed := batch.parsed, source)
        batch.filled = {
            name
            for name in source.named
            if name in parsed.columns and parsed.columns[name].null_count < len(parsed.line)
        }
        if source.columns and len(parsed.line):
            batch.example = parsed.names(parsed.line[0])
        to_rows(parsed, source)
    return batches


def _scanned(blocks: Sequence[tuple[ReadStats, Block]], source: SourceConfig) -> Batch:
    parsed = parse_block(b"".join(block.data for _, block in blocks), source)
    counts = [count_lines(block.data) for _, block in blocks] if len(blocks) > 1 else [parsed.lines]
    starts = arrays.starts_of(np.array(counts))
    line, media = (
        np.arange(parsed.lines) - starts[:-1].repeat(counts),
        [b""] * parsed.lines if any(b.media for _, b in blocks) else None,
    )
    for (_, block), start, count in zip(blocks, starts.tolist(), counts, strict=False):
        if block.line is not None:
            line[start : start + count] = block.line
        if media and block.media:
            media[start : start + count] = block.media
    if media:
        parsed.columns[MEDIA] = arrays.binaries([media[n] for n in parsed.line.tolist()])
    lines = [count if block.lines is None else block.lines for (_, block), count in zip(blocks, counts, strict=True)]
    return Batch(
        parsed, [account for account, _ in blocks], starts[:-1], line, lines, [b.unreadable for _, b in blocks]
    )
