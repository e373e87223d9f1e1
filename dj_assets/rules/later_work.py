"""Tells the steps that decode images what later ones will want of them, so that they decode each only once."""

from collections.abc import Iterable

from dj_assets.engine.step import Step
from dj_assets.filters import Rule
from dj_assets.filters.images import ImageBlur, ResizeImages


def announce_image_work(step: Step, rules: Iterable[Rule]) -> None:
    """Add what a step's rules want to its own `later_image_work`, and to that of its dataset's earlier steps."""
    for rule in rules:
        for other in (*step.ancestors, step):
            work = other.later_image_work
            if other.name != step.name:
                continue
            if isinstance(rule, ImageBlur) and rule.uses_shared_measurements:
                other.later_image_work = work._replace(sharpness=True)
            elif isinstance(rule, ResizeImages) and work.conversion is None:
                other.later_image_work = work._replace(conversion=rule.conversion)
