"""The metadata of a step's materializations.

Each partition's materialization has the figures of that partition. An asset's Overview in the UI shows only its latest
materialization, so that one also carries the *totals* of the whole dataset.

A `PieceStep` has one result for each of the pieces, the parts that a source is cut into, and a partition is a group of
pieces. "computed" and "reused" count results. "rejected" counts the rows that the commands call set aside.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg

from dj_assets.engine.partition_step import PartitionStep
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import StepOutcome
from dj_assets.engine.reasons import first_few, why_computed
from dj_assets.engine.replies import Usage
from dj_assets.engine.step import PieceStep, Step
from dj_assets.graph.metadata.escaping import escape_unstorable
from dj_assets.graph.metadata.row_samples import column_schema, first_rows, rejected_examples
from dj_assets.graph.metadata.tables import metadata_table
from dj_assets.graph.structure.recipe_graph import RecipeGraph
from dj_assets.publish.facts import PublishFacts
from dj_assets.publish.step import FinalStep, PublishStep
from dj_assets.store.pointer import pointer_path
from dj_assets.store.records import Result

FILES_SHOWN = 20
BYTES_PER_MB = 1e6
NOTHING_COMPUTED = "it was fresh, so nothing was computed"

# The UI gives these three labels a place of their own.
ROW_COUNT = "dagster/row_count"
PARTITION_ROW_COUNT = "dagster/partition_row_count"
COLUMN_SCHEMA = "dagster/column_schema"

Metadata = dict[str, Any]


def dataset_step_metadata(plan: Plan, step: Step, outcome: StepOutcome, reason: str, seconds: float) -> Metadata:
    """Return the metadata of a step without partitions. `reason` says why it was computed, if it was."""
    metadata: Metadata = {}
    if isinstance(step, PublishStep):
        facts = outcome.dataset_result.facts_as(PublishFacts)
        metadata["path"] = dg.MetadataValue.path(plan.store.output.locate(facts["version"]))
        metadata["metadataset"] = dg.MetadataValue.path(plan.store.output.locate(pointer_path(step.name)))
        metadata["splits"] = dg.MetadataValue.json(facts["splits"])
        if "groups" in facts:
            metadata["groups"] = len(facts["groups"])
    metadata["why"] = escape_unstorable(reason if outcome.computed else NOTHING_COMPUTED)
    metadata |= vars(outcome.counts())
    metadata["seconds"] = round(float(seconds), 2)
    return metadata


def partition_metadata(plan: Plan, step: PieceStep, outcome: StepOutcome) -> Metadata:
    """Return the metadata of one partition, whose pieces are those of `outcome`."""
    results = {piece: result for piece, result in outcome.results.items() if piece}
    if not results:
        return {"why": "no file falls in it", PARTITION_ROW_COUNT: 0}
    computed = [piece for piece in results if piece in outcome.computed]
    file_labels = [span.file.label for piece in results for span in piece.spans]
    reason = why_computed(plan, step, computed) if computed else NOTHING_COMPUTED
    metadata: Metadata = {"files": escape_unstorable(first_few(file_labels, FILES_SHOWN))} if file_labels else {}
    metadata |= {
        "why": escape_unstorable(reason),
        **_row_flow(plan, step, results),
        "computed": len(computed),
        "reused": len(results) - len(computed),
        PARTITION_ROW_COUNT: outcome.counts().rows,
    }
    if step.passes_rows and (sample := first_rows(plan, step, results)):
        metadata["sample_rows"] = sample
    return metadata


def speed_metadata(plan: Plan, step: PieceStep, outcome: StepOutcome, seconds: float) -> Metadata:
    """Return the speed of the whole step in this run. A partition has none of its own, as all share the workers."""

    def measure() -> Metadata:
        computed = [piece for piece in outcome.computed if piece]
        speeds = {"rows_per_second": round(_count_rows_in(plan, step, computed) / seconds, 1)}
        if step.reads_files:
            bytes_read = sum(span.end - span.start for piece in computed for span in piece.spans)
            speeds["mb_per_second"] = round(bytes_read / BYTES_PER_MB / seconds, 2)
        return speeds

    return plan.memo.get(("speed", step, seconds), measure)


def usage_metadata(usage: Usage | None) -> Metadata:
    """Return the requests and tokens that a step spent on language models in this run."""
    if usage is None or not usage.requests:
        return {}
    return {f"run_{name}": count for name, count in usage._asdict().items()}


def totals_metadata(graph: RecipeGraph, plan: Plan, step: Step) -> Metadata:
    """Return the totals of the whole dataset, for a step that is fresh in all its partitions."""
    if isinstance(step, PieceStep):
        return _piece_step_totals(plan, step)
    totals = _upstream_totals(graph, plan, step)
    if isinstance(step, FinalStep):
        totals[ROW_COUNT] = plan.require_result(step).rows
    return totals


def is_total(label: str) -> bool:
    return label.startswith("total_") or label in (ROW_COUNT, COLUMN_SCHEMA)


def is_reusable(label: str) -> bool:
    """Return whether an entry is still true when the same results are reported again, later or by another run."""
    is_about_one_run = label.startswith("run_") or label.endswith("_per_second")
    return not is_total(label) and not is_about_one_run


def _piece_step_totals(plan: Plan, step: PieceStep) -> Metadata:
    results = plan.require_all(step)
    totals = {f"total_{label}": value for label, value in _row_flow(plan, step, results).items()}
    totals[ROW_COUNT] = totals["total_rows"]
    if step.passes_rows and (schema := column_schema(plan, step, results)):
        totals[COLUMN_SCHEMA] = schema
    return totals


def _upstream_totals(graph: RecipeGraph, plan: Plan, step: Step) -> Metadata:
    """Return what each earlier step of the same dataset did to the rows."""
    upstream_steps = [upstream for upstream in graph.pipelines[step.name].row_steps if upstream in step.ancestors]
    if not upstream_steps:
        return {}
    counts_by_stage = []
    drops: Metadata = {}
    for upstream in upstream_steps:
        results = plan.require_all(upstream)
        counts_by_stage.append({"stage": upstream.stage, **_row_counts(plan, upstream, results)})
        if table := _drops_by_rule(upstream, results):
            drops["total_drops_by_rule"] = table
    return {"total_rows_by_stage": metadata_table(counts_by_stage), **drops}


def _row_flow(plan: Plan, step: PieceStep, results: Mapping[Piece, Result]) -> Metadata:
    """Return how many rows came in, went on and were rejected, with the rules that dropped them and some examples."""
    counts = _row_counts(plan, step, results)
    if not step.passes_rows:
        return {"rows": counts["rows"], "rejected": counts["rejected"]}
    flow: Metadata = dict(counts)
    if table := _drops_by_rule(step, results):
        flow["drops_by_rule"] = table
    if counts["rejected"]:
        flow["rejected_examples"] = rejected_examples(plan, step, results)
    return flow


def _row_counts(plan: Plan, step: PieceStep, results: Mapping[Piece, Result]) -> dict[str, int]:
    return {
        "rows_in": _count_rows_in(plan, step, results),
        "rows": sum(result.rows for result in results.values()),
        "rejected": sum(result.rejected for result in results.values()),
    }


def _count_rows_in(plan: Plan, step: PieceStep, pieces: Iterable[Piece]) -> int:
    """Return the number of rows that a step read for these pieces."""
    if step.reads_files or isinstance(step, PartitionStep) or step.name in plan.recipe.blends:
        # The step has no single upstream result: it reads files, many pieces, or what the members of a blend have.
        results = [plan.require_result(step, piece) for piece in pieces]
        return sum(result.rows + result.rejected for result in results)
    return sum(plan.require_result(*step.input_of(piece)).rows for piece in pieces)


def _drops_by_rule(step: PieceStep, results: Mapping[Piece, Result]) -> dg.TableMetadataValue | None:
    """Return a table of how many rows each cleaner or filter was given and dropped, or None if the step has none."""
    rows = []
    for rule, rows_in, dropped in step.drops_by_rule(list(results.values())):
        share = dropped / rows_in if rows_in else 0
        rows.append({"rule": rule, "rows_in": rows_in, "dropped": dropped, "share": f"{share:.1%}"})
    return metadata_table(rows) if rows else None
