"""`dj-assets verify`"""

import json as jsonlib
import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pydantic import ByteSize

from dj_assets.blends.card import percent
from dj_assets.cli.terminal import print_table, printable, short_path
from dj_assets.engine.plan import Plan
from dj_assets.pipeline import Pipeline, build_pipelines, load_recipe
from dj_assets.resources import plan_without_dagster
from dj_resources.errors import UserError


def verify(recipe: str, world_size: int, workers: int, json: bool) -> int:
    if not world_size:
        raise UserError("--world-size counts the ranks, so it is at least 1.")
    file, all_workers = load_recipe(recipe), world_size * max(workers, 1)
    plan, pipelines = plan_without_dagster(file, read_only=True), build_pipelines(file)
    print(f"{file.label}: reading what is published", file=sys.stderr, flush=True)

    from dj_assets.inspect.verify.findings import verify_published

    findings = verify_published(plan, list(pipelines), all_workers)
    report: dict[str, Any] = {
        "passed": not any(found.errors for found in findings.values()),
        "datasets": {},
        "blends": {},
    }
    for name, found in findings.items():
        if found.version and not found.errors:
            found.warnings += _staleness(plan, pipelines[name])
        path = found.version and short_path(plan.store.output.locate(found.version))
        report[pipelines[name].publish.section][name] = {"path": path} | asdict(found)
    if json:
        print(jsonlib.dumps(report))
    else:
        _print_versions(report["datasets"] | report["blends"])
        _print_mixtures(report["blends"])
    sys.stdout.flush()
    for kind, lines in (("Warning", "warnings"), ("Error", "errors")):
        for name, found in findings.items():
            for line in getattr(found, lines):
                print(printable(f"{kind}: {name}: {line}"), file=sys.stderr)
    verdict = "Passed" if report["passed"] else "Failed"
    print(f"{verdict}, for {all_workers:,} loader worker{'s' * (all_workers > 1)}.", file=sys.stderr)
    return int(not report["passed"])


def _staleness(plan: Plan, pipeline: Pipeline) -> list[str]:
    """A trainer's machine may have the output and none of the sources, which is no reason to fail."""
    try:
        is_fresh = all(map(plan.is_fresh, (*pipeline.publish.ancestors, pipeline.publish)))
    except UserError as error:
        return [f"whether this version is current cannot be told: {error}"]
    return [] if is_fresh else ["a run would not find this version current. `dj-assets status` says why."]


def _print_versions(entries: Mapping[str, Any]) -> None:
    rows = [
        [
            entry["path"] or name,
            entry["files"],
            ByteSize(entry["bytes"]).human_readable(decimal=True, separator=" "),
            ", ".join(entry["splits"]),
            ", ".join(f"{split} {shared['samples']:,}" for split, shared in entry["shared_text"].items()),
            "failed" if entry["errors"] else "passed",
        ]
        for name, entry in entries.items()
    ]
    print()
    print_table(["version", "files", "checked", "Energon loaded", "text also in train", "result"], rows)
    print()


def _print_mixtures(blends: Mapping[str, Any]) -> None:
    rows: list[list[str | int]] = []
    for name, entry in blends.items():
        for split, found in entry["splits"].items():
            for number, member in enumerate(found["members"]):
                shares = [percent(member[key]).rjust(len(key)) for key in ("requested", "delivered")]
                notes = ["read once, whatever the weights"] * (
                    found["read_once"] and len(found["members"]) > 1 and not number
                )
                notes += [f"{member['in_an_epoch']:,} due in an epoch"] if "in_an_epoch" in member else []
                drawn = "" if found["mode"] == "single" or found["read_once"] else member["drawn"]
                start = ["", "", ""] if number else [name, split, found["unit"]]
                rows.append(
                    [*start, member["dataset"], member["samples"], *shares, drawn, "; ".join(notes + member["notes"])]
                )
    if rows:
        print_table(["blend", "split", "shares of", "member", "samples", "requested", "delivered", "drawn", ""], rows)
        print()
