"""Stands in for the daemon: ticks the real sensor on a real instance, and runs what it asks for in this process."""

import warnings
from typing import NamedTuple

import dagster as dg

from dj_assets import build_definitions
from dj_tests.settling import let_files_settle

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Ran(NamedTuple):
    steps: str
    partitions: str
    """Those that the run named, or else those in which it computed anything."""
    ok: bool = True


def build(project):
    let_files_settle()
    project.build()


def runs_of(partitions):
    with warnings.catch_warnings(action="ignore"):
        return dg.BackfillPolicy.multi_run(partitions)


def one_a_run():
    return runs_of(1)


class Watcher:
    def __init__(self, project, instance, **options):
        self.project, self.instance, self.options, self.cursor = project, instance, options, None
        self.observer_cursor = None
        self.reload()

    def reload(self):
        self.definitions = build_definitions(self.project.path, **self.options)
        self.repository = self.definitions.get_repository_def()

    def _tick(self, sensor, cursor):
        arguments = {"repository_def": self.repository, "resources": self.definitions.resources, "cursor": cursor}
        with dg.build_sensor_context(self.instance, **arguments) as context:
            tick = sensor.evaluate_tick(context)
        self.said = tick.skip_message
        return tick

    def requests(self):
        """One tick of the sensor that runs what is stale."""
        tick = self._tick(self.repository.get_sensor_def(self.definitions.sensors[0].name), self.cursor)
        self.cursor = tick.cursor
        return tick.run_requests

    def observe(self):
        """One tick of the sensor that shows what is stale."""
        tick = self._tick(self.repository.get_sensor_def(self.definitions.sensors[1].name), self.observer_cursor)
        self.observer_cursor = tick.cursor
        return tick.run_requests

    def execute(self, request):
        result = self.repository.get_job(request.job_name).execute_in_process(
            run_config=request.run_config | QUIET,
            instance=self.instance,
            asset_selection=request.asset_selection,
            tags=request.tags,
            raise_on_error=False,
        )
        span = request.partition_key_range
        partitions = f"{span.start}...{span.end}" if span else request.tags.get("dagster/partition", "")
        partitions = partitions or ",".join(sorted(self._computed(result)))
        steps = " ".join(key.to_user_string() for key in request.asset_selection or ()) or request.job_name
        return Ran(steps, partitions, result.success)

    def _computed(self, result):
        """The partitions in which a run computed anything."""
        events = (event.materialization for event in result.get_asset_materialization_events())
        return {each.partition for each in events if each.partition and "rows_per_second" in each.metadata}

    def waves(self):
        """The runs of each tick that had any, until the sensor has been quiet for two."""
        waves, quiet = [], 0
        while quiet < 2:
            wave = list(map(self.execute, self.requests()))
            waves += [wave] if wave else []
            quiet = 0 if wave else quiet + 1
            assert len(waves) < 20, waves
        return waves

    def runs(self):
        return [run for wave in self.waves() for run in wave]
