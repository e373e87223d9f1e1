"""`dj-assets explain`: prints what each stage did to one row.

That account is the row's *trace*. Only fresh datasets are searched: those whose stored results match the current files
and settings.
"""

from __future__ import annotations

import json
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dj_assets.api.text_output import short_path
from dj_assets.cli.messages import print_result
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_assets.recipe import RecipeFile
from dj_assets.resources import plan_without_dagster
from dj_resources.control_codes import printable
from dj_resources.errors import UserError

if TYPE_CHECKING:
    from dj_assets.inspect.explain.trace import Trace

FALLBACK_TERMINAL_WIDTH = 160
MIN_DETAIL_WIDTH = 40
GAP = "  "

Route = list[PieceStep]
"""The steps that a dataset's rows pass through. Earlier ones may belong to a dataset that it is made from."""


def explain(recipe: str, key: str, as_json: bool) -> int:
    """Print a trace for each fresh dataset that has the row. `key` may also be an id or `FILE:LINE`."""
    recipe_file = load_recipe(recipe)
    plan = plan_without_dagster(recipe_file, read_only=True)
    fresh_routes = []
    stale_datasets = []
    for route in _routes(recipe_file):
        if all(plan.is_fresh(step) for step in route):
            fresh_routes.append(route)
        else:
            stale_datasets.append(route[-1].name)

    traces = list(_find_traces(plan, fresh_routes, key))
    if not traces and stale_datasets:
        names = ", ".join(stale_datasets)
        raise UserError(f"{names}: stale, so not searched. First: dj-assets run {recipe_file.label}")
    if not traces:
        advice = "Give a _key that `dj-assets show` prints, an id, or FILE:LINE."
        if any(result.rejected for route in fresh_routes for result in plan.require_all(route[0]).values()):
            advice += " A row that could not be read has no key, so give its FILE:LINE."
        raise UserError(f'No row has the key "{key}". {advice}')

    if as_json:
        print("\n".join(json.dumps(trace.as_json()) for trace in traces))
    else:
        print_result("\n\n".join(_format_trace(trace) for trace in traces))
    return 0


def _routes(recipe_file: RecipeFile) -> list[Route]:
    pipelines = build_pipelines(recipe_file)
    routes = [pipeline.route for pipeline in pipelines.values() if pipeline.row_steps]
    # A Data-Juicer recipe may be translated into a chain of datasets. Its user knows only the last of them.
    return routes[-1:] if recipe_file.translated else routes


def _find_traces(plan: Plan, routes: Sequence[Route], key: str) -> Iterator[Trace]:
    """Yield the row's traces. A dataset that the row never reaches has none, as its parent's trace says the same."""
    from dj_assets.inspect.explain.trace import trace_rows

    for route in routes:
        for trace in trace_rows(plan, route, key):
            if trace.reaches_dataset or plan.recipe_file.translated:
                yield trace


def _format_trace(trace: Trace) -> str:
    title = f"{trace.dataset}: {trace.key or 'an unreadable row'}, from {trace.file}:{trace.line}"
    return "\n".join(printable(line) for line in [title, *_format_events(trace, GAP)])


def _format_events(trace: Trace, indent: str) -> list[str]:
    """Return each step's name with its headline beside it and its details below, and then the row's children."""
    lines = []
    name_width = max(len(str(step)) for step, _ in trace.events)
    margin = indent + " " * name_width + GAP
    terminal_width = shutil.get_terminal_size((FALLBACK_TERMINAL_WIDTH, 0)).columns
    detail_width = max(MIN_DETAIL_WIDTH, terminal_width - len(margin))
    for step, event in trace.events:
        headline = f"{event.headline}, in {short_path(event.file)}" if event.file else event.headline
        lines.append(indent + str(step).ljust(name_width) + GAP + headline)
        for detail in event.details:
            # A detail is escaped first, or wrapping would turn its line breaks and tabs into spaces.
            wrapped = textwrap.wrap(printable(detail), detail_width, subsequent_indent=GAP)
            lines += [margin + line for line in wrapped]
    for child in trace.children:
        lines += ["", f"{indent}{child.key}", *_format_events(child, indent + GAP)]
    return lines
