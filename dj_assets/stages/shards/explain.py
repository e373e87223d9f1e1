"""Tells `dj-assets explain` which split, group and shard a row ended up in."""

from collections.abc import Iterable

from dj_assets.columnar.arrays import to_batch
from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.engine.splits import splitter_for
from dj_assets.fields.groups import group_names
from dj_assets.fields.reading import read_field
from dj_assets.store.records import Result
from dj_assets.tracing.event import KEPT, Event
from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import find_by_key


def explain_sharding(row: TracedRow, group_by: str | None, results: Iterable[Result]) -> Event:
    """Return the row's split, its group if there are groups, and its shard if a sample in `results` has its key.

    A sample of several rows has only the key of its first, so for the other rows no shard is found.
    """
    splitter = splitter_for(row.step.recipe, row.piece)
    batch = to_batch(row.input.frame)
    [split_index] = splitter.assign(batch)
    split = splitter.names[split_index]
    event = Event(KEPT, f"in the split {split}", {"split": split})
    if group_by:
        group = group_names(read_field(batch, group_by, row.step.input_schema(row.piece))).item()
        event.headline += f' and the group "{group}"'
        event.fields["group"] = group

    add_shard(event, row, row.key, results)
    return event


def add_shard(event: Event, row: TracedRow, sample_key: str, results: Iterable[Result]) -> None:
    """Add the shard that has this sample, if there is one in the event's split and group."""
    output = row.step_context.output
    for result in results:
        for shard in result.facts_as(ShardFacts)["shards"]:
            may_have_it = shard["split"] == event.fields["split"] and shard.get("group") == event.fields.get("group")
            if may_have_it and find_by_key(output, result.table(shard["index"]), sample_key):
                event.file = output.locate(shard["path"])
                event.fields["shard"] = event.file
                return
