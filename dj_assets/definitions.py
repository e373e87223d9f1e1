"""The code location for Dagster's own commands: `DJ_RECIPE=recipe.yaml dagster ... -m dj_assets.definitions`."""

import os
import warnings
from pathlib import Path

import dagster as dg

from dj_assets.graph.build import definitions_of, layout_of
from dj_assets.pipeline import load_recipe
from dj_resources.errors import UserError

USUAL_PLACES = ("recipe.yaml", "demo/recipe.yaml")


def _recipe() -> str:
    found = os.environ.get("DJ_RECIPE") or next((path for path in USUAL_PLACES if Path(path).is_file()), None)
    if found is None:
        raise UserError("Set DJ_RECIPE to a recipe file. `dj-assets init DIR` writes one.")
    return found


def _policy() -> dg.BackfillPolicy | None:
    if not (count := os.environ.get("DJ_PARTITIONS_PER_RUN")):
        return None
    if not count.isdecimal() or not int(count):
        raise UserError(f'DJ_PARTITIONS_PER_RUN is "{count}". Write a whole number, such as 1, or unset it.')
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.BackfillPolicy.multi_run(int(count))


_layout = layout_of(load_recipe(_recipe()), policy=_policy(), owns_location=True)
# A step uses all cores by itself, and a process for each would only add seconds of start-up.
defs = dg.Definitions.merge(
    definitions_of(_layout, {}, watch=os.environ.get("DJ_WATCH") == "1"),
    dg.Definitions(executor=dg.in_process_executor),
)
