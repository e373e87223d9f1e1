"""`dj-assets report`"""

import os
import posixpath
import sys
from pathlib import Path

from dj_assets.cli.terminal import printable, short_path
from dj_assets.cli.trial import as_trial
from dj_assets.engine.listing import would_list
from dj_assets.engine.path_patterns import resolve_links
from dj_assets.engine.plan import Plan
from dj_assets.pipeline import load_recipe
from dj_assets.resources import plan_without_dagster
from dj_resources.errors import UserError
from dj_resources.storage import is_url

MARK = b'<meta name="generator" content="dj-assets">'


def report(recipe: str, output: str | None, trial: int | None = None) -> int:
    file = load_recipe(recipe)
    plan = plan_without_dagster(file if trial is None else as_trial(file, trial), read_only=True)
    target = output or str(file.path.with_name("report.html"))
    if target != "-" and (fault := _fault(plan, target, is_chosen=bool(output))):
        raise UserError(f"{short_path(target)}: {fault} Choose another file with --output.")
    from dj_assets.report.page import render
    from dj_assets.report.sections import read_sections

    sections = read_sections(plan)
    _write(plan, target, render(plan.recipe_file, sections).encode())
    if stale := ", ".join(section.name for section in sections if section.stale):
        command = f"dj-assets run {file.label}" + f" --limit {trial}" * bool(trial)
        print(f"Warning: the page leaves out what is stale in {stale}. For all of it: {command}", file=sys.stderr)
    if target != "-":
        print(printable(short_path(target)))
    return 0


def _fault(plan: Plan, target: str, is_chosen: bool) -> str | None:
    for name, dataset in plan.recipe.datasets.items():
        if dataset.source and would_list(
            plan.recipe_file, dataset.source.path, resolve_links(target), plan.resources.storage
        ):
            return f'a run would read it as one of the files of "{name}".'
    if target.endswith("/") or os.path.isdir(target):
        return "this is a folder."
    parent, leaf = posixpath.split(resolve_links(target))
    if not (is_chosen and leaf.endswith(".html")) and (folder := plan.resources.storage.folder(parent)).size(leaf):
        with folder.open(leaf) as existing:
            if MARK not in existing.read(1000):
                return "this is not a report, so it is not replaced."
    return None


def _write(plan: Plan, target: str, page: bytes) -> None:
    if target == "-":
        sys.stdout.buffer.write(page)
    elif is_url(target):
        parent, leaf = posixpath.split(target)
        plan.resources.storage.folder(parent).write(leaf, page)
    else:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(target).write_bytes(page)
