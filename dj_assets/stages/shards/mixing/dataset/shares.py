"""Finds where each shard of the shuffled dataset starts, and shares the shards out between the hosts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.recipe import ShardsConfig
from dj_assets.stages.shards.grouping import by_group
from dj_assets.stages.shards.mixing.dataset.facts import Cut, Share
from dj_assets.stages.shards.mixing.dataset.runs import PLACE_COLUMNS
from dj_assets.stages.shards.mixing.rows import with_same_columns
from dj_assets.stages.shards.mixing.sizes import SizedSamples, Sizer
from dj_assets.stages.shards.ordering import sort_rows, with_positions
from dj_assets.stages.shards.split_writer import count_fitting_samples
from dj_assets.store.records import Table


class _ShardPart(NamedTuple):
    """Consecutive samples of one shard."""

    samples: int
    cut: Cut | None
    """Where the shard starts, if these are its first samples."""
    rows_before: int
    """How many rows of all streams come before them."""


def plan_shares(
    task: TaskContext, config: ShardsConfig, sizer: Sizer, measures: Sequence[Table], hosts: Sequence[str]
) -> dict[str, Share]:
    """Return the share of each host that gets one. They are in the order of the hosts, with about equally many rows."""
    if not hosts:
        return {}
    total_rows = sum(table.rows for table in measures)
    batches = with_same_columns(batch for table in measures for batch in task.read(table))
    share = Share(start=Cut(), end=None, samples=0)
    shares = {hosts[0]: share}
    for stream_id, stream in by_group(with_positions(sort_rows(task, batches, PLACE_COLUMNS)), "_stream"):
        for part in _shard_parts(config, stream_id, sizer.samples(stream)):
            host = hosts[part.rows_before * len(hosts) // total_rows]
            if part.cut and host not in shares:
                share["end"] = part.cut
                share = shares[host] = Share(start=part.cut, end=None, samples=0)
            share["samples"] += part.samples
    return shares


def _shard_parts(config: ShardsConfig, stream_id: int, stream: Iterable[SizedSamples]) -> Iterator[_ShardPart]:
    """Fill one shard after another, just as they will be when they are written."""
    shard_bytes = 0
    shard_samples = 0
    sample_index = 0
    for samples in stream:
        starts = arrays.offsets_from_lengths(samples.sizes)
        orders = arrays.to_numpy(samples.first_rows["_order"])
        positions = arrays.to_numpy(samples.first_rows["_position"])
        first = 0
        while first < len(samples.sizes):
            count = count_fitting_samples(config, starts[first:], shard_bytes, shard_samples)
            cut = Cut(stream_id, int(orders[first]), int(samples.skipped_tokens[first]), sample_index)
            yield _ShardPart(count, None if shard_samples else cut, int(positions[first]))
            shard_bytes += int(starts[first + count] - starts[first])
            shard_samples += count
            sample_index += count
            first += count
            if first < len(samples.sizes):
                shard_bytes = 0
                shard_samples = 0
