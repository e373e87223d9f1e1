"""`dj-assets verify` checks the published files, loads them with Energon, and measures each blend's mixture.

Energon is the data loader that trainers use. A *blend* is a weighted mixture of datasets, which are its *members*.
`world_size` is the number of training processes, or *ranks*, each of which has its own loader workers.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from dj_assets.api.text_output import format_size, short_path
from dj_assets.blends.card import format_percent
from dj_assets.cli.messages import print_message, print_warning
from dj_assets.cli.terminal import print_table, printing_results
from dj_assets.engine.plan import Plan
from dj_assets.pipeline import Pipeline, build_pipelines, load_recipe
from dj_assets.resources import plan_without_dagster
from dj_resources.control_codes import printable
from dj_resources.errors import UserError

if TYPE_CHECKING:
    from dj_assets.inspect.verify.findings import Findings


def verify(recipe: str, world_size: int, workers_per_rank: int, as_json: bool) -> int:
    if not world_size:
        raise UserError("--world-size counts the ranks, so it is at least 1.")
    workers = world_size * max(workers_per_rank, 1)  # A rank without workers loads its samples itself.
    recipe_file = load_recipe(recipe)
    plan = plan_without_dagster(recipe_file, read_only=True)
    pipelines = {name: pipeline for name, pipeline in build_pipelines(recipe_file).items() if pipeline.publish}
    print_message(f"{recipe_file.label}: reading what is published")
    if without_shards := [name for name in recipe_file.recipe.datasets if name not in pipelines]:
        print_message(f"Nothing to verify in {', '.join(without_shards)}, because of shards: false.")

    from dj_assets.inspect.verify.findings import verify_published

    findings_by_name = verify_published(plan, list(pipelines), workers)
    sections: dict[str, Any] = {"datasets": {}, "blends": {}}
    for name, findings in findings_by_name.items():
        if findings.version and not findings.errors:
            findings.warnings += _staleness_warnings(plan, pipelines[name])
        path = short_path(plan.store.output.locate(findings.version)) if findings.version else None
        sections[pipelines[name].section][name] = {"path": path, **asdict(findings)}

    passed = not any(findings.errors for findings in findings_by_name.values())
    with printing_results():
        if as_json:
            print(json.dumps({"passed": passed, **sections}))
        elif pipelines:
            _print_versions(sections["datasets"] | sections["blends"])
            _print_mixtures(sections["blends"])

    _print_problems(findings_by_name)
    verdict = "Passed" if passed else "Failed"
    noun = "worker" if workers == 1 else "workers"
    print_message(f"{verdict}, for {workers:,} loader {noun}.")
    return 0 if passed else 1


def _staleness_warnings(plan: Plan, pipeline: Pipeline) -> list[str]:
    steps = (*pipeline.final.ancestors, pipeline.final)
    try:
        is_fresh = all(plan.is_fresh(step) for step in steps)
    except UserError as error:
        # A trainer's machine may have the output and none of the sources, which is no reason to fail.
        return [f"whether this version is current cannot be told: {error}"]
    return [] if is_fresh else ["a run would not find this version current. `dj-assets status` says why."]


def _print_problems(findings_by_name: Mapping[str, Findings]) -> None:
    for name, findings in findings_by_name.items():
        for warning in findings.warnings:
            print_warning(printable(f"{name}: {warning}"))
    for name, findings in findings_by_name.items():
        for error in findings.errors:
            print_message(printable(f"Error: {name}: {error}"))


def _print_versions(entries: Mapping[str, Any]) -> None:
    """Print a line for each dataset and blend, from its entry in the JSON report."""
    rows = []
    for name, entry in entries.items():
        size = format_size(entry["bytes"])
        loaded_splits = ", ".join(entry["splits"])
        compared = {split: shared for split, shared in entry["shared_text"].items() if shared["has_text"]}
        shared_text = ", ".join(f"{split} {shared['samples']:,}" for split, shared in compared.items())
        result = "failed" if entry["errors"] else "passed"
        rows.append([entry["path"] or name, entry["files"], size, loaded_splits, shared_text, result])
    print()
    print_table(["version", "files", "checked", "Energon loaded", "text also in train", "result"], rows)
    print()


def _print_mixtures(blend_entries: Mapping[str, Any]) -> None:
    """Print a line for each member of each blend's splits, from the blends' entries in the JSON report."""
    rows: list[list[str | int]] = []
    for name, entry in blend_entries.items():
        for split, mixture in entry["splits"].items():
            rows += _mixture_rows(name, split, mixture)
    if rows:
        print_table(["blend", "split", "shares of", "member", "samples", "requested", "delivered", "drawn", ""], rows)
        print()


def _mixture_rows(blend: str, split: str, mixture: Mapping[str, Any]) -> list[list[str | int]]:
    members = mixture["members"]
    was_sampled = mixture["mode"] != "single" and not mixture["read_once"]
    rows: list[list[str | int]] = []
    for position, member in enumerate(members):
        is_first = position == 0
        notes = []
        if is_first and mixture["read_once"] and len(members) > 1:
            notes.append("read once, whatever the weights")
        if "in_an_epoch" in member:
            notes.append(f"{member['in_an_epoch']:,} due in an epoch")
        notes += member["notes"]

        split_cells = [blend, split, mixture["unit"]] if is_first else ["", "", ""]
        # A share is text, which the table would align left, so it is padded to the width of its heading.
        share_cells = [format_percent(member[heading]).rjust(len(heading)) for heading in ("requested", "delivered")]
        drawn_cell = member["drawn"] if was_sampled else ""
        name = f"{member['dataset']} ({member['group']})" if "group" in member else member["dataset"]
        rows.append([*split_cells, name, member["samples"], *share_cells, drawn_cell, "; ".join(notes)])
    return rows
