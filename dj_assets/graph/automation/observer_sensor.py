"""The sensor that keeps the UI's picture of what is stale current. It is on from the start, and runs no step.

Each *look* lists the inputs. If they have changed, or anything else that could affect what is stale, the sensor then
asks the *store*, the results that are saved in the output folder, and *syncs*: it reports the answer to Dagster's event
log. A look that is too slow for one evaluation of the sensor, a *tick*, is left to a run of the *survey* job.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import dagster as dg

from dj_assets.engine.plan import Plan
from dj_assets.engine.publications import publication_marks
from dj_assets.graph.automation.active_runs import find_work_in_progress, latest_run_id, short_run_id
from dj_assets.graph.automation.cursors import ObserverCursor
from dj_assets.graph.automation.reloading import DefinitionsBuilder, reload_if_changed
from dj_assets.graph.automation.survey_job import request_survey
from dj_assets.graph.automation.tick_limits import call_with_timeout, fits_in_tick
from dj_assets.graph.compat.event_log import latest_materialization_ids
from dj_assets.graph.metadata.descriptions import describe_recipe
from dj_assets.graph.resources import new_read_only_plan, read_only_resource_keys
from dj_assets.graph.run_tags import OBSERVING_TAG
from dj_assets.graph.staleness.event_log_sync import sync_event_log
from dj_assets.graph.staleness.input_snapshot import snapshot_inputs
from dj_assets.graph.staleness.materialization_reporter import MaterializationReporter
from dj_assets.graph.staleness.stale_partitions import find_stale_partitions
from dj_assets.graph.structure.recipe_graph import RecipeGraph
from dj_assets.store.hashing import hash_json
from dj_resources.errors import UserError

LOOK_SECONDS = 20
"""How long a tick may list the sources and ask the store. Dagster allows it 60 seconds in all."""
REPORT_SECONDS = 15
"""How long the tick may then write to the event log."""
LOOK_PAUSE_FACTOR = 9
"""The sensor pauses this many times as long as listing the sources took, so a large source is listed less often."""
RECHECK_SECONDS = 60
"""With no sign of a change, the sensor still asks a small store after this long, in order to notice lost files."""
RECHECK_PAUSE_FACTOR = 100
"""The wait for that recheck is also at least this many times as long as the last look took."""


def observer_sensor(
    graph: RecipeGraph, survey_job: dg.JobDefinition, rebuild: DefinitionsBuilder
) -> dg.SensorDefinition:
    @dg.sensor(
        name=graph.names.scoped_if_shared("observe"),
        job=survey_job,
        description=f"Shows what is stale in {describe_recipe(graph)}. It spends no tokens and publishes nothing.",
        minimum_interval_seconds=graph.file.recipe.watch.observe_interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys=read_only_resource_keys(graph),
    )
    def observe(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if reload_message := reload_if_changed(context, graph.file, rebuild):
            return dg.SkipReason(reload_message)
        cursor = ObserverCursor.parse(context.cursor)
        outcome = _evaluate(context, graph, cursor)
        context.update_cursor(cursor.serialize())
        return outcome

    return observe


def _evaluate(
    context: dg.SensorEvaluationContext, graph: RecipeGraph, cursor: ObserverCursor
) -> dg.RunRequest | dg.SkipReason:
    work_in_progress = find_work_in_progress(context.instance, graph)
    survey_tags = {OBSERVING_TAG: graph.names.namespace}
    if surveys := context.instance.get_run_records(dg.RunsFilter(tags=survey_tags), limit=1):
        last_survey = surveys[0]
        if not last_survey.dagster_run.is_finished:
            return dg.SkipReason(f"Run {short_run_id(last_survey.dagster_run)} is looking at the store.")
        _record_finished_survey(last_survey, cursor)
    seconds_to_wait = cursor.next_look_at - time.time()
    if seconds_to_wait > 0:
        return dg.SkipReason(f"{cursor.message} The next look is in {seconds_to_wait:.0f} s.".strip())
    look = _Look(graph, new_read_only_plan(context, graph, reads_sources=True), context.instance, cursor)
    if work_in_progress:
        look.mark_changed_inputs()
        return dg.SkipReason(f"{cursor.message}\nIt looks again after {work_in_progress}.".strip())
    if look.try_to_sync():
        return dg.SkipReason(cursor.message)
    return request_survey(graph, graph.pipelines, survey_tags, show_in_ui=True)


def _record_finished_survey(record: dg.RunRecord, cursor: ObserverCursor) -> None:
    """Pause after a survey run as after a look in a tick. If it failed, see that the next look asks the store again."""
    run = record.dagster_run
    if run.run_id == cursor.last_survey_run_id:
        return
    cursor.last_survey_run_id = run.run_id
    if record.start_time and record.end_time:
        pause = LOOK_PAUSE_FACTOR * (record.end_time - record.start_time)
        cursor.next_look_at = max(cursor.next_look_at, record.end_time + pause)
    if run.is_success:
        cursor.message = f"Run {short_run_id(run)} has looked at the store."
    else:
        cursor.message = f"Run {short_run_id(run)} did not finish looking at the store."
        cursor.synced_state = ""


class _Listing(NamedTuple):
    """What a look finds out before it asks the store for any result."""

    readable_names: Collection[str]
    """The datasets and blends whose inputs can be read."""
    inputs_hash: str
    published_hash: str
    """A hash of the published versions, which a run with another Dagster database may have changed."""


class _Look:
    """One look at the inputs and the store, within the time of a tick. It updates the UI and the cursor."""

    def __init__(self, graph: RecipeGraph, plan: Plan, instance: dg.DagsterInstance, cursor: ObserverCursor) -> None:
        self.graph = graph
        self.plan = plan
        self.instance = instance
        self.cursor = cursor
        self._started_at = time.monotonic()

    def try_to_sync(self) -> bool:
        """Make the UI agree with the store. Return False if a survey has to do it, because a tick is too short."""
        listing = self._list_in_time()
        if listing is None:
            return False
        state = hash_json([listing.inputs_hash, listing.published_hash, self._latest_events()])
        has_changed = state != self.cursor.synced_state
        if not has_changed and time.time() < self.cursor.next_recheck_at:
            return True
        self.cursor.inputs_hash = listing.inputs_hash
        # Any event that the sync reports changes the state again. One more look then follows, and reports nothing.
        self.cursor.synced_state = state
        if not self._load_results_in_time(listing.readable_names):
            return not has_changed  # A mere recheck is not worth a run.
        self._sync(markers_only=False)
        return True

    def mark_changed_inputs(self) -> None:
        """While a run is in progress, only mark what a change to the inputs has made stale, if that is quick."""
        listing = self._list_in_time()
        if listing is None or listing.inputs_hash == self.cursor.inputs_hash:
            return
        self.cursor.inputs_hash = listing.inputs_hash
        self.cursor.synced_state = ""
        if self._load_results_in_time(listing.readable_names):
            self._sync(markers_only=True)

    def _elapsed_seconds(self) -> float:
        return time.monotonic() - self._started_at

    def _list_in_time(self) -> _Listing | None:
        listing = call_with_timeout(LOOK_SECONDS, self.plan, self._list)
        self.cursor.next_look_at = time.time() + LOOK_PAUSE_FACTOR * self._elapsed_seconds()
        return listing

    def _list(self) -> _Listing:
        inputs = snapshot_inputs(self.graph, self.plan)
        output = self.plan.store.output
        try:
            published_hash = hash_json(publication_marks(self.plan.recipe, output, self.graph.pipelines))
        except (UserError, OSError) as error:
            published_hash = hash_json(str(error))
        return _Listing(inputs.hashes.keys(), hash_json([inputs.hashes, inputs.problems]), published_hash)

    def _latest_events(self) -> list[object]:
        """Return ids that change with each run of the recipe, and each materialization of an asset in its graph."""
        assets = []
        for step in self.graph.steps:
            assets += [self.graph.names.step_key(step), *self.graph.external_keys(step)]
        return [latest_run_id(self.instance, self.graph), sorted(latest_materialization_ids(self.instance, assets))]

    def _load_results_in_time(self, names: Collection[str]) -> bool:
        """Fill the plan's cache with all results, so that the sync is quick. Return False if time runs out."""
        seconds_left = LOOK_SECONDS - self._elapsed_seconds()
        is_loaded = call_with_timeout(seconds_left, self.plan, partial(self._load_results, names))
        pause = max(RECHECK_SECONDS, RECHECK_PAUSE_FACTOR * self._elapsed_seconds())
        self.cursor.next_recheck_at = time.time() + pause
        return bool(is_loaded)

    def _load_results(self, names: Collection[str]) -> bool:
        if not fits_in_tick(self.graph, self.plan, names):
            return False
        with suppress(UserError, OSError):  # The sync meets the same error, and shows it.
            find_stale_partitions(self.graph, self.plan, names)
        return True

    def _sync(self, markers_only: bool) -> None:
        reporter = MaterializationReporter(self.graph, self.plan, self.instance)
        deadline = time.monotonic() + REPORT_SECONDS
        result = sync_event_log(reporter, self.graph.pipelines, deadline, markers_only=markers_only)
        if not result.is_finished:
            self.cursor.synced_state = ""
        self.cursor.message = "\n".join([*dict.fromkeys(result.problems), result.summary()])
