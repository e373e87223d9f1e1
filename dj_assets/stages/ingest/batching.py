"""Parses the readers' work in batches, so that a file of one line costs little more than one line of a large file.

A *span* is a file, or one byte range of a large file. A reader cuts a span into `Work`: parsing that is put off, so
that any thread can do it. A *segment* is what one `Work` gives, which is consecutive lines of one span, and a batch
consists of segments.

Three ways of counting lines meet here. A batch line counts through all the segments of a batch, and a segment line from
the start of its segment, both from zero. `row_writer` turns a segment line into the line within the span.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.io.byte_lines import count_lines
from dj_assets.io.hive_partitions import add_partition_fields
from dj_assets.io.json_scan import parse_block
from dj_assets.io.nested_fields import fill_nested_columns
from dj_assets.io.notices import Notice
from dj_assets.io.options import ReadOptions
from dj_assets.io.records import Block, ParsedRecords, Unreadable, Work
from dj_assets.recipe import SourceConfig
from dj_assets.stages.ingest.read_stats import ReadStats
from dj_assets.stages.ingest.rows import MEDIA, convert_to_rows

MAX_SEGMENTS_PER_GROUP = 2048

SpanWork = tuple[ReadStats, Work]
"""A reader's work, with the stats of the span that it comes from."""


@dataclass
class Batch:
    records: ParsedRecords
    """The records of all the segments, with batch lines."""
    segment_line_of: arrays.NumpyArray
    """The segment line of each batch line."""
    segment_stats: Sequence[ReadStats]
    """The stats of each segment's span."""
    segment_starts: arrays.NumpyArray
    """The batch line at which each segment starts."""
    segment_line_counts: Sequence[int]
    """How many lines of its file each segment covers."""
    segment_unreadable: Sequence[Sequence[Unreadable]] = ()
    """The records that each segment's reader had rejected already, with segment lines."""
    segment_notices: Sequence[Sequence[Notice]] = ()
    """The notices of each segment's reader, with segment lines."""
    filled_fields: set[str] = field(default_factory=set)
    """The fields that the recipe names and that have a value in some record."""
    example_fields: list[str] = field(default_factory=list)
    """If the source is a table, the names of all the fields of the first record."""

    def segments_of(self, batch_lines: arrays.NumpyArray) -> arrays.NumpyArray:
        """Return the index of the segment that each batch line is in."""
        return np.searchsorted(self.segment_starts, batch_lines, "right") - 1


def group_work(
    works: Iterable[SpanWork], batch_bytes: int, max_documents: int | None = None
) -> Iterator[list[SpanWork]]:
    """Yield consecutive work in groups that are large enough to be worth a thread.

    With `max_documents`, a group also ends once it has that many documents whose text has to be extracted.
    """
    group = []
    group_size = 0
    document_count = 0
    for stats, work in works:
        group.append((stats, work))
        group_size += work.size
        if work.extraction is not None:
            document_count += 1
        # A reader's full block is a little under `batch_bytes`, and should make a group by itself.
        if group_size >= batch_bytes // 2 or len(group) == MAX_SEGMENTS_PER_GROUP or document_count == max_documents:
            yield group
            group = []
            group_size = 0
            document_count = 0
    if group:
        yield group


def parse_group(group: Sequence[SpanWork], source: SourceConfig, options: ReadOptions) -> list[Batch]:
    """Run a group's work, and return its records as batches of rows. Any thread may call this."""
    # The files of a table or of arrays stay in separate batches, because each is checked for the columns that it has.
    batches = list(_parse_segments(group, options, joins_files=source.kind == "text"))
    for batch in batches:
        records = batch.records
        add_partition_fields(records, batch.segment_stats[0].partition_fields, options)
        fill_nested_columns(records, options)
        for name, column in records.columns.items():
            if name in source.named and column.null_count < records.count:
                batch.filled_fields.add(name)
        if source.columns and records.count:
            batch.example_fields = records.field_names_at(records.record_lines[0])
        convert_to_rows(records, source)
    return batches


def _parse_segments(group: Sequence[SpanWork], options: ReadOptions, joins_files: bool) -> Iterator[Batch]:
    """Yield a batch for each run of blocks of JSON Lines, and for each segment that is in columns already."""
    blocks: list[Block] = []
    block_stats: list[ReadStats] = []
    for stats, work in group:
        segment = work.parse()
        if blocks:
            may_join = joins_files and stats.partition_fields == block_stats[-1].partition_fields
            continues_run = isinstance(segment, Block) and (may_join or stats is block_stats[-1])
            if not continues_run:
                yield _scan_blocks(blocks, block_stats, options)
                blocks = []
                block_stats = []
        if isinstance(segment, Block):
            blocks.append(segment)
            block_stats.append(stats)
        else:
            yield _batch_of_one_segment(segment, stats)
    if blocks:
        yield _scan_blocks(blocks, block_stats, options)


def _batch_of_one_segment(records: ParsedRecords, stats: ReadStats) -> Batch:
    return Batch(
        records,
        segment_line_of=np.arange(records.line_count),
        segment_stats=[stats],
        segment_starts=np.zeros(1, np.int64),
        segment_line_counts=[records.line_count],
    )


def _scan_blocks(blocks: Sequence[Block], block_stats: Sequence[ReadStats], options: ReadOptions) -> Batch:
    """Join blocks of JSON Lines, and parse them in one call of the JSON scanner."""
    records = parse_block(b"".join(block.data for block in blocks), options)
    json_line_counts = [count_lines(block.data) for block in blocks] if len(blocks) > 1 else [records.line_count]
    starts = arrays.offsets_from_lengths(np.array(json_line_counts))[:-1]

    segment_line_of = np.arange(records.line_count) - starts.repeat(json_line_counts)
    file_line_counts = []
    for block, start, count in zip(blocks, starts.tolist(), json_line_counts, strict=True):
        if block.record_lines is not None:
            segment_line_of[start : start + count] = block.record_lines
        file_line_counts.append(count if block.line_count is None else block.line_count)

    if any(block.media for block in blocks):
        media_by_line = []
        for block, count in zip(blocks, json_line_counts, strict=True):
            media_by_line += block.media or [b""] * count
        records.columns[MEDIA] = arrays.from_bytes([media_by_line[line] for line in records.record_lines.tolist()])
    for name in options.arrays:
        if columns := [block.array_columns[name] for block in blocks if block.array_columns]:
            records.columns[name] = pa.concat_arrays(columns).take(records.record_lines)
    unreadable = [block.unreadable for block in blocks]
    notices = [block.notices for block in blocks]
    records.has_types = blocks[0].has_types  # Only a table's rows depend on this, and its files are never joined.
    return Batch(records, segment_line_of, block_stats, starts, file_line_counts, unreadable, notices)
