"""Cleaners and filters. Each is its settings and its logic, in one class, whose `name` is what a recipe calls it."""

from importlib import import_module
from pathlib import Path

from dj_assets.filters.base import BatchCleaner, BatchFilter, Cleaner, Filter, Rule, Supplies, within

__all__ = ["RULES", "BatchCleaner", "BatchFilter", "Cleaner", "Filter", "Rule", "Supplies", "within"]


def _found_here() -> dict[str, type[Rule]]:
    """`custom` has no rule with a name, and only a recipe with its own rules should wait for it."""
    rules: dict[str, type[Rule]] = {}
    for module in sorted({path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - {"custom"}):
        for rule in vars(import_module(f"{__name__}.{module}")).values():
            is_named = isinstance(rule, type) and Rule in rule.__mro__ and "name" in vars(rule)
            if is_named and rules.setdefault(rule.name, rule) is not rule:
                raise TypeError(f'{rules[rule.name]} and {rule} are both called "{rule.name}".')
    return dict(sorted(rules.items()))


RULES = _found_here()
