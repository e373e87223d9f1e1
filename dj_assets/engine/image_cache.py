"""Shares the measurements of images, such as their sharpness and their hash, between the steps of a dataset."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.engine.content_cache import ContentCache, cache_records
from dj_assets.engine.pieces import Piece, Unit
from dj_assets.engine.step import Step

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext

MEASUREMENTS_VERSION = 1
"""Raise it when `media/measurements.py` gives other values, together with the versions of all that use them."""


def _cache_name(step: Step) -> Any:
    return ["image measurements", MEASUREMENTS_VERSION, str(step)]


def open_image_cache(task: TaskContext, step: Step, piece: Piece) -> ContentCache:
    """Return a step's cache. It reads nothing until it is asked for an image."""
    earlier_names = [_cache_name(ancestor) for ancestor in step.ancestors if ancestor.measures_images]
    return ContentCache(task, piece, _cache_name(step), earlier_names)


def image_cache_records(step: Step, unit: Unit) -> list[str]:
    return cache_records(_cache_name(step), unit) if unit and step.measures_images else []
