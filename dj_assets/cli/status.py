"""`dj-assets status`"""

import json as jsonlib
from typing import Any

from dj_assets.cli.terminal import print_table, short_path
from dj_assets.engine.plan import Plan
from dj_assets.engine.reasons import why_stale
from dj_assets.engine.status import step_status
from dj_assets.engine.step import PieceStep
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_assets.resources import plan_without_dagster
from dj_assets.store.pointer import published_version


def status(recipe: str, json: bool, check: bool) -> int:
    file = load_recipe(recipe)
    plan = plan_without_dagster(file, read_only=True)
    report: dict[str, Any] = {"stale": False, "datasets": {}, "blends": {}}
    rows: list[list[str | int]] = []
    costs: list[str] = []
    for name, pipeline in build_pipelines(file).items():
        stages = {}
        for step in pipeline.steps:
            now = step_status(plan, step)
            reason = why_stale(plan, step) if now.stale else None
            stages[step.stage] = {
                "stale": now.stale,
                "fresh": now.fresh,
                "partitions": now.partitions,
                "reason": reason,
            }
            if now.stale and isinstance(step, PieceStep) and step.estimates_usage:
                stages[step.stage]["estimate"] = _estimate(plan, step, costs)
            partitions = ",".join(map(str, now.partitions))
            rows.append([name if len(stages) == 1 else "", step.stage, now.stale, now.fresh, partitions, reason or ""])
        version, is_stale = published_version(plan.store.output, name), any(stage["stale"] for stage in stages.values())
        path = version and short_path(plan.store.output.locate(version))
        report[pipeline.publish.section][name] = {"stale": is_stale, "path": path, "stages": stages}
        report["stale"] |= is_stale
    if json:
        print(jsonlib.dumps(report))
    elif report["stale"]:
        print_table(["name", "stage", "stale", "fresh", "partitions", "why"], rows, shrink=["partitions"])
        if costs:
            print("", *costs, sep="\n")
    else:
        print("Everything is up to date.")
    return int(check and report["stale"])


def _estimate(plan: Plan, step: PieceStep, lines: list[str]) -> dict[str, int]:
    from dj_assets.engine.estimate import estimate_usage

    usage = estimate_usage(plan, step)
    caveat = (
        ", judging by rows that stale stages above it may drop or change"
        if step.upstream.deps and step_status(plan, step.upstream).stale
        else ""
    )
    lines.append(f"{step} would spend about {usage} at most{caveat}.")
    return usage._asdict()
