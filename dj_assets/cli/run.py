"""`dj-assets run`"""

import json as jsonlib
import sys
import time
from collections.abc import Mapping
from contextlib import closing, redirect_stdout
from typing import Any

from dj_assets.cli.home import dagster_home, has_dagster_home
from dj_assets.cli.main import describe
from dj_assets.cli.progress import Display
from dj_assets.cli.terminal import print_table, printable, short_path
from dj_assets.cli.trial import as_trial, run_trial
from dj_assets.engine.origins import OriginStep
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress, StepOutcome
from dj_assets.engine.runner import run_step
from dj_assets.engine.step import Step
from dj_assets.pipeline import Pipeline, build_pipelines, load_recipe
from dj_assets.publish.checks import checks_of, evaluate_checks
from dj_assets.publish.facts import PublishFacts
from dj_assets.resources import plan_without_dagster
from dj_assets.store.hashing import hash_json
from dj_assets.store.pointer import pointer_path, published_version
from dj_assets.sync_note import is_synced, remember_sync
from dj_resources.errors import UserError


def run(recipe: str, json: bool, limit: int | None) -> int:
    began = time.monotonic()
    file = load_recipe(recipe) if limit is None else as_trial(load_recipe(recipe), limit)
    print(f"{file.label}: looking for stale work", file=sys.stderr, flush=True)
    for note in file.notes:
        print(f"Warning: {note}", file=sys.stderr, flush=True)
    plan, pipelines = plan_without_dagster(file, read_only=False), build_pipelines(file)
    checks = [check for pipeline in pipelines.values() for check in checks_of(pipeline.publish) if check.is_asked_for]
    for name in file.recipe.datasets:
        plan.sources.files(name)  # A path that matches nothing is reported before any file is read.
    for step in (step for pipeline in pipelines.values() for step in pipeline.steps):
        plan.step_fingerprint(step)  # So is a missing list or model.
    outcomes: dict[str, StepOutcome] = {}
    stale: list[Step] = []
    for pipeline in pipelines.values():
        for step in pipeline.steps:
            if plan.is_fresh(step):
                outcomes[str(step)] = run_step(plan, step, None, Progress())
            else:
                stale.append(step)
    if limit:
        outcomes |= run_trial(plan, stale)
    else:
        outcomes |= _run_in_dagster(plan, pipelines, stale)
    if json:
        print(jsonlib.dumps(_summary(plan, pipelines, outcomes)))
    else:
        _print_summary(plan, pipelines, outcomes)
    sys.stdout.flush()
    for outcome in outcomes.values():
        for warning in outcome.warnings:
            print(f"Warning: {warning}", file=sys.stderr)
    for check, verdict in evaluate_checks(plan, checks, unattended=False):
        if not verdict.passed:
            print(f"Warning: {check.dataset}: the check {check.name} failed: {verdict.finding}", file=sys.stderr)
    print(f"{'Done' if stale else 'Nothing was stale. Done'} in {time.monotonic() - began:.1f} s.", file=sys.stderr)
    return 0


def _run_in_dagster(plan: Plan, pipelines: Mapping[str, Pipeline], stale: list[Step]) -> dict[str, StepOutcome]:
    """Materializes what is stale. The rest may have become fresh with no work, which the UI has to hear of too."""
    if not stale and not has_dagster_home(plan.recipe_file):
        return {}
    home = dagster_home(plan.recipe_file)
    untouched = [name for name in pipelines if all(step.name != name for step in stale)]
    needs_sync = bool(untouched) and not is_synced(home, plan.recipe_file, _state(plan, pipelines))
    if needs_sync:
        from dj_assets.graph.launch import sync_names

        sync_names(plan, untouched, home)
    outcomes = _materialize(plan, stale) if stale else {}
    if stale or needs_sync:
        remember_sync(home, plan.recipe_file, _state(plan, pipelines))
    return outcomes


