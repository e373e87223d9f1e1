"""`dj-assets status` says which steps are stale, and why. It writes nothing.

A step stores one result for each piece of the source, or one for the whole dataset. A result is *fresh* if it is stored
for the current files and settings, and otherwise *stale*. The columns of those names count results.
"""

import json
from typing import Any, NamedTuple

from dj_assets.cli.messages import print_result
from dj_assets.cli.terminal import print_table, printing_results, short_path
from dj_assets.engine.plan import Plan
from dj_assets.engine.reasons import why_stale
from dj_assets.engine.replies import Usage
from dj_assets.engine.status import StepStatus, step_status
from dj_assets.engine.step import PieceStep, Step
from dj_assets.pipeline import Pipeline, build_pipelines, load_recipe
from dj_assets.resources import plan_without_dagster
from dj_assets.store.pointer import published_version


class _StepReport(NamedTuple):
    step: Step
    status: StepStatus
    reason: str | None = None
    """Why it is stale, if it is."""
    estimate: Usage | None = None
    """The most requests and tokens that it would spend on a language model, if it is stale and can estimate them."""


def status(recipe: str, as_json: bool, fail_if_stale: bool) -> int:
    recipe_file = load_recipe(recipe)
    plan = plan_without_dagster(recipe_file, read_only=True)
    sections: dict[str, Any] = {"datasets": {}, "blends": {}}
    all_reports = []
    for name, pipeline in build_pipelines(recipe_file).items():
        reports = [_report_step(plan, step) for step in pipeline.steps]
        sections[pipeline.section][name] = _describe_pipeline(plan, pipeline, reports)
        all_reports += reports

    is_stale = any(report.status.stale for report in all_reports)
    with printing_results():
        if as_json:
            print(json.dumps({"stale": is_stale, **sections}))
        elif is_stale:
            _print_steps(all_reports)
            _print_estimates(plan, all_reports)
        else:
            print_result("Everything is up to date.")
    return 1 if is_stale and fail_if_stale else 0


def _report_step(plan: Plan, step: Step) -> _StepReport:
    counts = step_status(plan, step)
    if not counts.stale:
        return _StepReport(step, counts)
    reason = why_stale(plan, step)
    if isinstance(step, PieceStep) and step.estimates_usage:
        from dj_assets.engine.estimate import estimate_usage

        return _StepReport(step, counts, reason, estimate_usage(plan, step))
    return _StepReport(step, counts, reason)


def _describe_pipeline(plan: Plan, pipeline: Pipeline, reports: list[_StepReport]) -> dict[str, Any]:
    version = published_version(plan.store.output, pipeline.name) if pipeline.publish else None
    return {
        "stale": any(report.status.stale for report in reports),
        "path": short_path(plan.store.output.locate(version)) if version else None,
        "stages": {report.step.stage: _describe_step(report) for report in reports},
    }


def _describe_step(report: _StepReport) -> dict[str, Any]:
    description: dict[str, Any] = {
        "stale": report.status.stale,
        "fresh": report.status.fresh,
        "partitions": report.status.partitions,
        "reason": report.reason,
    }
    if report.estimate is not None:
        description["estimate"] = report.estimate._asdict()
    return description


def _print_steps(reports: list[_StepReport]) -> None:
    rows: list[list[str | int]] = []
    previous_name = None
    for step, counts, reason, _ in reports:
        name_cell = step.name if step.name != previous_name else ""
        previous_name = step.name
        partitions = ",".join(str(partition) for partition in counts.partitions)
        rows.append([name_cell, step.stage, counts.stale, counts.fresh, partitions, reason or ""])
    print_table(["name", "stage", "stale", "fresh", "partitions", "why"], rows, shrink=["partitions"])


def _print_estimates(plan: Plan, reports: list[_StepReport]) -> None:
    lines = []
    for report in reports:
        if report.estimate is None:
            continue
        caveat = ""
        upstream = report.step.upstream
        upstream_reads_files = not upstream.deps  # If that step is stale, the estimate reads the files itself.
        if not upstream_reads_files and step_status(plan, upstream).stale:
            caveat = ", judging by rows that stale stages above it may drop or change"
        lines.append(f"{report.step} would spend about {report.estimate} at most{caveat}.")
    if lines:
        print()
        print_result("\n".join(lines))
