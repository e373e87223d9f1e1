"""The sensor that keeps a recipe's output current.

It waits until a dataset's inputs have *settled*, which is when they have stayed the same for a while. Then it launches
the stale work in *rounds*: a round is the runs that can start at once, and the next begins when they have all ended.
A step that fails is retried a few times, with growing waits.

One evaluation of the sensor is a *tick*. It learns what is stale from the *store*, the results that are saved in the
output folder. If that is too slow for a tick, it launches a *survey*, a run that finds out for a later tick.
"""

import logging
import time
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

import dagster as dg

from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.engine.plan import Plan
from dj_assets.graph.automation.active_runs import find_runs, find_work_in_progress, latest_run_id
from dj_assets.graph.automation.cursors import SensorCursor, UnsettledSource
from dj_assets.graph.automation.next_runs import choose_next_runs
from dj_assets.graph.automation.reloading import DefinitionsBuilder, reload_if_changed
from dj_assets.graph.automation.survey_job import read_survey_result, request_survey
from dj_assets.graph.automation.tick_limits import call_with_timeout, fits_in_tick
from dj_assets.graph.compat.runs import failure_descriptions
from dj_assets.graph.metadata.descriptions import describe_recipe
from dj_assets.graph.resources import new_read_only_plan, read_only_resource_keys
from dj_assets.graph.run_batches import RunBatch, stale_ancestors
from dj_assets.graph.run_tags import RECIPE_TAG, listing_tags, partition_range_tags
from dj_assets.graph.staleness.input_snapshot import snapshot_inputs
from dj_assets.graph.staleness.stale_partitions import StaleWork, find_stale_partitions
from dj_assets.graph.structure.recipe_graph import RecipeGraph, short_hash
from dj_resources.errors import UserError

ROUND_TAG = "dj_assets/wave"
"""On the runs of one round, and on the survey before it: a hash of the state that they were launched in."""
TICK_SECONDS = 30
"""How long a tick may look for stale work. Dagster allows it 60 seconds in all."""
ERROR_CHARS_KEPT = 1000

# Dagster passes this parameter itself, whenever it resolves a sensor's jobs.
warnings.filterwarnings("ignore", "Parameter `owners` of initializer `SensorDefinition", dg.BetaWarning)


