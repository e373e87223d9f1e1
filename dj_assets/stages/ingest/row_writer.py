"""Writes the batches of a piece, a part that the source is cut into, in order, to three tables.

`rows` has the kept records, with their keys and media. `origins` has the line of each of those rows. `rejects` has the
records that are set aside, each with its line, the reason, and an excerpt in `_raw`.

A *span* is a file or one byte range of a file, and a batch consists of *segments*, each of which is consecutive lines
of one span. A *batch line* is an index among the lines of all the segments of a batch.
"""

from collections import Counter, defaultdict
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.io.nested_fields import rows_that_may_have, select_fields
from dj_assets.io.records import ParsedRecords, Unreadable
from dj_assets.recipe import SourceConfig
from dj_assets.rows.layout import describe_layout, mixed_rows_error
from dj_assets.stages.ingest.batching import Batch
from dj_assets.stages.ingest.media_batches import with_media
from dj_assets.stages.ingest.notice_warnings import NoticeTotals
from dj_assets.stages.ingest.referenced_files import ReferencedFiles

REJECTS_SCHEMA = {"_line": pl.Int64, "_reason": pl.String, "_raw": pl.String, "_file": pl.UInt64}
ROW_NUMBER_DIGITS = 7
"""In the key of a row without an id, the row's number is padded with zeros to this many digits."""
LOW_DIGITS = 4
"""That number is written in two parts, of which the second has this many digits."""
NOT_IN_BATCH = -1


class _Reject(NamedTuple):
    record: Unreadable
    """The record, with its line within the span."""
    batch_line: int
    """It is `NOT_IN_BATCH` if the file's reader rejected the record, before the batch was made."""


class RowWriter:
    def __init__(self, task: TaskContext, source: SourceConfig, referenced_files: ReferencedFiles) -> None:
        self._task = task
        self._source = source
        self._referenced_files = referenced_files
        self._file_by_shape: dict[tuple[str, ...], str] = {}
        self.reject_reasons: Counter[str] = Counter()
        self.notices = NoticeTotals()
        self.seen_fields: set[str] = set()
        """The fields that the recipe names and some record has."""

    def write(self, batch: Batch, max_rows: int | None = None) -> None:
        """Write the next batch, and update the stats of its spans. With `max_rows`, the batch has to be of one span."""
        records = batch.records
        if max_rows is not None and records.count >= max_rows:
            records.keep(np.arange(records.count) < max_rows)
            last_line = records.record_lines[-1]
            records.unreadable = [record for record in records.unreadable if record.line < last_line]
            records.notices = [notice for notice in records.notices if notice.line <= last_line]
            _forget_later_segment_rejects(batch, last_line)
        self._note_seen_fields(batch)

        first_lines = []  # The line within its span at which each segment starts.
        for stats, line_count in zip(batch.segment_stats, batch.segment_line_counts, strict=True):
            first_lines.append(stats.line_count + 1)
            stats.line_count += line_count
            stats.filled_fields |= batch.filled_fields
            stats.example_fields = stats.example_fields or batch.example_fields
        for rows in with_media(batch, self._source, self._referenced_files, self._task.compute):
            if rows.count:
                self._write_rows(batch, rows, np.array(first_lines))
        if records.unreadable or any(batch.segment_unreadable):
            self._write_rejects(batch, first_lines)
        self._count_notices(batch, first_lines)

    def _count_notices(self, batch: Batch, first_lines: list[int]) -> None:
        located = [(segment, notice) for segment, notices in enumerate(batch.segment_notices) for notice in notices]
        batch_lines = np.array([notice.line for notice in batch.records.notices], np.int64)
        segments = batch.segments_of(batch_lines).tolist()
        segment_lines = batch.segment_line_of[batch_lines].tolist()
        for notice, segment, line in zip(batch.records.notices, segments, segment_lines, strict=True):
            located.append((segment, notice._replace(line=line)))
        for segment, notice in sorted(located):
            self.notices.add(
                batch.segment_stats[segment].span, notice._replace(line=first_lines[segment] + notice.line)
            )

    def _note_seen_fields(self, batch: Batch) -> None:
        self.seen_fields |= batch.filled_fields
        other_fields = batch.records.columns.get("_fields")
        if not other_fields:
            return
        named = {*(self._source.keep_fields or ()), *(self._source.media or ())}
        for name in named - self.seen_fields:
            if rows_that_may_have(other_fields, [name]):
                self.seen_fields.add(name)

    def _write_rows(self, batch: Batch, records: ParsedRecords, first_lines: arrays.NumpyArray) -> None:
        """Write some or all of a batch's records to `rows` and `origins`."""
        segments = batch.segments_of(records.record_lines)
        row_numbers = _count_kept_rows(batch, segments)
        columns = dict(records.columns)
        keys = columns.pop("_key") if "_key" in columns else _positional_keys(batch, segments, row_numbers)
        if self._source.keep_fields is not None and "_fields" in columns:
            columns["_fields"] = arrays.to_array(select_fields(pl.Series(columns["_fields"]), self._source.keep_fields))
        file_ids = np.array([stats.span.file.id for stats in batch.segment_stats], np.uint64)
        rows = pa.record_batch({"_key": keys, "_file": arrays.from_numpy(file_ids[segments]), **columns})
        self._check_same_shape(rows.schema, batch.segment_stats[segments[0]].span.file.label)

        # With ids, `origins` has the keys too, so that the check for repeated ids need not read the rows.
        origins = rows.select(["_key", "_file"] if self._source.id else [])
        lines = batch.segment_line_of[records.record_lines] + first_lines[segments]
        self._task.write(arrays.with_columns(origins, _line=arrays.from_numpy(lines)), "origins")
        self._task.make_room_for_rows(rows)
        self._task.write(rows)

    def _check_same_shape(self, schema: pa.Schema, label: str) -> None:
        """Raise if two files of the piece give different kinds of row, such as texts and arrays."""
        self._file_by_shape.setdefault(describe_layout(schema), label)
        if len(self._file_by_shape) > 1:
            raise mixed_rows_error({file: shape for shape, file in self._file_by_shape.items()})

    def _write_rejects(self, batch: Batch, first_lines: list[int]) -> None:
        table = []
        for segment, rejects in sorted(_rejects_by_segment(batch, first_lines).items()):
            rejects.sort(key=lambda reject: (reject.record.line, reject.batch_line))
            unreadable = [reject.record for reject in rejects]
            stats = batch.segment_stats[segment]
            stats.record_errors(unreadable, partial(batch.records.field_names_at, rejects[0].batch_line))
            for record in unreadable:
                reason = _escape_surrogates(record.reason)
                table.append((record.line, reason, _escape_surrogates(record.excerpt), stats.span.file.id))
        self.reject_reasons.update(reason for _, reason, _, _ in table)
        self._task.write(arrays.to_batch(pl.DataFrame(table, REJECTS_SCHEMA, orient="row")), "rejects")


