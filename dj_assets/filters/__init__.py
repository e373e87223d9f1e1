"""Cleaners, which rewrite a row's text, and filters, which keep or drop the row. Both are called *rules*.

A rule is one class that holds its settings and its logic; `base` defines the classes to derive it from. `RULES` has the
built-in rules by the `name` that a recipe calls them. It finds them in the modules of this folder, so adding a rule
needs no other change.
"""

from importlib import import_module
from pathlib import Path

from dj_assets.filters.base import BatchCleaner, BatchFilter, Cleaner, Filter, Rule, Supplies, within

__all__ = ["RULES", "BatchCleaner", "BatchFilter", "Cleaner", "Filter", "Rule", "Supplies", "within"]


def _find_built_in_rules() -> dict[str, type[Rule]]:
    """Import the modules of this folder, and return each rule class in them that sets a `name` of its own."""
    module_names = {path.stem for path in Path(__file__).parent.glob("[a-z]*.py")}
    module_names.discard("custom")  # It has no such class, and only a recipe with its own rules should wait for it.
    rules: dict[str, type[Rule]] = {}
    for module_name in sorted(module_names):
        module = import_module(f"{__name__}.{module_name}")
        for rule in filter(_is_named_rule, vars(module).values()):
            first_with_name = rules.setdefault(rule.name, rule)
            if first_with_name is not rule:
                raise TypeError(f'{first_with_name} and {rule} are both called "{rule.name}".')
    return dict(sorted(rules.items()))


def _is_named_rule(value: object) -> bool:
    return isinstance(value, type) and Rule in value.__mro__ and "name" in vars(value)


RULES = _find_built_in_rules()
