"""Ingests one piece: opens each file, picks its reader, and parses on all cores."""

import io
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.io.formats import reader_of
from dj_assets.io.records import Work
from dj_assets.io.source_file import Span
from dj_assets.io.source_stream import SourceStream
from dj_assets.recipe import SourceConfig
from dj_assets.rows.media import kind_of
from dj_assets.stages.ingest.batching import do_work, gathered
from dj_assets.stages.ingest.read_stats import ReadStats
from dj_assets.stages.ingest.referenced_files import ReferencedFiles
from dj_assets.stages.ingest.row_writer import RowWriter
from dj_resources.compute import read_ahead

READ_AT_ONCE = 1 << 20
_TURN = threading.Lock()
"""Threads that read small files from a disk together spend longer handing each other the interpreter than reading."""


def ingest_piece(
    task: TaskContext,
    piece: Piece,
    source: SourceConfig,
    limit: int | None,
    referenced_files: ReferencedFiles,
    own_reader: Any,
) -> None:
    """A limit on the rows is shared out between the spans.

    It leaves the facts `lines` (of the last span), `fields` (the named ones that were seen), `formats` (a file of
    each), `reasons` (the commonest) and `libraries`.
    """
    recorder, accounts = (
        RowWriter(task, piece, source, referenced_files),
        [ReadStats(span, source) for span in piece.spans],
    )
    facts: dict[str, Any] = {}
    task.result.facts = facts
    facts["formats"] = {}
    for number, group in enumerate([[account] for account in accounts] if limit else [accounts]):
        share = limit and -(-limit // (len(accounts) - number))
        works = gathered(_works(task, group, source, facts["formats"]), task.compute.batch_bytes)
        for batch in (
            batch for batches in task.compute.map(partial(do_work, source=source), works) for batch in batches
        ):
            recorder.record(batch, share and share - group[0].kept)
            if share and group[0].kept >= share:
                break  # A share of unreadable lines means little in a few.
        else:
            for account in group:
                account.check()
        limit = limit and max(limit - group[0].kept, 1)
    if named := recorder.named.save():
        task.result.files["named"] = named
    fields = {name for account in accounts for name in account.example} if source.columns else set()
    facts |= {"lines": accounts[-1].lines, "fields": sorted(recorder.seen | fields)}
    facts["reasons"] = dict(recorder.reasons.most_common(1))


def _works(
    task: TaskContext, accounts: Sequence[ReadStats], source: SourceConfig, formats: dict[str, str]
) -> Iterator[tuple[ReadStats, Work]]:
    def fetch(span: Span) -> bytes | None:
        is_small = span.is_whole and span.end <= READ_AT_ONCE
        return span.file.read() if is_small and not _is_media(span, source) else None

    spans = [account.span for account in accounts]
    for account, small in zip(accounts, _fetched(fetch, spans), strict=True):
        span = account.span
        if _is_media(span, source):
            formats.setdefault("media", span.file.name)
            continue
        with span.file.open(span.end) if small is None else io.BytesIO(small) as raw:
            opened = SourceStream(task, span, source, raw)
            if (opened.is_cut or not span.number) and (len(opened.head) > 1 << 10 or opened.head.strip()):
                reader = reader_of(opened)
                formats.setdefault(str(opened.format), span.file.name)
                yield from ((account, work) for work in reader(opened))


def _fetched(fetch: Callable[[Span], bytes | None], spans: Sequence[Span]) -> Iterator[bytes | None]:
    if (lookups := spans[0].file.folder.lookups) > 1:
        yield from read_ahead(fetch, spans, lookups)
        return
    turns = (total // READ_AT_ONCE for total in accumulate(span.end for span in spans))
    for _, run in groupby(zip(turns, spans, strict=True), itemgetter(0)):
        with _TURN:
            fetched = [fetch(span) for _, span in run]
        yield from fetched


def _is_media(span: Span, source: SourceConfig) -> bool:
    """Such files lie beside the rows that name them."""
    return "." in span.file.name and bool(kind_of(span.file.name)) and not source.has_own_reader
