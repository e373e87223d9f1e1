"""`dj-assets show` prints the rows that a dataset has after a stage, or the rows that its stages set aside.

A stage is one kind of processing, such as `filter`, and is carried out by one or more steps. `--stage` takes a step's
`stage` attribute. A `PieceStep` stores one result for each piece, which is a part of the source. The rows that it drops
are "set aside" to the user, and are in the result's table `rejects`.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from dj_assets.api.shown_steps import choose_steps, require_fresh
from dj_assets.cli.messages import print_result
from dj_assets.cli.terminal import print_table
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.pipeline import load_recipe
from dj_assets.resources import plan_without_dagster
from dj_assets.rows.schema import PAIR_COLUMNS
from dj_resources.control_codes import printable_json

DEFAULT_TABLE_ROWS = 20
MAX_CELL_CHARS = 500
MAX_CELL_ITEMS = 100

LEADING_COLUMNS = (
    # Which row it is, and where it is.
    *("_key", "_file", "_line", "_split", "_stage"),
    # Why it was set aside: the measure that failed a filter, its value and its turn, or the key and the dataset of the
    # row that dedup kept in its place, and how near the two are.
    *("_reason", "_signal", "_value", "_turn", "_duplicate_of", "_duplicate_in", "_similarity"),
    # What it says. `_raw` is the start of an unreadable line, and `_reply` is a model's reply that could not be used.
    *("query", "response", "text", "_raw", "_reply"),
)
"""The columns that the printed table starts with, where the rows have them."""
JSON_ONLY_COLUMNS = ("messages", "_passage", "_document", "_model", "_prompt")
"""Only `--json` prints a chat's messages, and the passage, document, model and prompt behind a generated question."""
CHAT_COLUMNS = frozenset({"messages", "query", "response"})
UNCUT_COLUMNS = ("_key", "_line")
"""These are never cut to fit the terminal, because users copy them into `dj-assets explain`."""
MAX_UNCUT_REASON_CHARS = 40
"""Nor are reasons, unless one is longer than this."""


def show(
    recipe: str,
    dataset: str,
    stage: str | None,
    rejected: bool,
    limit: int | None,
    trial_rows: int | None,
    as_json: bool,
) -> int:
    """Print at most `limit` rows. Without a limit, a table has `DEFAULT_TABLE_ROWS` and JSON has all of them.

    `trial_rows` is unrelated to `limit`. It selects the results of a trial, `dj-assets run --limit N`, by its N.
    """
    recipe_file, steps = choose_steps(load_recipe(recipe), dataset, stage, rejected, trial_rows)
    plan = plan_without_dagster(recipe_file, read_only=True)
    limit_option = f" --limit {trial_rows}" if trial_rows else ""
    require_fresh(plan, steps, run_command=f"dj-assets run {recipe_file.label}{limit_option}")

    json_lines = _read_json_lines(plan, steps, rejected)
    if as_json:
        sys.stdout.flush()
        if sys.stdout.isatty():  # JSON escapes only some control codes by itself.
            json_lines = map(printable_json, json_lines)
        for line in islice(json_lines, limit):
            sys.stdout.buffer.write(line.encode() + b"\n")
        return 0

    rows = [json.loads(line) for line in islice(json_lines, DEFAULT_TABLE_ROWS if limit is None else limit)]
    if rows:
        scored_steps = [step for step in (*steps[0].ancestors, steps[0]) if isinstance(step, PieceStep)]
        _print_rows(rows, [] if rejected else [field for step in scored_steps for field in step.scored_fields])
    what = "rows set aside" if rejected else "rows"
    print_result(f"{len(rows):,} of {_count_rows(plan, steps, rejected):,} {what}.")
    return 0


# Reading the rows.


def _read_json_lines(plan: Plan, steps: Sequence[PieceStep], rejected: bool) -> Iterator[str]:
    from dj_assets.inspect.rows import json_rows

    table = "rejects" if rejected else "rows"
    return chain.from_iterable(json_rows(plan, step, table) for step in steps)


def _count_rows(plan: Plan, steps: Sequence[PieceStep], rejected: bool) -> int:
    total = 0
    for step in steps:
        for result in plan.require_all(step).values():
            total += result.rejected if rejected else result.rows
    return total


# The table.


def _print_rows(rows: Sequence[dict[str, Any]], scored_fields: Sequence[str]) -> None:
    columns = _choose_columns(rows, scored_fields)
    cells = [[_format_cell(row.get(column)) for column in columns] for row in rows]
    uncut = set(UNCUT_COLUMNS)
    if all(len(row.get("_reason", "")) <= MAX_UNCUT_REASON_CHARS for row in rows):
        uncut.add("_reason")
    print_table(columns, cells, shrink=[column for column in columns if column not in uncut], cut_at_start=["_file"])


def _choose_columns(rows: Sequence[dict[str, Any]], scored_fields: Sequence[str]) -> list[str]:
    hidden = set(JSON_ONLY_COLUMNS)
    # The text of a question-answer pair or a conversation repeats `query` and `response`, so one of them is enough.
    is_dialogue = [row.keys() >= PAIR_COLUMNS or row.keys() >= CHAT_COLUMNS for row in rows]
    if all(is_dialogue):
        hidden.add("text")
    elif any(is_dialogue):
        hidden.update(("query", "response"))
    present = [column for column in dict.fromkeys(chain.from_iterable(rows)) if column not in hidden]

    leading = [column for column in LEADING_COLUMNS if column in present]
    others = [column for column in present if column not in leading]
    if any("text" in row for row in rows):  # Text needs the width, so the source's other fields are left to --json.
        others = [column for column in others if column in ("tokens", *scored_fields)]
    return leading + others


def _format_cell(value: Any) -> str | int:
    """Return a JSON value as a cell. A whole number stays a number, so that the table aligns it right."""
    if value is None:
        return ""
    if isinstance(value, list):
        items = ["-" if item is None else str(_format_cell(item)) for item in value[:MAX_CELL_ITEMS]]
        return " ".join(items)
    if isinstance(value, dict):
        return ", ".join(f"{name} {_format_cell(member)}" for name, member in value.items())[:MAX_CELL_CHARS]
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    return str(value)[:MAX_CELL_CHARS]
