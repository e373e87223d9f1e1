"""`dj-assets ui` replaces this process with `dagster dev`, which serves the recipe's graph on this machine only."""

import os
import socket
import sys

from dj_assets.api.home import dagster_home
from dj_assets.cli.messages import print_message, print_warning
from dj_assets.pipeline import load_recipe
from dj_assets.recipe import RecipeFile
from dj_resources.errors import UserError

HOST = "127.0.0.1"
DAGSTER_DEV = ("-m", "dagster", "dev", "-m", "dj_assets.definitions")
IGNORE_SUPERSEDED_WARNING = ("-W", "ignore:Function `dev_command` is superseded")
"""Dagster advises `dg dev` instead, which is in another package."""


def ui(recipe: str, port: int, watch: bool) -> int:
    """With `watch`, the sensor that runs stale work and the schedule start switched on."""
    recipe_file = load_recipe(recipe)
    _require_free_port(port)
    _prepare_instance(recipe_file)

    environment = os.environ | {"DJ_RECIPE": str(recipe_file.path), "DAGSTER_HOME": str(dagster_home(recipe_file))}
    if watch:
        environment["DJ_WATCH"] = "1"
    options = ["--host", HOST, "--port", str(port), "--log-level", "warning"]
    print_message(f"Starting Dagster's UI at http://{HOST}:{port}/asset-groups  (Ctrl-C stops it)")
    os.execve(sys.executable, [sys.executable, *IGNORE_SUPERSEDED_WARNING, *DAGSTER_DEV, *options], environment)


def _require_free_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        raise UserError(f"Port {port} is in use or not allowed. Choose another with --port.") from None


def _prepare_instance(recipe_file: RecipeFile) -> None:
    """Bring Dagster's database up to date, so that a run can be started in the UI even while the sensor is off."""
    from dj_assets.graph.abandoned_runs import fail_abandoned_runs
    from dj_assets.graph.build import build_graph, definitions_of
    from dj_assets.graph.coordinator import limit_gpu_pool
    from dj_assets.graph.launch import open_instance
    from dj_assets.resources import plan_without_dagster

    graph = build_graph(recipe_file, owns_location=True)
    # This raises any mistake in the recipe now. Dagster would report it with a traceback, and stay up with no graph.
    definitions_of(graph, {})
    with open_instance(dagster_home(recipe_file)) as instance:
        fail_abandoned_runs(instance)
        if graph.uses_gpu_pool:
            limit_gpu_pool(instance)
        for name in graph.partitions.named_schemes:  # The datasets whose partitions `partition_by` names.
            try:
                graph.partitions.register(instance, plan_without_dagster(recipe_file, read_only=True), name)
            except UserError as error:
                print_warning(f"the partitions of {name} are not known. {error}")