def source_sensor(
    graph: RecipeGraph, jobs: Sequence[dg.JobDefinition], starts_running: bool, rebuild: DefinitionsBuilder
) -> dg.SensorDefinition:
    @dg.sensor(
        name=graph.names.scoped("sources"),
        jobs=jobs,
        description=f"Brings {describe_recipe(graph)} up to date whenever its files or settings change.",
        minimum_interval_seconds=graph.file.recipe.watch.interval,
        default_status=dg.DefaultSensorStatus.RUNNING if starts_running else dg.DefaultSensorStatus.STOPPED,
        required_resource_keys=read_only_resource_keys(graph),
    )
    def sources(context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        if work_in_progress := find_work_in_progress(context.instance, graph):
            return dg.SkipReason(f"Waiting for {work_in_progress}.")
        cursor = SensorCursor.parse(context.cursor)
        if reload_message := reload_if_changed(context, graph.file, rebuild):
            _end_tick(context, cursor, [reload_message])
            return dg.SkipReason(reload_message)
        tick = _Tick(graph, context.instance, new_read_only_plan(context, graph), cursor)
        requests = tick.evaluate()
        _end_tick(context, cursor, tick.problems)
        if requests:
            return requests
        return dg.SkipReason("\n".join([*tick.problems, *tick.waits]) or "Everything is up to date.")

    return sources


def _end_tick(context: dg.SensorEvaluationContext, cursor: SensorCursor, problems: list[str]) -> None:
    """Log the problems that are new, and store the cursor."""
    for problem in cursor.record_problems(problems):
        # `context.log` would write to the compute logs, where a code server may have no rights.
        logging.getLogger(__name__).warning(problem)
    context.update_cursor(cursor.serialize())


class _Tick:
    """One evaluation of the sensor, while none of the recipe's runs is in progress. It updates the cursor."""

    def __init__(self, graph: RecipeGraph, instance: dg.DagsterInstance, plan: Plan, cursor: SensorCursor) -> None:
        self.graph = graph
        self.instance = instance
        self.plan = plan
        self.cursor = cursor
        self.watch = graph.file.recipe.watch
        self.now = time.time()
        self.waits: list[str] = []
        """Messages about what the sensor is waiting for, which time will put right."""
        self.problems: list[str] = []
        """Messages about what a person may have to put right."""

    def evaluate(self) -> list[dg.RunRequest]:
        """Return the runs to launch now, and collect the messages."""
        source_datasets = [name for name in self.graph.file.recipe.datasets if self.graph.has_source_files(name)]
        for name in source_datasets:
            with suppress(UserError, OSError):  # The snapshot below meets the same error, and reports it.
                self._choose_files(name)
        inputs = snapshot_inputs(self.graph, self.plan)
        self.problems += inputs.problems
        settled_names = self.cursor.record_inputs(inputs.hashes, self.now, self.watch)
        unsettled_names = [name for name in inputs.hashes if name not in settled_names]
        if unsettled_names:
            self.waits.append(f"Waiting to see that the inputs of {', '.join(unsettled_names)} are complete.")
        requests = self._request_work({name: inputs.hashes[name] for name in settled_names})
        for name in source_datasets:
            if name in settled_names:
                self._record_settled_source(name, has_work=bool(requests))
        self._describe_failures()
        return requests

    def _choose_files(self, dataset: str) -> None:
        """Have the plan leave out a source's latest files, if waiting for them could delay publishing for ever.

        Work that has begun keeps to the files that it began with. A source that has not settled within
        `watch.max_wait` is cut back to the files that it had at the last tick.
        """
        files = self.plan.sources.files(dataset)
        published_files = partial(self.plan.publications.published_files, dataset)
        chosen_files = None
        if active_listing := self.cursor.active_listings.pop(dataset, None):
            chosen_files = active_listing.select(files, published_files)
        unsettled = self.cursor.unsettled_sources.get(dataset)
        if not chosen_files and unsettled and self.now - unsettled.since >= self.watch.settle + self.watch.max_wait:
            chosen_files = unsettled.last_listing.select_at_rest(files, published_files)
        self.cursor.unsettled_sources[dataset] = UnsettledSource(
            since=unsettled.since if unsettled else self.now, last_listing=ListingSnapshot.of(files)
        )
        if chosen_files:
            self.plan.sources.restrict_files(dataset, chosen_files)
            self.cursor.active_listings[dataset] = self.plan.sources.snapshots[dataset]

    def _record_settled_source(self, dataset: str, has_work: bool) -> None:
        self.cursor.unsettled_sources.pop(dataset, None)
        if has_work:
            self.cursor.active_listings[dataset] = ListingSnapshot.of(self.plan.sources.files(dataset))
        else:
            self.cursor.active_listings.pop(dataset, None)

    def _request_work(self, settled_hashes: dict[str, str]) -> list[dg.RunRequest]:
        """Return the runs to launch for the datasets and blends that have settled, given the hashes of their inputs."""
        if not settled_hashes:
            return []
        # What is stale can change only when the inputs change or a run is made.
        round_id = short_hash([list(settled_hashes.values()), latest_run_id(self.instance, self.graph)])
        if self.cursor.idle_state == self._idle_state(round_id):
            return []
        for dataset in self.graph.partitions.named_schemes:
            if dataset in settled_hashes:
                self.graph.partitions.register(self.instance, self.plan, dataset)
        try:
            requests = self._request_survey_or_round(settled_hashes.keys(), round_id)
        except (UserError, OSError) as error:
            self.problems.append(f"The output cannot be read. {error}")
            return []
        self.cursor.idle_state = "" if requests else self._idle_state(round_id)
        return requests

    def _idle_state(self, round_id: str) -> str:
        """Return a hash that changes whenever there may be new work, which includes a retry becoming due."""
        return short_hash([round_id, self.cursor.steps_on_hold(self.now)])

    def _request_survey_or_round(self, names: Collection[str], round_id: str) -> list[dg.RunRequest]:
        """Return the next round if it is known what is stale. Otherwise return a run of the survey job, to find out."""
        tags = {ROUND_TAG: round_id} | listing_tags(self.graph, self.plan, names)
        surveys = find_runs(
            self.instance, dg.RunsFilter(job_name=self.graph.names.survey_job, tags={ROUND_TAG: round_id})
        )
        stale_work = None
        if not surveys:
            stale_work = self._find_stale_work_in_tick(names)
        elif surveys[0].is_success:
            stale_work = read_survey_result(self.graph, self.instance, surveys[0].run_id)
        self.cursor.has_survey_failed = stale_work is None and len(surveys) > self.watch.retries
        if stale_work is not None:
            self._record_last_round(stale_work)
            return [self._run_request(batch, tags) for batch in self._start_round(stale_work, round_id)]
        if self.cursor.has_survey_failed:
            return []
        return [request_survey(self.graph, names, tags)]

    def _find_stale_work_in_tick(self, names: Collection[str]) -> StaleWork | None:
        """Return what is stale, or None if the store is too large or too slow to be asked within this tick."""
        seconds_left = self.now + TICK_SECONDS - time.time()
        if not fits_in_tick(self.graph, self.plan, names):
            return None
        return call_with_timeout(seconds_left, self.plan, partial(find_stale_partitions, self.graph, self.plan, names))

    def _record_last_round(self, stale_work: StaleWork) -> None:
        ready_steps = [str(step) for step in stale_work if not stale_ancestors(step, stale_work)]
        self.cursor.record_failures(ready_steps, self._canceled_steps(), self._step_errors(), self.now, self.watch)

    def _start_round(self, stale_work: StaleWork, round_id: str) -> list[RunBatch]:
        """Choose the runs of a new round, and record its steps in the cursor."""
        partitions = self.graph.partitions
        keys_by_scheme = {scheme: partitions.keys(self.instance, scheme) for scheme in partitions.definitions}
        on_hold = self.cursor.steps_on_hold(self.now)
        skipped = [step for step in stale_work if str(step) in on_hold]
        batches = choose_next_runs(self.graph, stale_work, keys_by_scheme, skipped)
        step_names = [str(step) for batch in batches for step in batch.steps]
        self.cursor.launched_steps = list(dict.fromkeys(step_names))
        self.cursor.round_id = round_id
        return batches

    def _run_request(self, batch: RunBatch, tags: dict[str, str]) -> dg.RunRequest:
        names = self.graph.names
        return dg.RunRequest(
            job_name=names.materialize_job(batch.scheme),
            asset_selection=[names.step_key(step) for step in batch.steps],
            tags=partition_range_tags(batch.keys) | tags | {RECIPE_TAG: names.namespace},
        )

    def _runs_of_last_round(self, status: dg.DagsterRunStatus) -> list[dg.DagsterRun]:
        return find_runs(self.instance, dg.RunsFilter(statuses=[status], tags={ROUND_TAG: self.cursor.round_id}))

    def _canceled_steps(self) -> list[str]:
        """Return the steps of the last round whose runs a person stopped, and so does not want back."""
        canceled_keys: set[dg.AssetKey] = set()
        for run in self._runs_of_last_round(dg.DagsterRunStatus.CANCELED):
            canceled_keys.update(run.asset_selection or ())
        return [str(step) for step in self.graph.steps if self.graph.names.step_key(step) in canceled_keys]

    def _step_errors(self) -> dict[str, str]:
        """Return the error message of each step that failed in the last round."""
        steps_by_op = {self.graph.names.op_name(step): str(step) for step in self.graph.steps}
        errors = {}
        for run in self._runs_of_last_round(dg.DagsterRunStatus.FAILURE):
            for op_name, description in failure_descriptions(self.instance, run.run_id).items():
                if op_name in steps_by_op:
                    errors[steps_by_op[op_name]] = description[:ERROR_CHARS_KEPT]
        return errors

    def _describe_failures(self) -> None:
        for step in self.cursor.steps_on_hold(self.now):
            failures = self.cursor.failures[step]
            tries = "1 try" if failures.count == 1 else f"{failures.count} tries"
            failure = f"{step} did not finish in {tries}"
            if failures.retry_at:
                self.waits.append(f"{failure}, and will be tried again in {failures.retry_at - self.now:.0f} s.")
            else:
                self.problems.append(f"{failure}, and waits for its inputs to change.")
            if failures.error:
                self.problems.append(failures.error)
        if self.cursor.has_survey_failed:
            self.problems.append("The survey of the store failed, and waits for the inputs to change. See its runs.")
