"""Brings the index up to date: the pieces that it lacks go into a new segment. `index.py` explains the terms.

The new segment also takes in the segments that are not much larger than it. So each segment is over twice the size of
the next, there are few of them, and a document is sorted again only a few times in its life.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.rebatch import join_small
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.merge.clusters import Clusters
from dj_assets.stages.dedup.merge.entries import Entries, bands_per_document, sorted_chunks
from dj_assets.stages.dedup.merge.index import PARTS, Part, Segment, result_of_segments, segments_of
from dj_assets.stages.dedup.merge.layout import GONE, Layout, Renumbering
from dj_assets.stages.dedup.merge.pieces import SignedPiece, digest_of
from dj_assets.stages.dedup.merge.scratch import MAX_SCAN_ROWS, chunk_rows
from dj_assets.store.records import Result, Table
from dj_assets.store.sorted_files import SortedFileWriter, write_sorted_file
from dj_resources.compute import read_ahead
from dj_resources.storage import Folder

SIZE_RATIO = 2
"""A segment is taken in if it has at most this many times the documents that the new one has so far."""
MAX_GONE_SHARE = 0.5
"""A segment is also taken in if more than this share of its documents are gone."""
READ_AHEAD_BYTES = 1 << 20
"""Tables of up to this size are fetched from a bucket several at a time."""


def update_index(task: TaskContext, folder: Folder, pieces: Sequence[SignedPiece], previous: Result) -> Result:
    """Return an index of exactly these pieces, with its files in `folder`. It shares files with `previous`."""
    current_ids = {piece.id for piece in pieces}
    segments = segments_of(folder, previous)
    for segment in segments:
        marked = [(piece_id if piece_id in current_ids else None, count) for piece_id, count in segment.layout.pieces]
        segment.layout = Layout(marked)
    indexed_ids = {piece_id for segment in segments for piece_id, _ in segment.layout.pieces}
    new_pieces = [piece for piece in pieces if piece.id not in indexed_ids]

    kept = []
    taken_in = []
    new_count = sum(piece.signatures.rows for piece in new_pieces)
    for segment in sorted(segments, key=lambda each: each.live_count):
        live_count = segment.live_count
        if live_count == 0:
            continue
        if live_count <= SIZE_RATIO * new_count or live_count < (1 - MAX_GONE_SHARE) * segment.layout.document_count:
            taken_in.append(segment)
            new_count += live_count
        else:
            kept.append(segment)
    if new_count:
        kept.append(_SegmentWriter(task, folder, new_pieces, taken_in).write())
    return result_of_segments(kept, digest_of(pieces))


class _SegmentWriter:
    """Writes a segment that has some new pieces, and after them what is left of some older segments."""

    def __init__(
        self, task: TaskContext, folder: Folder, new_pieces: Sequence[SignedPiece], older: Sequence[Segment]
    ) -> None:
        self._task = task
        self._folder = folder
        self._new_pieces = new_pieces
        older_pieces = [piece for segment in older for piece in segment.layout.pieces if piece[0]]
        self._layout = Layout([*Layout.of(new_pieces).pieces, *older_pieces])
        self._older = [(segment, Renumbering(segment.layout, self._layout)) for segment in older]
        self._document_type = np.uint32 if self._layout.document_count < 2**32 else np.int64
        self._copies = Clusters(task, self._layout.document_count)

    def write(self) -> Segment:
        for segment, renumber in self._older:
            for batch in segment.read("copies"):
                documents, originals = (renumber(arrays.to_numpy(column)) for column in batch.columns)
                self._copies.link_pairs(documents[documents != GONE], originals[documents != GONE])

        # The keys are written as the signatures go by, so that each piece's file is opened only once.
        with SortedFileWriter(self._folder) as keys:
            bands = write_sorted_file(self._folder, self._sorted_entries(keys))
            for batch in self._older_rows("keys"):
                keys.write(batch)
            blobs = {"bands": bands, "keys": keys.finish()}
        blobs["copies"] = write_sorted_file(self._folder, self._copies.as_batches())
        blobs["ranks"] = write_sorted_file(self._folder, chain(self._new_ranks(), self._older_rows("ranks")))
        return Segment(self._folder, self._layout, {part: blob for part in PARTS if (blob := blobs[part])})

    def _sorted_entries(self, keys: SortedFileWriter) -> Iterator[pa.RecordBatch]:
        signatures = _read_tables(self._task, [piece.signatures for piece in self._new_pieces])
        band_files = [file for segment, _ in self._older if (file := segment.file("bands"))]
        expected_count = sum(int(file.block_rows.sum()) for file in band_files)
        if first_batch := next(signatures, None):
            new_count = sum(piece.signatures.rows for piece in self._new_pieces)
            expected_count += new_count * bands_per_document(first_batch)
            signatures = chain([first_batch], signatures)
        entries = chain(self._new_entries(signatures, keys), self._older_entries())
        for chunk in sorted_chunks(self._task, entries, expected_count, self._without_copies):
            yield chunk.to_batch()

    def _new_entries(self, signatures: Iterable[pa.RecordBatch], keys: SortedFileWriter) -> Iterator[Entries]:
        first_document = 0
        for batch in signatures:
            documents = np.arange(first_document, first_document + len(batch), dtype=self._document_type)
            first_document += len(batch)
            keys.write(arrays.with_columns(arrays.batch_from_numpy(document=documents), key=batch["_key"]))
            if "has_value" in batch.schema.names:
                has_value = pl.Series(batch["has_value"]).to_numpy()
                batch = arrays.filter_rows(batch, has_value)
                documents = documents[has_value]
            max_entries = min(chunk_rows(self._task), MAX_SCAN_ROWS)
            max_documents = max(max_entries // bands_per_document(batch), 1)
            for start in range(0, len(batch), max_documents):
                rows = slice(start, start + max_documents)
                yield Entries.from_signatures(batch[rows], documents[rows])

    def _older_entries(self) -> Iterator[Entries]:
        return map(Entries.from_batch, self._older_rows("bands"))

    def _without_copies(self, entries: Entries) -> Entries:
        """Drop each entry that has the band, the check and the piece of the one before it, and link the two."""
        equals_previous = entries.bands[1:] == entries.bands[:-1]
        if entries.checks is not None:
            equals_previous &= entries.checks[1:] == entries.checks[:-1]
        rows = np.flatnonzero(equals_previous) + 1
        rows = rows[
            self._layout.piece_of(entries.documents[rows]) == self._layout.piece_of(entries.documents[rows - 1])
        ]
        if len(rows) == 0:
            return entries
        self._copies.link_pairs(entries.documents[rows], entries.documents[rows - 1])
        is_kept = np.ones(len(entries), bool)
        is_kept[rows] = False
        return entries[is_kept]

    def _new_ranks(self) -> Iterator[pa.RecordBatch]:
        ranked_pieces = [piece for piece in self._new_pieces if piece.ranks.rows]
        renumber = Renumbering(Layout.of(ranked_pieces), self._layout)
        start = 0
        for batch in _read_tables(self._task, [piece.ranks for piece in ranked_pieces]):
            documents = renumber(np.arange(start, start + len(batch)))
            start += len(batch)
            yield batch.add_column(0, "document", self._document_column(documents))

    def _older_rows(self, part: Part) -> Iterator[pa.RecordBatch]:
        """Yield one part of the older segments, with the new numbers and without the documents that are gone."""
        for segment, renumber in self._older:
            for batch in segment.read(part):
                self._task.compute.stop_if_cancelled()
                documents = renumber(arrays.to_numpy(batch["document"]))
                renumbered = arrays.with_columns(batch, document=self._document_column(documents))
                yield arrays.filter_rows(renumbered, documents != GONE)

    def _document_column(self, documents: NumpyArray) -> pa.Array:
        return arrays.from_numpy(documents.astype(self._document_type))


def _read_tables(task: TaskContext, tables: Sequence[Table]) -> Iterator[pa.RecordBatch]:
    """Yield the rows of all the tables in order, with those of small tables joined into larger batches."""

    def fetch(table: Table) -> Iterable[pa.RecordBatch]:
        is_small = table.stream is not None and table.stream.size <= READ_AHEAD_BYTES
        return list(task.read(table)) if is_small else task.read(table)

    batches = chain.from_iterable(read_ahead(fetch, tables, task.output.parallel_requests))
    return join_small(batches, READ_AHEAD_BYTES)
