"""Tells `dj-assets explain` which pack and shard a conversation ended up in, and what a pack holds."""

import json
from collections.abc import Iterable

import polars as pl

from dj_assets.stages.shards.chat_packs.facts import PACKS, tables_of
from dj_assets.stages.shards.chat_packs.packer import KEY_SUFFIX
from dj_assets.stages.shards.explain import add_shard, explain_sharding
from dj_assets.store.records import Result
from dj_assets.tracing.event import Event
from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import find_by_key, find_rows
from dj_resources.storage import Folder


def explain_packing(row: TracedRow, group_by: str | None, merged: Result, results: Iterable[Result]) -> Event:
    """`merged` is the result that has the packs of leftovers, and `results` are those whose shards are searched."""
    event = explain_sharding(row, group_by, results=())
    output = row.step_context.output
    keys = pl.col("_fields").str.json_decode(pl.Struct({"keys": pl.List(pl.String)})).struct.field("keys")
    own = row.step_context.results.require(row.step.upstream, row.piece)
    tables = [*tables_of(own, PACKS), *tables_of(merged, PACKS)]
    pack = next(pack for table in tables for pack in find_rows(output, table, keys.list.contains(row.key)))
    event.headline += f", in the pack {pack.get('_key')}"
    event.fields["pack"] = pack.get("_key")
    add_shard(event, row, pack.get("_key"), results)
    return event


def keys_in_pack(output: Folder, results: Iterable[Result], pack_key: str) -> list[str]:
    """Return the keys of a pack's conversations, or none if these results have no such pack."""
    if not pack_key.endswith(KEY_SUFFIX):
        return []
    for result in results:
        for table in tables_of(result, PACKS):
            if pack := find_by_key(output, table, pack_key):
                keys: list[str] = json.loads(pack.get("_fields"))["keys"]
                return keys
    return []
