"""Extracts the texts of a piece's web pages, PDFs and Word files in worker processes, while reading goes on."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import groupby

import polars as pl

from dj_assets.engine.task import TaskContext
from dj_assets.io.extraction.document import Document, Extracted
from dj_assets.io.extraction.frames import extract_rows, extracted_from_frame, frame_of_documents
from dj_assets.io.options import HtmlOptions
from dj_assets.io.records import Block, Work
from dj_assets.stages.ingest.batching import SpanWork
from dj_assets.stages.ingest.read_stats import ReadStats
from dj_resources.processes.pool import FRAME_COPIES

NAME = "text extraction"
LARGE_PIECE_BYTES = 32 << 20
"""A piece of documents of this size repays starting processes, so they are started at once."""
LARGE_PIECE_CALL_FACTOR = 4
"""The calls for a large piece are this many times as long. Each costs a few milliseconds, and only the last one can
leave a worker idle."""


class ProcessExtractor:
    """Does the extraction in the readers' work ahead of `Work.parse`. Use one for one stream of work."""

    def __init__(self, task: TaskContext, options: HtmlOptions, piece_size: int) -> None:
        self._processes = task.compute.processes
        self._options = options
        self._is_large_piece = piece_size >= LARGE_PIECE_BYTES
        self._frame_bytes = task.compute.batch_bytes
        self._max_document_bytes = max(task.memory // (task.compute.workers * FRAME_COPIES), self._frame_bytes)
        """A larger document is left to `Work.parse`, where the task makes room for it and it is not copied."""
        self._waiting: deque[tuple[ReadStats, Callable[[Extracted], Block]]] = deque()
        """For each document whose text has not come back, its span's stats and what makes its block."""

    def extract_ahead(self, works: Iterable[SpanWork]) -> Generator[SpanWork]:
        """Yield the work in order, with that of each document finished. Close the iterator if you leave it early."""
        for is_sent, run in groupby(works, self._is_sent):
            finish = self._extract if is_sent else iter
            yield from finish(run)

    def _is_sent(self, span_work: SpanWork) -> bool:
        _, work = span_work
        return work.extraction is not None and work.size <= self._max_document_bytes

    def _extract(self, works: Iterable[SpanWork]) -> Iterator[SpanWork]:
        if self._is_large_piece:
            self._processes.expect_much_work(extract_rows, name=NAME)
        with closing(self._processes.map(extract_rows, self._frames(works), self._options, name=NAME)) as results:
            for result in results:
                for extracted in extracted_from_frame(result):
                    stats, to_block = self._waiting.popleft()
                    yield stats, Work.done(to_block(extracted))

    def _frames(self, works: Iterable[SpanWork]) -> Iterator[pl.DataFrame]:
        documents: list[Document] = []
        size = 0
        for stats, work in works:
            assert work.extraction is not None
            self._waiting.append((stats, work.extraction.to_block))
            documents.append(work.extraction.document)
            size += work.size
            if size >= self._frame_bytes or len(documents) >= self._documents_per_call():
                yield frame_of_documents(documents)
                documents = []
                size = 0
        if documents:
            yield frame_of_documents(documents)

    def _documents_per_call(self) -> int:
        usual_count = self._processes.rows_per_call(extract_rows, name=NAME)
        return usual_count * LARGE_PIECE_CALL_FACTOR if self._is_large_piece else usual_count
