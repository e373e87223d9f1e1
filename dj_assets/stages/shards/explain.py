"""Tells `dj-assets explain` which split and which shard a row ended up in."""

from dj_assets.columnar.arrays import to_batch
from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.engine.splits import splitter_for
from dj_assets.tracing.event import KEPT, Event
from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import find_by_key


def explain_sharding(row: TracedRow) -> Event:
    """Return the row's split and, if a sample has the row's key, its shard.

    A sample of several rows has only the key of its first, so for the other rows no shard is found.
    """
    splitter = splitter_for(row.step.recipe, row.piece)
    [split_index] = splitter.assign(to_batch(row.input.frame))
    split = splitter.names[split_index]
    event = Event(KEPT, f"in the split {split}", {"split": split})

    output = row.step_context.output
    for shard in row.result.facts_as(ShardFacts)["shards"]:
        if find_by_key(output, row.result.table(shard["index"]), row.key):
            event.file = output.locate(shard["path"])
            event.fields["shard"] = event.file
    return event
