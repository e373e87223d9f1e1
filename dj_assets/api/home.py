"""Dagster's home: the folder in which it keeps its settings and its history for `run` and `ui`."""

import os
from pathlib import Path

from dj_assets.recipe import RecipeFile

DEFAULT_HOME = ".dj-assets"
DEFAULT_DAGSTER_YAML = """\
telemetry:
  enabled: false
concurrency:
  # By run, and not by op: a killed process would keep an op's slot, and `run` would wait for it without end.
  pools: {granularity: run, default_limit: 1}
  # A run uses all the cores and all of compute.memory, so the sensor's runs and a backfill's take turns.
  runs:
    tag_concurrency_limits:
      - {key: dagster/sensor_name, limit: 1}
      - {key: dagster/backfill, limit: 1}
python_logs:
  python_log_level: INFO
run_queue:
  dequeue_interval_seconds: 1
run_monitoring:
  enabled: true
retention:
  sensor:
    purge_after_days: {skipped: 1}
"""


def has_dagster_home(recipe_file: RecipeFile) -> bool:
    """Return whether the user has chosen a home, or an earlier command has made the default one."""
    return bool(os.environ.get("DAGSTER_HOME")) or (recipe_file.base / DEFAULT_HOME).exists()


def dagster_home(recipe_file: RecipeFile) -> Path:
    """Return `$DAGSTER_HOME`, or else `.dj-assets` beside the recipe. The folder is made if it is missing.

    Only the default home gets a `dagster.yaml`. The settings in `$DAGSTER_HOME` are left to the user.
    """
    if chosen_home := os.environ.get("DAGSTER_HOME"):
        home = Path(chosen_home).expanduser().absolute()
        home.mkdir(parents=True, exist_ok=True)
        return home

    home = recipe_file.base / DEFAULT_HOME
    home.mkdir(parents=True, exist_ok=True)
    if not (home / "dagster.yaml").exists():
        (home / ".gitignore").write_text("*\n")
        (home / "dagster.yaml").write_text(DEFAULT_DAGSTER_YAML)
    return home
