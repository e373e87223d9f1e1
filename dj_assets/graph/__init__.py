"""All the Dagster wiring: a recipe's steps as assets, with their checks, resources, jobs, sensor and schedule."""

from dj_assets.graph.build import build_definitions

__all__ = ["build_definitions"]
