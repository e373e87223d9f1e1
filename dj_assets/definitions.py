"""The code location for Dagster's own commands: `DJ_RECIPE=recipe.yaml dagster ... -m dj_assets.definitions`.

Importing this module loads the recipe. `DJ_WATCH=1` switches on the sensor that runs stale work, and the schedule.
`DJ_PARTITIONS_PER_RUN` is the most partitions that one run takes, as a cluster needs. Unset, one run takes them all.
"""

import os
from pathlib import Path

import dagster as dg

from dj_assets.graph.build import build_graph, definitions_of, ignoring_beta_warnings
from dj_assets.pipeline import load_recipe
from dj_resources.errors import UserError

DEFAULT_RECIPE_PATHS = ("recipe.yaml", "demo/recipe.yaml")


def _recipe_path() -> str:
    if path := os.environ.get("DJ_RECIPE"):
        return path
    for path in DEFAULT_RECIPE_PATHS:
        if Path(path).is_file():
            return path
    raise UserError("Set DJ_RECIPE to a recipe file. `dj-assets init DIR` writes one.")


def _backfill_policy() -> dg.BackfillPolicy | None:
    count = os.environ.get("DJ_PARTITIONS_PER_RUN")
    if not count:
        return None
    if not count.isdecimal() or int(count) == 0:
        raise UserError(f'DJ_PARTITIONS_PER_RUN is "{count}". Write a whole number, such as 1, or unset it.')
    with ignoring_beta_warnings():
        return dg.BackfillPolicy.multi_run(int(count))


def _load_definitions() -> dg.Definitions:
    graph = build_graph(load_recipe(_recipe_path()), backfill_policy=_backfill_policy(), owns_location=True)
    recipe_definitions = definitions_of(graph, {}, watch=os.environ.get("DJ_WATCH") == "1")
    # A step uses all cores by itself, so a process for each step would only add seconds of start-up.
    return dg.Definitions.merge(recipe_definitions, dg.Definitions(executor=dg.in_process_executor))


defs = _load_definitions()
