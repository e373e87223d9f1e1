"""All the Dagster wiring: a recipe's steps as assets, with their checks, resources, jobs, sensors and schedule.

The engine decides what is stale and computes it. This package runs the engine inside Dagster, and keeps Dagster's UI in
agreement with the *store*, which is the results saved in the output folder. Start at `build.py`. Each line below
imports only from those under it:

- `launch.py` runs steps for `dj-assets run`, and `coordinator.py` is the run queue for Kubernetes.
- `build.py` assembles the `Definitions`.
- `automation/` has the sensors and the schedule.
- `jobs/` has the jobs that people launch by name.
- `assets/` has the assets and their checks, and runs the steps.
- `staleness/` finds what is stale, and reports that to Dagster's event log.
- `metadata/` builds the descriptions and the metadata that the UI shows.
- `resources.py`, `run_tags.py`, `run_batches.py` and `abandoned_runs.py` describe and manage Dagster runs.
- `structure/` says what each step's asset is called, how it is partitioned and what it depends on.
- `compat/` holds every use of a private part of Dagster.
"""

from dj_assets.graph.build import build_definitions

__all__ = ["build_definitions"]
