"""Stores a piece's labelled rows in a table for each stream, so that a host reads no rows but those that it writes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.stages.shards.grouping import by_group
from dj_assets.stages.shards.mixing.facts import StreamSize
from dj_assets.stages.shards.mixing.sizes import Sizer
from dj_assets.stages.shards.ordering import sort_by_group
from dj_assets.stages.shards.spec import ShardsSpec


def write_streams(
    task: TaskContext, spec: ShardsSpec, sizer: Sizer, batches: Iterable[pa.RecordBatch]
) -> dict[str, StreamSize]:
    """Write the tables, and return the size of each stream by its id."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    # There can be too many groups to keep a file open for each.
    parts = _stream_after_stream(task, batches) if spec.config.group_by else _streams_of_each_batch(batches)
    write = task.write_in_turn if spec.config.group_by else task.write
    for stream_id, rows in parts:
        write(rows, stream_id)
        totals[stream_id].update(sizer.add_up(rows))
    return {stream_id: sizer.estimate(total) for stream_id, total in totals.items()}


def _streams_of_each_batch(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[str, pa.RecordBatch]]:
    for batch in batches:
        ids = arrays.to_numpy(batch["_stream"])
        for stream_id in np.unique(ids):
            yield str(stream_id), arrays.filter_rows(batch.drop_columns(["_stream"]), ids == stream_id)


def _stream_after_stream(task: TaskContext, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[str, pa.RecordBatch]]:
    for stream_id, stream_batches in by_group(sort_by_group(task, batches, "_stream"), "_stream"):
        for rows in stream_batches:
            yield str(stream_id), rows
