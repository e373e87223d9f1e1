"""One recipe file becomes a Dagster asset graph that turns raw files into training data for the Energon loader."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dj_assets.graph import build_definitions

__all__ = ["build_definitions"]


def __getattr__(name: str) -> Any:
    """Import the graph on first use, because Dagster takes a second to import and most commands do without it."""
    if name == "build_definitions":
        from importlib import import_module

        return import_module("dj_assets.graph").build_definitions
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
