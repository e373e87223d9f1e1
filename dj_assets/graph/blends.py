"""What blends add to the graph: other people's datasets, and the check of what is published."""

from collections.abc import Mapping

import dagster as dg

from dj_assets.graph.names import Names
from dj_assets.plan.step import Step
from dj_assets.recipe import RecipeFile
from dj_assets.stages.pipeline import Pipeline


def external_assets(file: RecipeFile, names: Names) -> list[dg.AssetSpec]:
    return []


def external_keys(step: Step, names: Names) -> list[dg.AssetKey]:
    return []


def verify_checks(file: RecipeFile, names: Names, pipelines: Mapping[str, Pipeline]) -> list[dg.AssetChecksDefinition]:
    return []
