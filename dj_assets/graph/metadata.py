"""What a materialization shows in the UI. Users' text goes only into text and table values, never into Markdown."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg

from dj_assets.engine.pieces import Piece, Unit
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import StepOutcome
from dj_assets.engine.reasons import first_few, why_computed
from dj_assets.engine.replies import Usage
from dj_assets.engine.step import PieceStep, Step
from dj_assets.graph import samples
from dj_assets.graph.layout import Layout
from dj_assets.publish.facts import PublishFacts
from dj_assets.publish.step import PublishStep
from dj_assets.store.pointer import pointer_path
from dj_assets.store.records import Result

FILES_SHOWN = 20
REUSED = "it was fresh, so nothing was computed"


def of_merge(plan: Plan, step: Step, outcome: StepOutcome, why: str, seconds: float) -> dict[str, Any]:
    entries = {
        "why": samples.plain(why if outcome.computed else REUSED),
        **vars(outcome.counts()),
        "seconds": round(float(seconds), 2),
    }
    if not isinstance(step, PublishStep):
        return entries
    facts = outcome.results[None].facts_as(PublishFacts)
    return {
        "path": dg.MetadataValue.path(plan.store.output.locate(facts["version"])),
        "metadataset": dg.MetadataValue.path(plan.store.output.locate(pointer_path(step.name))),
        "splits": dg.MetadataValue.json(facts["splits"]),
    } | entries


def of_partition(layout: Layout, plan: Plan, step: PieceStep, outcome: StepOutcome) -> dict[str, Any]:
    results = _by_piece(outcome.results)
    if not results:
        return {"why": "no file falls in it", "dagster/partition_row_count": 0}
    computed = [piece for piece in results if piece in outcome.computed]
    labels = (span.file.label for piece in results for span in piece.spans)
    entries: dict[str, Any] = {
        "files": samples.plain(first_few(labels, FILES_SHOWN)),
        "why": samples.plain(why_computed(plan, step, computed) if computed else REUSED),
        **_flow(layout, plan, step, results),
        "computed": len(computed),
        "reused": len(results) - len(computed),
        "dagster/partition_row_count": outcome.counts().rows,
    }
    if step in layout.pipelines[step.name].row_steps and (rows := samples.first_rows(plan, step, results)):
        entries["sample_rows"] = rows
    return entries


def rate(plan: Plan, step: PieceStep, outcome: StepOutcome, seconds: float) -> dict[str, float]:
    """Pieces of all partitions share the workers, so the rate is that of the whole step in this run."""

    def measure() -> dict[str, float]:
        computed = [piece for piece in outcome.computed if piece]
        size = sum(span.end - span.start for piece in computed for span in piece.spans)
        rows = {"rows_per_second": round(_rows_in(plan, step, computed) / seconds, 1)}
        return rows | ({"mb_per_second": round(size / 1e6 / seconds, 2)} if step.reads_files else {})

    return plan.memo.get(("rate", step, seconds), measure)


def of_usage(usage: Usage | None) -> dict[str, int]:
    return {f"run_{name}": count for name, count in usage._asdict().items()} if usage and usage.requests else {}


def totals(layout: Layout, plan: Plan, step: Step) -> dict[str, Any]:
    """Adds up the whole dataset, for a step that is fresh."""
    if not isinstance(step, PieceStep):
        row_count = {"dagster/row_count": plan.require_result(step).rows} if isinstance(step, PublishStep) else {}
        return _dataset_totals(layout, plan, step) | row_count
    results = plan.require_all(step)
    entries = {f"total_{label}": entry for label, entry in _flow(layout, plan, step, results).items()}
    entries["dagster/row_count"] = entries["total_rows"]
    if step in layout.pipelines[step.name].row_steps and (schema := samples.column_schema(plan, results)):
        entries["dagster/column_schema"] = schema
    return entries


def is_total(label: str) -> bool:
    return label.startswith("total_") or label in ("dagster/row_count", "dagster/column_schema")


def is_lasting(label: str) -> bool:
    """Whether an entry still holds when the same results are reported again."""
    return not (is_total(label) or label.startswith("run_") or label.endswith("_per_second"))


def _dataset_totals(layout: Layout, plan: Plan, merge: Step) -> dict[str, Any]:
    """What each stage above a merge or a publish did to the rows."""
    stages, drops = [], {}
    for step in layout.pipelines[merge.name].row_steps:
        if step in merge.ancestors:
            results = plan.require_all(step)
            stages.append({"stage": step.stage, **_counts(plan, step, results)})
            if step.rule_names():
                drops = {"total_drops_by_rule": _drops_by_rule(step, results.values())}
    return {"total_rows_by_stage": samples.table_of(stages)} | drops if stages else {}


def _flow(layout: Layout, plan: Plan, step: PieceStep, results: Mapping[Piece, Result]) -> dict[str, Any]:
    entries: dict[str, Any] = _counts(plan, step, results)
    if step not in layout.pipelines[step.name].row_steps:
        return {"rows": entries["rows"], "rejected": entries["rejected"]}
    if step.rule_names():
        entries["drops_by_rule"] = _drops_by_rule(step, results.values())
    if entries["rejected"]:
        entries["rejected_examples"] = samples.rejects_by_reason(plan, step, results)
    return entries


def _counts(plan: Plan, step: PieceStep, results: Mapping[Piece, Result]) -> dict[str, int]:
    return {
        "rows_in": _rows_in(plan, step, results),
        "rows": sum(result.rows for result in results.values()),
        "rejected": sum(result.rejected for result in results.values()),
    }


def _rows_in(plan: Plan, step: PieceStep, pieces: Iterable[Piece]) -> int:
    if step.reads_files:
        return sum(
            plan.require_result(step, piece).rows + plan.require_result(step, piece).rejected for piece in pieces
        )
    if step.name in plan.recipe.blends:  # It lists what its members have for it.
        return sum(plan.require_result(step, piece).rows for piece in pieces)
    return sum(plan.require_result(*step.input_of(piece)).rows for piece in pieces)


def _drops_by_rule(step: PieceStep, results: Iterable[Result]) -> dg.TableMetadataValue:
    rows = [
        drops._asdict() | {"share": f"{drops.dropped / (drops.rows_in or 1):.1%}"}
        for drops in step.drops_by_rule(list(results))
    ]
    return samples.table_of(rows)


def _by_piece(results: Mapping[Unit, Result]) -> dict[Piece, Result]:
    return {piece: result for piece, result in results.items() if piece}
