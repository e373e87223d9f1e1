"""Takes a piece through all the passes in one reading."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.filters.field import FieldFilter
from dj_assets.stages.filter import rules
from dj_assets.stages.filter.bound_rule import BoundRule
from dj_assets.stages.filter.counts import count_key
from dj_assets.stages.filter.passes import Pass
from dj_assets.store.records import Table
from dj_assets.store.tables import Cursor, SubsetWriter, TableWriter
from dj_assets.text.documents import Documents


@dataclass
class _Sifted:
    rows: pa.RecordBatch
    """As last cleaned, with those that were dropped."""
    alive: arrays.Array
    tables: list[pa.RecordBatch] = field(default_factory=list)
    rejects: list[pl.DataFrame] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


def run_rules(task: TaskContext, passes: Sequence[Pass], source: Table, batches: Iterable[pa.RecordBatch]) -> None:
    if not source.rows:
        return
    tables = [each.load(task.output, source) for each in passes]
    cursors = [table and Cursor(task.read(table)) for table in tables]
    writers = {
        number: task.enter_context(TableWriter(task.output))
        for number, each in enumerate(passes)
        if each.is_partial or not tables[number]
    }
    subset, counts = SubsetWriter(task.output), Counter[str]()
    work = ((batch, [cursor and cursor.take(len(batch)) for cursor in cursors]) for batch in batches)
    for sifted in task.compute.map(lambda item: _sift(passes, *item), work):
        for number, writer in writers.items():
            writer.write(sifted.tables[number])
        subset.write(sifted.rows, sifted.alive)
        if sifted.rejects:
            task.write(arrays.to_batch(pl.concat(sifted.rejects).sort("_row").drop("_row")), "rejects")
        counts += sifted.counts
    whole = source
    for number, (each, table) in enumerate(zip(passes, tables, strict=True)):
        if number in writers:
            each.save(task.output, source, table := writers[number].finish())
        whole = table if each.cleans and table else whole
    task.result.tables["rows"], task.result.facts = subset.finish(whole), counts


def _sift(passes: Sequence[Pass], batch: pa.RecordBatch, stored: Sequence[pa.RecordBatch | None]) -> _Sifted:
    sifted, docs = _Sifted(batch, np.ones(len(batch), bool)), Documents(arrays.to_frame(batch))
    for each, table in zip(passes, stored, strict=True):
        frame = None if table is None else arrays.to_frame(table)
        if each.cleans:
            if frame is None:
                frame = reduce(lambda rows, item: rules.clean(item, rows), each.items, docs.frame)
            sifted.rows = table = arrays.to_batch(frame) if table is None else table
            docs = Documents(frame)
        else:
            signals = rules.measure(each.items[0], docs, sifted.alive, frame)
            _drop(sifted, each.items[0], docs, signals)
            table = arrays.to_batch(signals)
        sifted.tables.append(table)
    return sifted


def _drop(sifted: _Sifted, item: BoundRule, docs: Documents, signals: pl.DataFrame) -> None:
    if isinstance(item.rule, FieldFilter):
        sifted.counts[count_key("with field", item.index)] = signals["value"].count()
    for name, met in rules.decide(item, signals).items():
        if not len(dropped := np.flatnonzero(sifted.alive & ~met)):
            continue
        sifted.alive[dropped] = False
        why = {"_reason": pl.lit(item.rule.name), "_signal": pl.lit(name)}
        rows = docs.frame[dropped].with_columns(
            _row=dropped, **why, _value=rules.as_json_values(signals[name][dropped])
        )
        sifted.rejects.append(rows)
        sifted.counts[count_key("dropped", item.index)] += len(dropped)
        if getattr(item.rule, "split", None) == "spaces":
            sifted.counts[count_key("unspaced", item.index)] += int(Documents(rows).is_unspaced.sum())