def _state(plan: Plan, pipelines: Mapping[str, Pipeline]) -> str:
    """Changes with the recipe and with each publication."""
    return hash_json(
        [plan.recipe_file.content.hex(), [published_version(plan.store.output, name) for name in pipelines]]
    )


def _materialize(plan: Plan, steps: list[Step]) -> dict[str, StepOutcome]:
    from dj_assets.graph.launch import materialize

    with closing(Display()) as display, redirect_stdout(sys.stderr):
        failures = materialize(plan, steps, dagster_home(plan.recipe_file), display)
    messages = []
    for error in display.errors:
        if not isinstance(error, UserError | OSError):
            raise error  # A bug, which needs its traceback.
        messages.append(describe(error))
    if messages or failures:
        raise UserError("\n".join(dict.fromkeys(messages or failures)))
    return display.outcomes


def _summary(plan: Plan, pipelines: Mapping[str, Pipeline], outcomes: Mapping[str, StepOutcome]) -> dict[str, Any]:
    summary: dict[str, Any] = {"datasets": {}, "blends": {}}
    for name, pipeline in pipelines.items():
        facts = outcomes[str(pipeline.publish)].results[None].facts_as(PublishFacts)
        summary[pipeline.publish.section][name] = {
            "path": short_path(plan.store.output.locate(facts["version"])),
            "metadataset": short_path(plan.store.output.locate(pointer_path(name))),
            "splits": facts["splits"],
            "stages": {step.stage: _counts(outcomes[str(step)]) for step in pipeline.steps},
        } | ({"files": files} if (files := _exported(plan, pipeline, outcomes)) else {})
    return summary


def _counts(outcome: StepOutcome) -> dict[str, Any]:
    return vars(outcome.counts()) | ({"usage": outcome.usage._asdict()} if outcome.usage else {})


def _exported(plan: Plan, pipeline: Pipeline, outcomes: Mapping[str, StepOutcome]) -> list[str]:
    step = pipeline.last
    return [short_path(file) for file in step.exported_files(plan.context(step), outcomes[str(step)].results[None])]


def _print_summary(plan: Plan, pipelines: Mapping[str, Pipeline], outcomes: Mapping[str, StepOutcome]) -> None:
    rows: list[list[str | int]] = []
    for name, pipeline in pipelines.items():
        for step in pipeline.steps:
            tally = outcomes[str(step)].counts()
            flow: list[str | int] = ["", "", ""]
            if step in pipeline.row_steps:
                rows_in = (
                    tally.rows + tally.rejected
                    if isinstance(step, OriginStep)
                    else outcomes[str(step.upstream)].counts().rows
                )
                flow = [rows_in, tally.rows, tally.rejected]
            rows.append([name if step is pipeline.steps[0] else "", step.stage, *flow, tally.computed, tally.reused])
    print()
    print_table(["name", "stage", "rows in", "rows out", "set aside", "computed", "reused"], rows)
    print()
    if spent := [
        f"{name} spent {each.usage}." for name, each in outcomes.items() if each.usage and each.usage.requests
    ]:
        print(*spent, sep="\n", end="\n\n")
    if plan.recipe_file.trial:
        print("This was a trial, so nothing is published. Its rows:")
        print(*(f"  {pipeline.publish.show_command}" for pipeline in pipelines.values()), sep="\n", end="\n\n")
        return
    published = [
        [
            entry["metadataset"],
            entry["path"],
            ", ".join(f"{split} {n['rows']:,}" for split, n in entry["splits"].items()),
        ]
        for section in _summary(plan, pipelines, outcomes).values()
        for entry in section.values()
    ]
    print_table(["output", "version", "rows"], published)
    print()
    for pipeline in pipelines.values():
        if files := _exported(plan, pipeline, outcomes):
            more = f" and {len(files) - 1:,} more" * (len(files) > 1)
            print(printable(f"The rows of {pipeline.last.name} are in {files[0]}{more}."), end="\n\n")
