"""Ingests one piece: opens its files, parses their records on all idle cores, and writes the rows in order.

A piece is the unit of work whose result is stored. It is a list of spans: one or more whole files, or one byte
range of a large file.
"""

import io
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.io.formats import find_reader
from dj_assets.io.options import CustomReader, ReadContext, ReadOptions
from dj_assets.io.source_file import Span
from dj_assets.io.source_stream import SourceStream
from dj_assets.recipe import SourceConfig
from dj_assets.rows.media import media_kind_of
from dj_assets.rows.media_content import detect_media_extension
from dj_assets.stages.ingest.batching import Batch, SpanWork, group_work, parse_group
from dj_assets.stages.ingest.extracting import ProcessExtractor
from dj_assets.stages.ingest.facts import IngestFacts
from dj_assets.stages.ingest.read_options import read_options_of
from dj_assets.stages.ingest.read_stats import ReadStats
from dj_assets.stages.ingest.referenced_files import ReferencedFiles
from dj_assets.stages.ingest.row_writer import RowWriter
from dj_resources.compute import read_ahead

SMALL_FILE_BYTES = 1 << 20
"""A file up to this size is read in one call, and not streamed."""
MAX_BLANK_FILE_BYTES = 1 << 10
"""A file up to this size with only white space counts as empty, whatever its format."""
TRIAL_BATCH_DOCUMENTS = 4
"""A trial extracts this many pages at a time, since a full batch takes seconds and it may need only a few."""

_disk_lock = threading.Lock()
"""Threads that read small files from a disk at once spend longer handing each other the GIL than reading."""


def ingest_piece(
    task: TaskContext,
    piece: Piece,
    source: SourceConfig,
    trial_rows: int | None,
    referenced_files: ReferencedFiles,
    own_reader: CustomReader | None,
) -> None:
    """Write a piece's tables `rows`, `origins` and `rejects`, and leave its `IngestFacts` in `task.result`.

    `origins` has the line of each row, and `rejects` the records that are set aside. `trial_rows` is the most rows to
    take in a run with `--limit`, or None for all. `own_reader` is the user's function, if `source.format` names one.
    """
    reader = _PieceReader(task, source, own_reader)
    writer = RowWriter(task, source, referenced_files)
    all_stats = [ReadStats(span, source) for span in piece.spans]
    if trial_rows:
        _ingest_trial(reader, writer, all_stats, trial_rows)
    else:
        for batch in reader.read_all_batches(all_stats, piece.size):
            writer.write(batch)
        for stats in all_stats:
            stats.check(reader.options)
    writer.notices.check_decimal_signs()

    if referenced_list := referenced_files.save():
        task.result.files["named"] = referenced_list
    seen_fields = set(writer.seen_fields)
    if source.columns:
        for stats in all_stats:
            seen_fields.update(stats.example_fields)
    facts = IngestFacts(
        formats=reader.file_by_format,
        lines=all_stats[-1].line_count,
        fields=sorted(seen_fields),
        reasons=dict(writer.reject_reasons.most_common(1)),
    )
    if notices := writer.notices.to_store():
        facts["notices"] = notices
    if reader.context.library_versions:
        facts["libraries"] = reader.context.library_versions
    task.result.facts = facts


def _ingest_trial(reader: "_PieceReader", writer: RowWriter, all_stats: Sequence[ReadStats], max_rows: int) -> None:
    """Take an equal share of the rows from each span, and at least one. What a span lacks goes to the later ones."""
    for index, stats in enumerate(all_stats):
        quota = math.ceil(max_rows / (len(all_stats) - index))
        for batch in reader.read_first_batches(stats):
            writer.write(batch, max_rows=quota - stats.kept_count)
            if stats.kept_count >= quota:
                break
        if stats.kept_count < quota:  # The share of unreadable records means little unless the span was read through.
            stats.check(reader.options)
        max_rows = max(max_rows - stats.kept_count, 1)


def _shared_reader_code(task: TaskContext, source: SourceConfig, function: CustomReader) -> Callable[..., Any]:
    from dj_assets.io.formats.custom import reader_code

    path = str(source.format)
    return task.context.memoize_for_step(("reader code", path), lambda: reader_code(function, path))


