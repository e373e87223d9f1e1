"""What each stage did to a row, as JSON. docs/reference/commands.md lists the fields."""

import json
from typing import Any

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import to_batch, to_frame
from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.engine.plan import Plan
from dj_assets.engine.splits import splitter_for
from dj_assets.engine.step import PieceStep
from dj_assets.inspect.explain.locate import Located, find, row_at
from dj_assets.stages.dedup.step import DedupStep
from dj_assets.stages.filter import rules
from dj_assets.stages.filter.step import FilterStep
from dj_assets.stages.qa.step import QaStep
from dj_assets.stages.shards.step import ShardsStep
from dj_assets.store.records import Table
from dj_assets.store.tables import read_table
from dj_assets.text.documents import Documents

Event = dict[str, Any]
KEPT, SET_ASIDE, ASKED_ABOUT = "kept", "set aside", "asked about"
KEYS_NAMED = 20
DETAILS = ("_reason", "_signal", "_duplicate_of", "_duplicate_in", "_raw", "_reply")


class Tracer:
    """Visit the steps in order, until one does not keep the row."""

    def __init__(self, plan: Plan, found: Located) -> None:
        self._plan, self._piece, self._unreadable = plan, found.piece, found.unreadable
        self._key, *self._later_keys = found.keys or [""]
        self._position, self._row = 0, pl.DataFrame()

    def visit(self, step: PieceStep) -> Event:
        if self._unreadable is not None:
            return _set_aside(self._unreadable)
        if isinstance(step, ShardsStep):
            return self._shards(step)
        if isinstance(step, QaStep) and not self._later_keys:
            return self._pairs(step)
        if isinstance(step, QaStep):
            self._key = self._later_keys.pop(0)
        event: Event = {"rules": self._rules(step)} if isinstance(step, FilterStep) else {}
        before, is_ours = self._row, pl.col("_key") == self._key
        if kept := next(find(self._plan, self._table(step), is_ours), None):
            self._position, self._row = kept
            if isinstance(step, DedupStep):
                event |= self._named(step, "rejects", "duplicates", self._names_survivor(step))
            if "text" in self._row.columns and ("text" not in before or before["text"][0] != self._row["text"][0]):
                event["text"] = self._row["text"][0]
            if "tokens" in self._row.columns:
                event["tokens"] = len(self._row["tokens"][0])
            return {"outcome": KEPT} | event
        _, rejected = next(find(self._plan, self._table(step, "rejects"), is_ours))
        return _set_aside(rejected) | event

    def _table(self, step: PieceStep, name: str = "rows") -> Table:
        return self._plan.require_result(step, self._piece).table(name)

    def _names_survivor(self, step: DedupStep) -> pl.Expr:
        names = pl.col("_duplicate_of") == self._key
        return names & pl.col("_duplicate_in").is_null() if step.config.against else names

    def _named(self, step: PieceStep, table: str, what: str, condition: pl.Expr) -> Event:
        """How many rows of the whole dataset meet it, and the first few keys."""
        count, keys = 0, list[str]()
        for result in self._plan.require_all(step).values():
            for frame in map(to_frame, read_table(self._plan.store.output, result.table(table))):
                count += len(found := frame.filter(condition)["_key"])
                keys += found.head(KEYS_NAMED - len(keys)).to_list()
        return {what: count, "keys": keys}

    def _pairs(self, step: QaStep) -> Event:
        is_child = pl.col("_key").str.contains(rf"^{pl.escape_regex(self._key)}(-q\d+(-\d+)?)?$")
        pairs, unusable = (
            [row["_key"][0] for _, row in find(self._plan, self._table(step, name), is_child)]
            for name in ("rows", "rejects")
        )
        return {"outcome": ASKED_ABOUT, "pairs": pairs, "unusable": unusable}

    def _rules(self, step: FilterStep) -> list[Event]:
        """Signals are read from the store. Cleaners are run again, to tell what each one did."""
        events: list[Event] = []
        source, row = self._table(step.upstream), self._row
        for each in step.passes(self._plan.context(step)):
            for item in each.items:
                if each.cleans:
                    before, row = row["text"][0], rules.clean(item, row)
                    chars = [len(before), len(row["text"][0])]
                    events.append({"rule": item.rule.name, "changed": before != row["text"][0], "chars": chars})
                    continue
                table = each.load(self._plan.store.output, source)
                stored = table and row_at(self._plan, table, self._position)
                signals = rules.measure(item, Documents(row), np.ones(1, bool), stored)
                failed = [name for name, met in rules.decide(item, signals).items() if not met[0]]
                values = signals.fill_nan(None).row(0, named=True)
                events.append({"rule": item.rule.name, "signals": values, "failed": failed})
                if failed:
                    return events
        return events

    def _shards(self, step: ShardsStep) -> Event:
        """A block or a packed sample has only its first row's key, so its other rows are not found."""
        splitter, result = splitter_for(step.recipe, self._piece), self._plan.require_result(step, self._piece)
        event = {"outcome": KEPT, "split": splitter.names[splitter.assign(to_batch(self._row))[0]]}
        for shard in result.facts_as(ShardFacts)["shards"]:
            if any(find(self._plan, result.table(shard["index"]), pl.col("_key") == self._key)):
                event["shard"] = self._plan.store.output.locate(shard["path"])
        return event


def _set_aside(row: pl.DataFrame) -> Event:
    values = row.row(0, named=True)
    event = {"outcome": SET_ASIDE} | {name[1:]: values[name] for name in DETAILS if values.get(name)}
    return event | ({"value": json.loads(values["_value"])} if "_value" in values else {})