def _forget_later_segment_rejects(batch: Batch, last_line: int) -> None:
    """Leave out the records that the readers rejected after this batch line."""
    last_place = (int(batch.segments_of(np.array([last_line]))[0]), int(batch.segment_line_of[last_line]))
    batch.segment_unreadable = [
        [record for record in records if (segment, record.line) < last_place]
        for segment, records in enumerate(batch.segment_unreadable)
    ]


def _count_kept_rows(batch: Batch, segments: arrays.NumpyArray) -> arrays.NumpyArray:
    """Add rows to the stats of their spans, given the segment of each. Return each row's index within its span."""
    counts = np.bincount(segments, minlength=len(batch.segment_stats))
    first_numbers = []
    for stats, count in zip(batch.segment_stats, counts.tolist(), strict=True):
        first_numbers.append(stats.kept_count)
        stats.kept_count += count
    first_rows = arrays.offsets_from_lengths(counts)[:-1]
    row_numbers: arrays.NumpyArray = np.arange(len(segments)) + (first_numbers - first_rows)[segments]
    return row_numbers


def _positional_keys(batch: Batch, segments: arrays.NumpyArray, row_numbers: arrays.NumpyArray) -> pa.Array:
    """Return the keys of rows without ids: `<file id>-<range number>-<row number>`."""
    texts = [f"{stats.span.file.id:016x}-{stats.span.number}-" for stats in batch.segment_stats]
    if len(texts) == 1 and row_numbers[-1] < 10**ROW_NUMBER_DIGITS:
        return _keys_of_one_length(texts[0].encode(), row_numbers)
    prefixes = pl.Series(texts)
    if len(prefixes) > 1:  # A single one is broadcast.
        prefixes = prefixes.gather(segments)
    return arrays.to_array(prefixes + pl.Series(row_numbers).cast(pl.String).str.zfill(ROW_NUMBER_DIGITS))


def _keys_of_one_length(prefix: bytes, row_numbers: arrays.NumpyArray) -> pa.Array:
    """Return the prefix with each row number. Copying the digits from tables is many times faster than formatting."""
    high_digits = _padded_numbers(ROW_NUMBER_DIGITS - LOW_DIGITS)
    low_digits = _padded_numbers(LOW_DIGITS)
    high, low = np.divmod(row_numbers, len(low_digits))
    keys = np.empty(len(high), [("prefix", f"S{len(prefix)}"), ("high", high_digits.dtype), ("low", low_digits.dtype)])
    keys["prefix"] = prefix
    keys["high"] = high_digits[high]
    keys["low"] = low_digits[low]
    return arrays.strings_from_buffer(np.arange(len(keys) + 1) * keys.itemsize, keys.view(np.uint8))


@cache
def _padded_numbers(digits: int) -> arrays.NumpyArray:
    """Return the text of each number that has up to this many digits, padded with zeros."""
    return np.array([b"%0*d" % (digits, number) for number in range(10**digits)])


def _rejects_by_segment(batch: Batch, first_lines: list[int]) -> dict[int, list[_Reject]]:
    """Collect what the readers rejected and what was rejected after them."""
    rejects = defaultdict(list)
    for segment, unreadable in enumerate(batch.segment_unreadable):
        for record in unreadable:
            rejects[segment].append(_Reject(record._replace(line=first_lines[segment] + record.line), NOT_IN_BATCH))

    batch_lines = np.array([record.line for record in batch.records.unreadable], np.int64)
    segments = batch.segments_of(batch_lines).tolist()
    segment_lines = batch.segment_line_of[batch_lines].tolist()
    for record, segment, line in zip(batch.records.unreadable, segments, segment_lines, strict=True):
        rejects[segment].append(_Reject(record._replace(line=first_lines[segment] + line), record.line))
    return rejects


def _escape_surrogates(text: str) -> str:
    """Make a text valid UTF-8, so that Arrow can store it."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
