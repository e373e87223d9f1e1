"""`dj-assets status` says which steps are stale, and why. It writes nothing."""

import json

from dj_assets.api.status_result import find_status
from dj_assets.cli.terminal import can_print_bold, printing_results
from dj_assets.pipeline import load_recipe
from dj_assets.resources import plan_without_dagster


def status(recipe: str, as_json: bool, fail_if_stale: bool) -> int:
    found = find_status(plan_without_dagster(load_recipe(recipe), read_only=True))
    with printing_results():
        print(json.dumps(found.to_dict()) if as_json else found.to_text(can_print_bold()))
    return 1 if found.stale and fail_if_stale else 0
