"""Translates a Data-Juicer recipe's `process` list, one operator at a time.

An operator starts out with its own settings. Its `Adapter` then changes whatever differs between the two tools.
"""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from dj_assets.recipe.data_juicer import cleaners, deduplicators, generators, media_filters, selection, text_filters
from dj_assets.recipe.data_juicer.adapter import Adapter, Operator
from dj_assets.recipe.data_juicer.patterns import to_rust_syntax
from dj_assets.settings import KeyPath, RecipeError, quoted

ADAPTERS: dict[str, Adapter] = {
    **cleaners.ADAPTERS,
    **text_filters.ADAPTERS,
    **media_filters.ADAPTERS,
    **deduplicators.ADAPTERS,
    **selection.ADAPTERS,
    **generators.ADAPTERS,
}
UNNAMED_KINDS = ("qa", "generate", "select")
"""The kinds of step that take their settings directly, and not under the name of a rule or a method."""
SCHEDULING_SETTINGS = (
    *("accelerator", "auto_op_parallelism", "batch_size", "cpu_required", "gpu_required", "mem_required", "memory"),
    *("num_cpus", "num_gpus", "num_proc", "skip_op_error", "turbo", "work_dir"),
)
"""Any operator may have these. They change no result, and are ignored."""
FIXED_FLAGS = {"reversed_range": False, "min_closed_interval": True, "max_closed_interval": True}
"""Flags that any Data-Juicer filter may have, each with the only value that is supported."""
TEXT_SETTINGS = ("chars_to_remove", "repl", "substrings", "target_tags", "target_value")
INFINITIES = (".inf", "+.inf", "-.inf")
SUGGESTION_SIMILARITY = 0.88
"""This is high because many of the operators that are not supported differ from a supported one by only a word."""


def translate_process(recipe: Mapping[str, Any], base: Path) -> tuple[list[Operator], list[RecipeError]]:
    """Return the operators that can be translated, and what is wrong with the others."""
    operators = []
    mistakes = []
    missing: dict[str, KeyPath] = {}
    process = recipe.get("process", [])
    items = process if isinstance(process, list) else [None]  # It is then reported as one malformed item.
    for index, item in enumerate(items):
        origin: KeyPath = ("process", index)
        try:
            name, settings = _parse_item(item)
            origin = (*origin, name)
            if name in ADAPTERS:
                operators.append(_translate(name, Operator("", settings, "filter", origin, recipe, base)))
            else:
                missing.setdefault(name, origin)
        except RecipeError as mistake:
            mistakes.append(RecipeError(str(mistake), *origin, *mistake.at))
    if missing:
        mistakes.append(RecipeError(_describe_missing(list(missing)), *next(iter(missing.values()))))
    return operators, mistakes


def _parse_item(item: Any) -> tuple[str, dict[str, Any]]:
    """Return the name and the settings of an operator, which is written `name` or `name: {settings}`."""
    if isinstance(item, str):
        return item, {}
    if isinstance(item, dict) and len(item) == 1:
        [(name, settings)] = item.items()
        if not settings or isinstance(settings, dict):
            return name, {
                key: _native_value(key, value) for key, value in (settings or {}).items() if _has_effect(key, value)
            }
    raise RecipeError("write one operator to an item, with its settings inside it: - words_num_filter: {min_num: 9}")


def _translate(name: str, operator: Operator) -> Operator:
    adapter = ADAPTERS[name]
    if adapter.native in UNNAMED_KINDS:
        operator.kind = adapter.native
    else:
        operator.name = adapter.native
        operator.kind = "dedup" if name.endswith("_deduplicator") else "filter"
    _adapt_text_key(operator)
    for key, supported in FIXED_FLAGS.items():
        operator.require_flag(key, supported)
    if adapter.adapt:
        adapter.adapt(operator)
    if adapter.statistic:
        operator.measures(adapter.statistic)
    return operator


def _adapt_text_key(operator: Operator) -> None:
    """Aim the operator at the field that its own `text_key` names."""
    text_key = operator.settings.pop("text_key", operator.text_field)
    if text_key == operator.text_field:
        return
    reads_no_field = operator.kind in ("qa", "select") or operator.name in ("chunk", "field")
    if reads_no_field or text_key == "text" or not isinstance(text_key, str):
        message = f'this operator works on "{operator.text_field}" here. Remove it, or change text_keys.'
        raise RecipeError(message, "text_key")
    operator.settings["field"] = text_key
    operator.original_keys["field"] = "text_key"


def _describe_missing(names: Sequence[str]) -> str:
    suggestions = [each for name in names for each in get_close_matches(name, ADAPTERS, 1, SUGGESTION_SIMILARITY)]
    if len(names) == 1:
        message = f'dj-assets has no operator "{names[0]}".'
        advice = "Remove it, or convert the rest and add a rule of your own."
    else:
        message = f"dj-assets has none of the operators {quoted(names)}."
        advice = "Remove them, or convert the rest and add rules of your own."
    return f"{message} Did you mean {quoted(suggestions)}?" if len(suggestions) == len(names) else f"{message} {advice}"


def _has_effect(key: str, value: Any) -> bool:
    return value is not None and key not in SCHEDULING_SETTINGS and str(value).lower() not in INFINITIES


def _native_value(key: str, value: Any) -> Any:
    if isinstance(value, list) and key == "pattern":
        return [_native_value(key, item) for item in value]
    if not isinstance(value, str):
        return value
    if key.endswith("pattern"):
        return to_rust_syntax(value)
    if key not in TEXT_SETTINGS and re.fullmatch(r"\d+(\.0*)?e\+?\d+", value):  # An integer would refuse `1e5`.
        return f"{float(value):.0f}"
    return value
