"""`dj-assets show`"""

import json as jsonlib
import sys
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

from dj_assets.cli.terminal import print_table
from dj_assets.cli.trial import as_trial
from dj_assets.engine.step import PieceStep
from dj_assets.pipeline import Pipeline, build_pipelines, load_recipe
from dj_assets.resources import plan_without_dagster
from dj_assets.settings import unknown_name_message
from dj_resources.errors import UserError

TABLE_ROWS = 20
FIXED = ("_key", "_file", "_line", "_split", "_stage")
CONTENT = (
    "_reason",
    "_signal",
    "_value",
    "_duplicate_of",
    "_duplicate_in",
    "query",
    "response",
    "text",
    "_raw",
    "_reply",
)
HIDDEN = ("messages", "_passage", "_document", "_model", "_prompt")


def show(
    recipe: str, dataset: str, stage: str | None, rejected: bool, limit: int | None, trial: int | None, json: bool
) -> int:
    file = load_recipe(recipe)
    if dataset in file.recipe.blends:
        members = " or ".join(file.recipe.needs(dataset))
        advice = f"Show {members}." if members else "Its members are prepared elsewhere: try `energon preview`."
        raise UserError(f'"{dataset}" is a blend, which has no rows of its own. {advice}')
    if dataset not in file.recipe.datasets:
        raise UserError(f"{file.label}: {unknown_name_message('dataset', dataset, file.recipe.datasets)}")
    file = file if trial is None else as_trial(file, trial)
    plan = plan_without_dagster(file, read_only=True)
    steps = _steps(pipeline := build_pipelines(file)[dataset], stage, rejected)
    if file.translated and rejected:  # Its operators may have been shared out between several datasets.
        steps = [step for step in pipeline.route if stage in (None, step.stage)]
    for step in steps:
        if not plan.is_fresh(step):
            command = f"dj-assets run {file.label}" + f" --limit {trial}" * bool(trial)
            raise UserError(f"{step} is stale, so it has no rows to show. First: {command}")
    from dj_assets.inspect.rows import json_rows

    lines = chain.from_iterable(json_rows(plan, step, "rejects" if rejected else "rows") for step in steps)
    if json:
        sys.stdout.flush()
        for line in islice(lines, limit):
            sys.stdout.buffer.write(line.encode() + b"\n")
        return 0
    rows = list(map(jsonlib.loads, islice(lines, TABLE_ROWS if limit is None else limit)))
    if rows:
        _print_rows(rows)
    total = sum(r.rejected if rejected else r.rows for step in steps for r in plan.require_all(step).values())
    print(f"{len(rows):,} of {total:,} rows{' set aside' if rejected else ''}.")
    return 0


def _steps(pipeline: Pipeline, stage: str | None, rejected: bool) -> list[PieceStep]:
    by_stage = {step.stage: step for step in pipeline.row_steps}
    if stage is not None and stage not in by_stage:
        raise UserError(f"{pipeline.publish.name}: {unknown_name_message('stage with rows', stage, by_stage)}")
    if rejected:
        return [by_stage[stage]] if stage else list(by_stage.values())
    return [by_stage["shards"].upstream if stage in (None, "shards") else by_stage[stage]]


def _print_rows(rows: Sequence[dict[str, Any]]) -> None:
    present = dict.fromkeys(name for row in rows for name in row if name not in HIDDEN)
    if all("_passage" in row for row in rows):
        del present["text"]  # It repeats the pair.
    names = [name for name in (*FIXED, *CONTENT) if name in present]
    # Text needs the width, so its other fields are left to --json.
    names += [name for name in present if name not in names and (name == "tokens" or "text" not in rows[0])]
    print_table(names, [[_cell(row.get(name)) for name in names] for row in rows], shrink={*names} - {"_key", "_line"})


def _cell(value: Any) -> str | int:
    if isinstance(value, list):
        return " ".join(str(_cell("-" if item is None else item)) for item in value[:100])
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else value if type(value) is int else str(value)[:500]
