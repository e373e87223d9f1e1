"""Where Dagster keeps its state for `run` and `ui`."""

import os
from pathlib import Path

from dj_assets.recipe import RecipeFile

OWN_HOME = ".dj-assets"
SETTINGS = """\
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


def has_dagster_home(file: RecipeFile) -> bool:
    return bool(os.environ.get("DAGSTER_HOME")) or (file.base / OWN_HOME).exists()


def dagster_home(file: RecipeFile) -> Path:
    """`$DAGSTER_HOME`, whose settings are its owner's, or else a folder of ours beside the recipe."""
    chosen = os.environ.get("DAGSTER_HOME")
    home = Path(chosen).expanduser().absolute() if chosen else file.base / OWN_HOME
    home.mkdir(parents=True, exist_ok=True)
    if not chosen and not (home / "dagster.yaml").exists():
        (home / ".gitignore").write_text("*\n")
        (home / "dagster.yaml").write_text(SETTINGS)
    return home
