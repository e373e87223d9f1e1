"""A dataset's filters, from their stored signals. These are read twice, for a sample and for the counts."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import Array, to_frame
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.filters import BatchFilter
from dj_assets.report.bins import NAME_CHARS
from dj_assets.report.examples import Examples
from dj_assets.report.reading import fresh, lots
from dj_assets.report.signals import Signal, Verdicts
from dj_assets.stages.filter.bound_rule import BoundRule
from dj_assets.stages.filter.rules import decide
from dj_assets.stages.filter.step import FilterStep
from dj_assets.store.records import Table
from dj_assets.store.tables import Cursor, read_table

SAMPLE_ROWS = 20_000
RUN_ROWS, RUN_BYTES = 1 << 16, 16 << 20
Stored = dict[Piece, list[Table]]
"""Each piece's signals, with a table for each filter."""


@dataclass
class Rule:
    name: str
    index: int
    line: int
    """In the recipe."""
    summary: str
    given: dict[str, str]
    """The thresholds that the recipe sets, and the field that is read."""
    signals: list[Signal]

    @property
    def dropped(self) -> int:
        return sum(signal.dropped for signal in self.signals)


@dataclass
class Filters:
    rules: list[Rule]
    rows: int
    lost: int
    """Rows whose signals have been deleted from the store, and which are not drawn."""


def read_filters(plan: Plan, step: FilterStep, examples: Examples) -> Filters:
    passes = [each for each in step.passes(plan.context(step)) if not each.cleans]
    stored, lost = Stored(), 0
    for piece in fresh(plan, step) if passes else ():
        if (source := plan.require_result(step.upstream, piece).table()).rows:
            tables = list(filter(None, (each.load(plan.store.output, source) for each in passes)))
            if len(tables) == len(passes):
                stored[piece] = tables
            else:
                lost += source.rows
    if not (rows := sum(tables[0].rows for tables in stored.values())):
        return Filters([], 0, lost)
    items = [each.items[0] for each in passes]
    rules = [_rule(step, item, sample) for item, sample in zip(items, _samples(plan, stored, rows), strict=True)]
    _count(plan, stored, items, rules, examples.searched(step.upstream))
    for signal in (signal for rule in rules for signal in rule.signals if signal.dropped):
        quoted = set[tuple[str, Piece, int]]()
        for kind, shortlist in signal.shortlists.items():
            table = "rows" if kind == "nearest kept" else "rejects"
            for _, piece, position, value in shortlist.entries:
                if (table, piece, position) not in quoted:
                    quoted.add((table, piece, position))
                    signal.examples.setdefault(kind, []).append(examples.at(step, piece, table, position, value))
    return Filters(rules, rows, lost)


def _rule(step: FilterStep, item: BoundRule, sample: pl.DataFrame) -> Rule:
    assert isinstance(item.rule, BatchFilter)
    document, names = step.recipe_file.document, dict.fromkeys([*item.rule.checks(), *sample.columns])
    line = document.line(document.origin(("datasets", step.name, "filter", item.index, item.rule.name)))
    summary = " ".join((type(item.rule).__doc__ or "").strip().split("\n\n")[0].split())
    shown, dumped = item.rule.model_fields_set & {"field", *item.rule.thresholds()}, item.rule.dump()
    given = {
        field.alias or name: json.dumps(dumped[name], ensure_ascii=False)
        for name, field in type(item.rule).model_fields.items()
        if name in shown
    }
    return Rule(item.rule.name, item.index, line, summary, given, [Signal(item, name, sample) for name in names])


def _runs(plan: Plan, stored: Stored) -> Iterator[tuple[Piece, Array, list[pl.DataFrame]]]:
    """Some rows' lots, and their signals from each filter."""
    done = 0
    for piece, tables in stored.items():
        cursors, rows = [Cursor(read_table(plan.store.output, table)) for table in tables], tables[0].rows
        size = sum(table.stream.size for table in tables if table.stream)
        step = max(1, min(RUN_ROWS, RUN_BYTES * rows // size))
        for start in range(0, rows, step):
            count = min(step, rows - start)
            yield piece, lots(done, count), [to_frame(cursor.take(count)) for cursor in cursors]
            done += count


def _samples(plan: Plan, stored: Stored, rows: int) -> list[pl.DataFrame]:
    parts = []
    for _, drawn, signals in _runs(plan, stored):
        if len(chosen := np.flatnonzero(drawn <= SAMPLE_ROWS / rows)):
            # A slice of a text would hold on to the whole of it, and of its batch.
            short = pl.col(pl.String).str.slice(0, NAME_CHARS) + ""
            parts.append([frame[chosen].with_columns(short) for frame in signals])
        if len(parts) > 64:
            parts = [_joined(parts)]
    return _joined(parts)


def _joined(parts: Sequence[list[pl.DataFrame]]) -> list[pl.DataFrame]:
    return [pl.concat(frames, how="vertical_relaxed", rechunk=True) for frames in zip(*parts, strict=True)]


def _count(plan: Plan, stored: Stored, items: list[BoundRule], rules: list[Rule], searched: set[Piece]) -> None:
    last, kept, rejected = None, 0, 0
    for piece, drawn, signals in _runs(plan, stored):
        if piece is not last:
            last, kept, rejected = piece, 0, 0
        failures, none, found = np.zeros(len(drawn), np.int32), np.zeros(len(drawn), bool), []
        for item, rule, frame in zip(items, rules, signals, strict=True):
            assert isinstance(item.rule, BatchFilter)
            met = decide(item, frame)
            looked = frame.to_series().is_not_null().to_numpy() if item.rule.costly else ~none
            for signal in rule.signals:
                fails = looked & ~met[signal.name] if signal.decides else none
                found.append((signal, frame[signal.name], fails, fails & (failures == 0)))
                failures += fails
        is_kept = failures == 0
        positions = np.where(is_kept, kept + is_kept.cumsum(), rejected + (~is_kept).cumsum()) - 1
        kept, rejected = kept + int(is_kept.sum()), rejected + int((~is_kept).sum())
        verdicts = Verdicts(piece, piece in searched, failures, positions, drawn)
        for signal, values, fails, is_first in found:
            signal.add(values, fails, is_first, verdicts)