class _PieceReader:
    """Reads spans into batches, and notes the formats and libraries that it met."""

    def __init__(self, task: TaskContext, source: SourceConfig, custom_reader: CustomReader | None) -> None:
        self._task = task
        self._source = source
        self.options = read_options_of(source)
        self.context = ReadContext(
            batch_bytes=task.compute.batch_bytes,
            memory_limit=task.memory_limit,
            memory=task.memory,
            stop_if_cancelled=task.compute.stop_if_cancelled,
            open_scratch_file=lambda: task.enter_context(task.draft().open("w+b")),
            processes=task.compute.processes,
            custom_reader=custom_reader,
            custom_reader_code=_shared_reader_code(task, source, custom_reader) if custom_reader else None,
        )
        self.file_by_format: dict[str, str] = {}

    def read_first_batches(self, stats: ReadStats) -> Iterator[Batch]:
        """Yield the records of one span in order, for a caller that may stop early."""
        return self._parse(self._read_spans([stats]), TRIAL_BATCH_DOCUMENTS)

    def read_all_batches(self, all_stats: Sequence[ReadStats], size: int) -> Iterator[Batch]:
        """Yield the spans' records in order, reading ahead to extract documents in processes. `size` is their size."""
        extractor = ProcessExtractor(self._task, self.options.html, size)
        with closing(extractor.extract_ahead(self._read_spans(all_stats))) as works:
            yield from self._parse(works)

    def _parse(self, works: Iterator[SpanWork], max_documents: int | None = None) -> Iterator[Batch]:
        groups = group_work(works, self.context.batch_bytes, max_documents)
        parse = partial(parse_group, source=self._source, options=self.options)
        for batches in self._task.map(parse, groups, lambda group: sum(work.size for _, work in group)):
            yield from batches

    def _read_spans(self, all_stats: Sequence[ReadStats]) -> Iterator[SpanWork]:
        contents = self._prefetch([stats.span for stats in all_stats])
        for stats, content in zip(all_stats, contents, strict=True):
            span = stats.span
            if self._is_media_file(span):
                self.file_by_format.setdefault("media", span.file.name)
                continue
            with span.file.open(span.end) if content is None else io.BytesIO(content) as raw:
                stream = SourceStream.of_span(raw, span, self._options_for(stats), self.context)
                if not _has_records(stream, span):
                    continue
                if stream.format is None and not self.options.format and detect_media_extension(stream.head):
                    self.file_by_format.setdefault("media", span.file.name)
                    continue
                read = find_reader(stream)
                self.file_by_format.setdefault(str(stream.format), span.file.name)
                for work in read(stream):
                    yield stats, work

    def _options_for(self, stats: ReadStats) -> ReadOptions:
        if not stats.partition_fields:
            return self.options
        return replace(self.options, partition_fields=tuple(stats.partition_fields))

    def _prefetch(self, spans: Sequence[Span]) -> Iterator[bytes | None]:
        """Yield the content of each span that is a small file, and None for any other."""
        parallel_requests = spans[0].file.folder.parallel_requests
        if parallel_requests > 1:
            yield from read_ahead(self._read_if_small, spans, parallel_requests)
            return
        # A thread holds the lock for one turn, in which it reads files of about `SMALL_FILE_BYTES` in all.
        turns = (total // SMALL_FILE_BYTES for total in accumulate(span.end for span in spans))
        for _, spans_of_turn in groupby(zip(turns, spans, strict=True), itemgetter(0)):
            with _disk_lock:
                contents = [self._read_if_small(span) for _, span in spans_of_turn]
            yield from contents

    def _read_if_small(self, span: Span) -> bytes | None:
        is_small = span.is_whole and span.end <= SMALL_FILE_BYTES
        return span.file.read() if is_small and not self._is_media_file(span) else None

    def _is_media_file(self, span: Span) -> bool:
        """Return whether a file is an image, audio or video. Such a file is only read when a row names it."""
        name = span.file.name
        return "." in name and media_kind_of(name) is not None and self.context.custom_reader is None


def _has_records(stream: SourceStream, span: Span) -> bool:
    if stream.byte_range is None and span.number > 0:
        return False  # The file cannot be cut after all, so its first range reads all of it.
    return len(stream.head) > MAX_BLANK_FILE_BYTES or bool(stream.head.strip())
