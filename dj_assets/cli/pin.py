"""`dj-assets pin` gives the published version of a dataset or blend a file of its own, and prints that file's path."""

from dj_assets.api.text_output import short_path
from dj_assets.cli.messages import print_result
from dj_assets.maintenance.pin import pin_published_version
from dj_assets.pipeline import load_recipe
from dj_assets.resources import plan_without_dagster


def pin(recipe: str, name: str, label: str) -> int:
    plan = plan_without_dagster(load_recipe(recipe), read_only=False)
    location = pin_published_version(plan, name, label)
    print_result(short_path(location))
    return 0
