"""`dj-assets report`: writes an HTML page on what a recipe kept and dropped."""

import os
import posixpath
import sys
from pathlib import Path

from dj_assets.api.text_output import short_path
from dj_assets.api.trial import as_trial
from dj_assets.cli.messages import print_result, print_warning
from dj_assets.engine.listing import would_list
from dj_assets.engine.path_patterns import resolve_links
from dj_assets.engine.plan import Plan
from dj_assets.pipeline import load_recipe
from dj_assets.recipe import RecipeFile
from dj_assets.resources import plan_without_dagster
from dj_resources.control_codes import printable
from dj_resources.errors import UserError
from dj_resources.storage import Storage, is_url

STANDARD_OUTPUT = "-"
GENERATOR_TAG = b'<meta name="generator" content="dj-assets">'
"""Every report has this within its first `HEAD_BYTES`, which tells a report from any other file."""
HEAD_BYTES = 1000


def report(recipe: str, output: str | None, trial: int | None = None) -> int:
    """Write the page to the file `output`, or else beside the recipe.

    `trial` is a number of rows. With it, the page describes the results of `dj-assets run --limit` with that number.
    """
    recipe_file = load_recipe(recipe)
    if trial is not None:
        recipe_file = as_trial(recipe_file, trial)
    plan = plan_without_dagster(recipe_file, read_only=True)
    target = output or str(recipe_file.path.with_name("report.html"))
    if target != STANDARD_OUTPUT:
        problem = _why_not_write_to(plan, target, is_named_by_user=bool(output))
        if problem:
            raise UserError(f"{short_path(target)}: {problem} Choose another file with --output.")

    from dj_assets.report.page import render_page
    from dj_assets.report.sections import read_sections

    sections = read_sections(plan)
    _write(plan.resources.storage, target, render_page(recipe_file, sections).encode())
    stale_names = [section.name for section in sections if section.stale_steps]
    if stale_names:
        _warn_of_stale(recipe_file, stale_names)
    if target != STANDARD_OUTPUT:
        print_result(printable(short_path(target)))
    return 0


def _why_not_write_to(plan: Plan, target: str, is_named_by_user: bool) -> str | None:
    """Return a sentence on the harm that writing to this file would do, or None if it would do none."""
    storage = plan.resources.storage
    location = resolve_links(target)
    for name, dataset in plan.recipe.datasets.items():
        if dataset.source and would_list(plan.recipe_file, dataset.source.path, location, storage):
            return f'a run would read it as one of the files of "{name}".'
    if target.endswith("/") or os.path.isdir(target):
        return "this is a folder."
    may_replace_anything = is_named_by_user and location.endswith(".html")
    if not may_replace_anything and _holds_something_else(storage, location):
        return "this is not a report, so it is not replaced."
    return None


def _holds_something_else(storage: Storage, location: str) -> bool:
    """Return whether there is a file at this location that is neither empty nor a report."""
    folder_location, file_name = posixpath.split(location)
    folder = storage.folder(folder_location)
    if not folder.size(file_name):
        return False
    with folder.open(file_name) as existing:
        return GENERATOR_TAG not in existing.read(HEAD_BYTES)


def _write(storage: Storage, target: str, page: bytes) -> None:
    if target == STANDARD_OUTPUT:
        sys.stdout.buffer.write(page)
    elif is_url(target):
        folder_location, file_name = posixpath.split(target)
        storage.folder(folder_location).write(file_name, page)
    else:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(target).write_bytes(page)


def _warn_of_stale(recipe_file: RecipeFile, names: list[str]) -> None:
    command = f"dj-assets run {recipe_file.label}"
    if recipe_file.trial:
        command += f" --limit {recipe_file.trial}"
    print_warning(f"the page leaves out what is stale in {', '.join(names)}. For all of it: {command}")
