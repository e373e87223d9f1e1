"""What a materialization shows in the UI. Users' text goes only into text and table values, never into Markdown."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import dagster as dg

from dj_assets.graph import samples
from dj_assets.graph.layout import Layout
from dj_assets.plan.pieces import Piece
from dj_assets.plan.plan import Plan, Unit
from dj_assets.plan.progress import Outcome
from dj_assets.plan.reasons import why_computed
from dj_assets.plan.step import PieceStep, Step
from dj_assets.stages.export.pointer import pointer_path
from dj_assets.stages.export.publish import Publish
from dj_assets.stages.filter.step import Filtering
from dj_assets.stages.ingest.step import Ingest
from dj_assets.store.records import Result

FILES_SHOWN = 20
REUSED = "it was fresh, so nothing was computed"
WHY_FIRST = ("_reason", "_signal", "_duplicate_of", "text", "_raw", "_reply")


def merge_metadata(plan: Plan, step: Step, outcome: Outcome, why: str, seconds: float) -> dict[str, Any]:
    metadata = {
        "why": _text(why if outcome.computed else REUSED),
        **vars(outcome.tally()),
        "seconds": round(seconds, 2),
    }
    if isinstance(step, Publish):
        facts = outcome.results[None].facts
        return {
            "path": dg.MetadataValue.path(plan.output.locate(facts["version"])),
            "metadataset": dg.MetadataValue.path(plan.output.locate(pointer_path(step.name))),
            "splits": dg.MetadataValue.json(facts["splits"]),
            "dagster/row_count": outcome.tally().rows,
        } | metadata
    return metadata


def partition_metadata(
    layout: Layout, plan: Plan, step: PieceStep, outcome: Outcome, keys: Sequence[str], seconds: float
) -> dict[str, dict[str, Any]]:
    parts: dict[str, dict[Unit, Result]] = defaultdict(dict)
    for piece, result in outcome.results.items():
        assert piece is not None
        parts[layout.key_of(step, piece)][piece] = result
    has_rows = step in layout.pipelines[step.name].row_steps
    # Pieces of all partitions share the workers, so the rate is that of the step in this run.
    rate = _rate(plan, step, [piece for piece in outcome.computed if piece], seconds) if has_rows else {}
    found: dict[str, dict[str, Any]] = {}
    schema = {}
    for key in keys:
        part = Outcome(parts[key], outcome.computed & parts[key].keys())
        pieces, tally = [piece for piece in part.results if piece], part.tally()
        computed = [piece for piece in pieces if piece in part.computed]
        why = why_computed(plan, step, computed) if computed else REUSED if pieces else "no file falls in it"
        found[key] = {"files": _files(pieces), "why": _text(why)}
        found[key] |= {"rows_in": _rows_in(plan, step, pieces)} if has_rows else {}
        found[key] |= {"rows": tally.rows, "rejected": tally.rejected} | vars(tally) | (rate if computed else {})
        found[key] |= _rejects(plan, step, list(part.results.values()))
        if has_rows and (batch := samples.first_batch(plan.output, (each.table() for each in part.results.values()))):
            found[key]["sample_rows"] = samples.as_table(batch.to_pylist())
            schema = {"dagster/column_schema": samples.column_schema(batch.schema)}
        found[key]["dagster/partition_row_count"] = tally.rows
    # The UI takes an asset's columns from the last partition, which may be empty.
    return {key: metadata | schema for key, metadata in found.items()}


def _rows_in(plan: Plan, step: PieceStep, pieces: Iterable[Piece]) -> int:
    if isinstance(step, Ingest):
        return sum(plan.need(step, piece).rows + plan.need(step, piece).rejected for piece in pieces)
    return sum(plan.need(*step.above(piece)).rows for piece in pieces)


def _rate(plan: Plan, step: PieceStep, computed: Sequence[Piece], seconds: float) -> dict[str, float]:
    rate = {"rows_per_second": round(_rows_in(plan, step, computed) / seconds, 1)}
    size = sum(span.end - span.start for piece in computed for span in piece.spans)
    return rate | ({"mb_per_second": round(size / 1e6 / seconds, 2)} if isinstance(step, Ingest) else {})


def _rejects(plan: Plan, step: PieceStep, results: Sequence[Result]) -> dict[str, Any]:
    found = {}
    if isinstance(step, Filtering) and results:
        counts = sum((Counter(result.facts) for result in results), Counter[str]())
        left, records = sum(result.rows + result.rejected for result in results), []
        for index, rule in enumerate(step.dataset.filter):
            dropped = counts[f"dropped/{index}"]
            share = f"{dropped / (left or 1):.1%}"
            records.append(dg.TableRecord({"rule": rule.name, "rows_in": left, "dropped": dropped, "share": share}))
            left -= dropped
        columns = [
            dg.TableColumn(name, "int" if isinstance(cell, int) else "string") for name, cell in records[0].data.items()
        ]
        found["drops_by_rule"] = dg.MetadataValue.table(records, dg.TableSchema(columns))
    if examples := samples.rejects_by_reason(plan.output, (result.table("rejects") for result in results)):
        found["rejected_examples"] = samples.as_table(examples, WHY_FIRST)
    return found


def _files(pieces: Iterable[Piece]) -> dg.MetadataValue[str]:
    labels = list(dict.fromkeys(span.file.label for piece in pieces for span in piece.spans))
    more = f" and {len(labels) - FILES_SHOWN:,} more" if len(labels) > FILES_SHOWN else ""
    return _text(", ".join(labels[:FILES_SHOWN]) + more)


def _text(text: str) -> dg.MetadataValue[str]:
    return dg.MetadataValue.text(samples.plain(text))
