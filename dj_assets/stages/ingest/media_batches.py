"""Gives the rows of a batch the media that they name or hold, and rejects those whose media cannot be used."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from dj_assets.columnar import arrays
from dj_assets.io.memory_limit import MEDIA_COPIES
from dj_assets.io.notices import Notice, NoticeKind
from dj_assets.io.records import ParsedRecords, Unreadable
from dj_assets.recipe import SourceConfig
from dj_assets.rows.media import NOT_DECODED_BY_ENERGON, part_sizes
from dj_assets.stages.ingest.batching import Batch
from dj_assets.stages.ingest.media_files import BadMedia
from dj_assets.stages.ingest.media_loading import NotMedia, RowMedia, load_media
from dj_assets.stages.ingest.media_references import notice_other_paths, rows_with_references
from dj_assets.stages.ingest.referenced_files import ReferencedFiles, TooLargeToReadAhead
from dj_resources.compute import Compute, read_ahead

MAX_PARALLEL_MEDIA_READS = 8
ROWS_PER_DISK_READ = 32


def with_media(
    batch: Batch, source: SourceConfig, referenced_files: ReferencedFiles, compute: Compute
) -> Iterator[ParsedRecords]:
    """Yield the rows in slices that fit in memory, since a short line can name a large file.

    Rejected records and notices are added to the batch's own.
    """
    for rows in _slices(batch, source, referenced_files, compute):
        notice_other_paths(rows, source)
        _notice_undecoded_parts(rows)
        yield rows


def _slices(
    batch: Batch, source: SourceConfig, referenced_files: ReferencedFiles, compute: Compute
) -> Iterator[ParsedRecords]:
    records = batch.records
    candidates = rows_with_references(records, source)
    if not candidates:
        yield records
        return
    media_by_row: dict[int, RowMedia] = {}
    size = 0
    for row, loaded in enumerate(_load_each(batch, candidates, source, referenced_files, compute)):
        line = int(records.record_lines[row])
        if isinstance(loaded, BadMedia):
            is_error = not isinstance(loaded, NotMedia)
            records.unreadable.append(Unreadable(line, str(loaded), records.excerpt_at(line), is_error))
            continue
        records.notices += [Notice(line, *unattached) for unattached in loaded.unattached]
        media_by_row[row] = loaded
        size += len(loaded.media)
        if size >= compute.batch_bytes:
            yield _slice_with_media(records, media_by_row)
            compute.stop_if_cancelled()
            media_by_row = {}
            size = 0
    if media_by_row:
        yield _slice_with_media(records, media_by_row)


def _load_each(
    batch: Batch, candidates: set[int], source: SourceConfig, referenced_files: ReferencedFiles, compute: Compute
) -> Iterator[RowMedia | BadMedia]:
    """Yield the media of each row of the batch, or the reason why they cannot be read."""
    records = batch.records
    segments = batch.segments_of(records.record_lines).tolist()
    files = [batch.segment_stats[segment].span.file for segment in segments]
    other_fields = records.columns["_fields"].to_pylist()
    chats = records.columns["_chat"].to_pylist()
    embedded_media = records.columns["_media"].to_pylist()

    def load(row: int, reader: ReferencedFiles) -> RowMedia | BadMedia:
        if row not in candidates or embedded_media[row]:
            return RowMedia(embedded_media[row], other_fields[row], chats[row])
        try:
            return load_media(other_fields[row], chats[row], files[row], source, reader)
        except BadMedia as error:
            return error

    folder, _ = referenced_files.home(files[0])
    parallel_reads = min(MAX_PARALLEL_MEDIA_READS, folder.parallel_requests)
    rows_per_read = 1
    if parallel_reads == 1 and compute.workers > 1:  # On a disk, the next files are read while these are stored.
        parallel_reads, rows_per_read = 2, ROWS_PER_DISK_READ
    max_bytes = compute.memory // (compute.workers * parallel_reads * rows_per_read * MEDIA_COPIES)
    small_files = referenced_files.for_reading_ahead(max_bytes)

    def load_if_small(row: int) -> RowMedia | BadMedia | None:
        try:
            return load(row, small_files)
        except TooLargeToReadAhead:
            return None

    def load_from(start: int) -> list[RowMedia | BadMedia | None]:
        return [load_if_small(row) for row in range(start, min(start + rows_per_read, records.count))]

    groups = read_ahead(load_from, range(0, records.count, rows_per_read), parallel_reads)
    for row, loaded in enumerate(chain.from_iterable(groups)):
        yield load(row, referenced_files) if loaded is None else loaded


def _slice_with_media(records: ParsedRecords, media_by_row: dict[int, RowMedia]) -> ParsedRecords:
    """Return a copy of the records that has only these rows, with their media. It shares their list of notices."""
    selected = replace(records)
    selected.keep(np.isin(np.arange(records.count), list(media_by_row)))
    loaded = media_by_row.values()
    selected.columns["_media"] = arrays.from_bytes([row.media for row in loaded])
    selected.columns["_fields"] = arrays.to_array(pl.Series([row.fields for row in loaded]))
    selected.columns["_chat"] = arrays.to_array(pl.Series([row.chat for row in loaded]))
    return selected


def _notice_undecoded_parts(records: ParsedRecords) -> None:
    if "_media" not in records.columns:
        return
    media = records.columns["_media"]
    for row in np.flatnonzero(arrays.lengths(media)).tolist():
        extensions = {name.rpartition(".")[2] for name in part_sizes(memoryview(media[row].as_buffer()))}
        for extension in extensions & NOT_DECODED_BY_ENERGON:
            records.notices.append(Notice(int(records.record_lines[row]), NoticeKind.MEDIA_NOT_DECODED, extension))
