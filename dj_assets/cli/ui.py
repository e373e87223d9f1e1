"""`dj-assets ui`"""

import os
import socket
import sys

from dj_assets.cli.home import dagster_home
from dj_assets.pipeline import load_recipe
from dj_assets.recipe import RecipeFile
from dj_resources.errors import UserError

HOST = "127.0.0.1"
DAGSTER_DEV = ("-m", "dagster", "dev", "-m", "dj_assets.definitions")
QUIET = ("-W", "ignore:Function `dev_command` is superseded")  # Its successor, `dg`, is another package.


def ui(recipe: str, port: int, watch: bool) -> int:
    file = load_recipe(recipe)
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        raise UserError(f"Port {port} is in use or not allowed. Choose another with --port.") from None
    _prepare(file)
    settings = {
        "DJ_RECIPE": str(file.path),
        "DAGSTER_HOME": str(dagster_home(file)),
        **({"DJ_WATCH": "1"} if watch else {}),
    }
    print(f"Starting Dagster's UI at http://{HOST}:{port}/asset-groups  (Ctrl-C stops it)", file=sys.stderr, flush=True)
    options = ["--host", HOST, "--port", str(port), "--log-level", "warning"]
    os.execve(sys.executable, [sys.executable, *QUIET, *DAGSTER_DEV, *options], os.environ | settings)


def _prepare(file: RecipeFile) -> None:
    """Puts right what would hold up a run that is started in the UI, also with the sensor off."""
    from dj_assets.graph.activity import fail_abandoned_runs
    from dj_assets.graph.build import definitions_of, layout_of
    from dj_assets.graph.coordinator import limit_gpu_pool
    from dj_assets.graph.launch import open_instance
    from dj_assets.resources import plan_without_dagster

    layout = layout_of(file, owns_location=True)
    definitions_of(layout, {})  # Dagster would report a mistake with a traceback, and stay up with no graph.
    with open_instance(dagster_home(file)) as instance:
        fail_abandoned_runs(instance)
        if any(map(layout.pool, layout.steps)):
            limit_gpu_pool(instance)
        for name in layout.named:
            try:
                layout.register(instance, plan_without_dagster(file, read_only=True), name)
            except UserError as error:
                print(f"Warning: the partitions of {name} are not known. {error}", file=sys.stderr, flush=True)
