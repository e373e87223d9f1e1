"""Adds the steps that keep what Data-Juicer's filters measure, where the export or a later operator needs it."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from dj_assets.recipe.data_juicer.adapter import MEAN_PREFIX, STATISTICS_FIELD, Operator, Statistic
from dj_assets.settings import KeyPath

FIELD_SETTINGS = ("by", "name")
"""The native settings that a `field_key` becomes."""
KEEPING_KEY = "keep_stats_in_res_ds"


def with_statistics(operators: Sequence[Operator], keeps_all: bool) -> list[Operator]:
    """Return the operators, each followed by its followers, with the steps that make and finish the statistics.

    A statistic is measured when its run of filters ends, so only for the rows that those have kept. Of several
    operators that give the same one, the first counts, as it does in Data-Juicer.
    """
    offered = {name for operator in operators for name in operator.statistics}
    exported = {name for name in offered if keeps_all and not name.startswith(MEAN_PREFIX)}
    wanted = exported | {name for operator in operators for name in _statistics_read_by(operator, offered).values()}
    statistics: dict[str, Statistic] = {}
    result: list[Operator] = []
    pending: dict[str, Any] = {}
    for operator in operators:
        if pending and not (operator.kind == "filter" and operator.statistics):
            result.append(Operator("", pending, "annotate", result[-1].origin))
            pending = {}
        for each in (operator, *operator.followers):
            for setting, name in _statistics_read_by(each, offered).items():
                if name in statistics:
                    each.settings[setting] = statistics[name].field
                elif similar := get_close_matches(name, offered - {name}, 1):  # The source's rows may have it.
                    operator.warning = f'no filter above this measures "{name}". Did you mean "{similar[0]}"?'
            result.append(each)
        for name, statistic in operator.statistics.items():
            if name not in statistics and (name in wanted or not statistic.scorer):
                statistics[name] = statistic
                pending |= {statistic.root: statistic.scorer} if statistic.scorer else {}
    if pending:
        result.append(Operator("", pending, "annotate", result[-1].origin))
    return result + _finishing_steps(statistics, exported)


def _statistics_read_by(operator: Operator, offered: set[str]) -> dict[str, str]:
    """Return the name of each statistic that a setting refers to, as in `__dj__stats__.text_len`."""
    prefix = f"{STATISTICS_FIELD}."
    fields = {setting: str(operator.settings.get(setting)) for setting in FIELD_SETTINGS}
    names = {setting: field.removeprefix(prefix) for setting, field in fields.items() if field.startswith(prefix)}
    if "by" in names and MEAN_PREFIX + names["by"] in offered:
        names["by"] = MEAN_PREFIX + names["by"]
    return names


def _finishing_steps(statistics: dict[str, Statistic], exported: set[str]) -> list[Operator]:
    """Return the steps that move the exported statistics into their object, and remove what is left of the fields."""
    origin: KeyPath = (KEEPING_KEY,) if exported else ("process",)
    steps = []
    fields = {name: statistics[name].field for name in sorted(exported)}
    if fields:
        steps.append(Operator("nest", {"into": STATISTICS_FIELD, "fields": fields}, "map", origin))
    left_over = {each.root for each in statistics.values()} - set(fields.values())
    if left_over:
        steps.append(Operator("drop", {"fields": sorted(left_over)}, "map", origin))
    return steps
