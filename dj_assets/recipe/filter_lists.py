"""Writes out the named lists of a recipe's `filters` wherever a dataset uses them, before the recipe is validated.

A dataset is then the same as if its rules were written in place, so naming a list makes nothing stale.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from dj_assets.filters import RULES
from dj_assets.settings import KeyPath, RecipeError
from dj_assets.values import as_list

MAX_RULES = 10_000


def filter_list_names(data: Any) -> list[str]:
    lists = data.get("filters") if isinstance(data, dict) else None
    return list(lists) if isinstance(lists, dict) else []


def expand_filter_lists(data: Any) -> tuple[Any, dict[KeyPath, KeyPath]]:
    """Return the recipe's data with its lists written out, and where each rule of those lists was written.

    Anything that has the wrong shape is left as it is, for the validation to report.
    """
    if not filter_list_names(data):
        return data, {}
    lists = data["filters"]
    for name in lists:
        if name in RULES:
            raise RecipeError("a built-in filter has this name. Give the list another.", "filters", name)

    expander = _Expander(lists)
    expanded = data | {"filters": {name: expander.expand(lists[name], ("filters", name), name) for name in lists}}
    if isinstance(datasets := data.get("datasets"), dict):
        expanded["datasets"] = {name: expander.expand_in(datasets[name], ("datasets", name)) for name in datasets}
    return expanded, expander.origins


class _Expander:
    def __init__(self, lists: Mapping[str, Any]) -> None:
        self._lists = lists
        self.origins: dict[KeyPath, KeyPath] = {}

    def expand_in(self, section: Any, place: KeyPath) -> Any:
        """Return a dataset, or one of its steps, with the lists in it written out."""
        if not isinstance(section, dict):
            return section
        section = dict(section)
        if "filter" in section:
            section["filter"] = self.expand(section["filter"], (*place, "filter"))
        if isinstance(steps := section.get("steps"), list):
            section["steps"] = [self.expand_in(step, (*place, "steps", index)) for index, step in enumerate(steps)]
        return section

    def expand(self, entries: Any, place: KeyPath, *enclosing_lists: str) -> Any:
        if not isinstance(as_list(entries), list):
            return entries
        rules: list[Any] = []
        for rule, origin in self._rules(entries, place, enclosing_lists):
            if len(rules) == MAX_RULES:
                raise RecipeError(f"this stands for over {MAX_RULES:,} rules. Repeat fewer lists.", *place)
            self.origins[*place, len(rules)] = origin
            rules.append(rule)
        return rules

    def _rules(self, entries: Any, place: KeyPath, enclosing_lists: tuple[str, ...]) -> Iterator[tuple[Any, KeyPath]]:
        for index, entry in enumerate(as_list(entries)):
            name = next(iter(entry), None) if isinstance(entry, dict) else entry
            if not isinstance(name, str) or name not in self._lists:
                yield entry, (*place, index)
            elif isinstance(entry, dict):
                raise RecipeError(f'"{name}" is a list, which takes no settings. Write just its name.', *place, index)
            elif name in enclosing_lists:
                raise RecipeError(f'this makes the list "{name}" contain itself. Remove it.', *place, index)
            elif not isinstance(as_list(self._lists[name]), list):
                raise RecipeError("write a list of cleaners and filters.", "filters", name)
            else:
                yield from self._rules(self._lists[name], ("filters", name), (*enclosing_lists, name))
