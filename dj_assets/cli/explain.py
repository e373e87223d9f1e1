"""`dj-assets explain`"""

import json as jsonlib
import shutil
import textwrap
from collections.abc import Iterator
from typing import Any

from dj_assets.cli.terminal import printable, short_path
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_assets.resources import plan_without_dagster
from dj_resources.errors import UserError

CHARS_SHOWN = 200


def explain(recipe: str, key: str, json: bool) -> int:
    file = load_recipe(recipe)
    plan, pipelines = plan_without_dagster(file, read_only=True), build_pipelines(file)
    routes = [pipeline.route for name, pipeline in pipelines.items() if name in file.recipe.datasets]
    routes = routes[-1:] if file.translated else routes
    stale = [route for route in routes if not all(map(plan.is_fresh, route))]
    traces = [trace for route in routes if route not in stale for trace in _trace(plan, route, key)]
    if not traces:
        message = f'No row has the key "{key}". Give a _key that `dj-assets show` prints, an id, or FILE:LINE.'
        names = ", ".join(route[-1].name for route in stale)
        raise UserError(f"{names}: stale, so not searched. First: dj-assets run {file.label}" if stale else message)
    for number, trace in enumerate(traces):
        print(jsonlib.dumps(trace) if json else "\n" * bool(number) + "\n".join(map(printable, _lines(trace))))
    return 0


def _trace(plan: Plan, route: list[PieceStep], key: str) -> Iterator[dict[str, Any]]:
    """Nothing where the row does not get as far as the route's own dataset."""
    from dj_assets.inspect.explain.events import KEPT, Tracer
    from dj_assets.inspect.explain.locate import locate

    if (found := locate(plan, route, key)) is None:
        return
    tracer, events = Tracer(plan, found), []
    for step in route:
        events.append({"dataset": step.name, "stage": step.stage} | tracer.visit(step))
        if events[-1]["outcome"] != KEPT:
            break
    if events[-1]["dataset"] == route[-1].name or plan.recipe_file.translated:
        label = next(span.file.label for span in found.piece.spans if span.file.id == found.file)
        own = found.keys[-1] if found.keys else None
        yield {"dataset": route[-1].name, "key": own, "file": label, "line": found.line, "stages": events}


def _lines(trace: dict[str, Any]) -> Iterator[str]:
    yield f"{trace['dataset']}: {trace['key'] or 'an unreadable row'}, from {trace['file']}:{trace['line']}"
    names = [f"{event['dataset']}/{event['stage']}" for event in trace["stages"]]
    margin = " " * (max(map(len, names)) + 4)
    width = max(40, shutil.get_terminal_size((160, 0)).columns - len(margin))
    for name, event in zip(names, trace["stages"], strict=True):
        yield f"  {name}".ljust(len(margin)) + _headline(event)
        for detail in _details(event):
            yield from (margin + line for line in textwrap.wrap(detail, width, subsequent_indent="  "))


def _headline(event: dict[str, Any]) -> str:
    if "signal" in event:
        return f"set aside by {event['reason']}: {event['signal']} is {_value(event['value'])}"
    if "duplicate_of" in event:
        elsewhere = f" in {event['duplicate_in']}" if "duplicate_in" in event else ""
        return f"set aside as a {event['reason']} of {event['duplicate_of']}{elsewhere}"
    if "split" in event:
        return f"in the split {event['split']}" + (f", in {short_path(event['shard'])}" if "shard" in event else "")
    if event.get("duplicates"):
        return f"kept, as the survivor of {event['duplicates']:,} more"
    return f"{event['outcome']}: {event['reason']}" if "reason" in event else str(event["outcome"])


def _details(event: dict[str, Any]) -> Iterator[str]:
    for rule in event.get("rules", ()):
        if "signals" in rule:
            marks = dict.fromkeys(rule["failed"], " (fails)")
            found = (f"{name} {_value(value)}{marks.get(name, '')}" for name, value in rule["signals"].items())
            yield f"{rule['rule']}: {', '.join(found)}"
        else:
            change = "changed it, from {:,} characters to {:,}".format(*rule["chars"])
            yield f"{rule['rule']}: {change if rule['changed'] else 'no change'}"
    for name in ("keys", "pairs", "unusable"):
        if event.get(name):
            yield f"{name}: {' '.join(event[name])}"
    for name in ("text", "raw", "reply", "tokens"):
        if name in event:
            yield f"{name}: {_value(event[name])}"


def _value(value: Any) -> str:
    if isinstance(value, str):
        return f'"{printable(value[:CHARS_SHOWN])}{"…" * (len(value) > CHARS_SHOWN)}"'
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    return f"{value:,}" if type(value) is int else "missing" if value is None else str(value).lower()
