"""Tells `dj-assets explain` which split, group and shard a row ended up in."""

from dj_assets.columnar.arrays import to_batch
from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.engine.splits import splitter_for
from dj_assets.fields.groups import group_names
from dj_assets.fields.reading import read_field
from dj_assets.tracing.event import KEPT, Event
from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import find_by_key


def explain_sharding(row: TracedRow, group_by: str | None) -> Event:
    """Return the row's split, its group if there are groups, and its shard if a sample has the row's key.

    A sample of several rows has only the key of its first, so for the other rows no shard is found.
    """
    splitter = splitter_for(row.step.recipe, row.piece)
    batch = to_batch(row.input.frame)
    [split_index] = splitter.assign(batch)
    split = splitter.names[split_index]
    event = Event(KEPT, f"in the split {split}", {"split": split})
    group = None
    if group_by:
        group = group_names(read_field(batch, group_by, row.step.input_schema(row.piece))).item()
        event.headline += f' and the group "{group}"'
        event.fields["group"] = group

    output = row.step_context.output
    for shard in row.result.facts_as(ShardFacts)["shards"]:
        if shard.get("group") == group and find_by_key(output, row.result.table(shard["index"]), row.key):
            event.file = output.locate(shard["path"])
            event.fields["shard"] = event.file
    return event
