"""Keeps a recipe's output current: waits for its inputs to come to rest, then launches stale work a wave at a time."""

import logging
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import dagster as dg

from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.engine.plan import Plan
from dj_assets.graph.activity import RECIPE, in_progress, last_run
from dj_assets.graph.descriptions import describe_recipe
from dj_assets.graph.layout import SURVEY, Layout, range_tags
from dj_assets.graph.memory import Arrivals, Memory
from dj_assets.graph.reloading import Build, reload_if_changed
from dj_assets.graph.resources import listing_tags
from dj_assets.graph.survey import quick_survey, survey_request, surveyed
from dj_assets.graph.watching import look
from dj_assets.graph.waves import Launch, StaleWork, next_wave
from dj_assets.store.hashing import hash_json
from dj_resources.errors import UserError

WAVE = "dj_assets/wave"
ERROR_CHARS = 1000
TICK_SECONDS = 30
"""Dagster allows 60."""

# Dagster passes this parameter itself, whenever it resolves a sensor's jobs.
warnings.filterwarnings("ignore", "Parameter `owners` of initializer `SensorDefinition", dg.BetaWarning)


def source_sensor(layout: Layout, jobs: Sequence[dg.JobDefinition], watch: bool, build: Build) -> dg.SensorDefinition:
    """`build` makes the definitions of a changed recipe, as a reload would."""
    glance = layout.names.scoped("glance")

    @dg.sensor(
        name=layout.names.scoped("sources"),
        jobs=jobs,
        description=f"Brings {describe_recipe(layout)} up to date whenever its files or settings change.",
        minimum_interval_seconds=layout.file.recipe.watch.interval,
        default_status=dg.DefaultSensorStatus.RUNNING if watch else dg.DefaultSensorStatus.STOPPED,
        required_resource_keys={glance},
    )
    def sources(context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        if busy := in_progress(context.instance, layout):
            return dg.SkipReason(f"Waiting for {busy}.")
        memory = Memory.of(context.cursor)
        if outdated := reload_if_changed(context, layout.file, build):
            requests, troubles, waits = [], [outdated], []
        else:
            # A plan lists each source once, and a context that is used for several ticks keeps its resources.
            tick = _Tick(layout, context.instance, getattr(context.resources, glance)(), memory)
            requests, troubles, waits = tick.requests(), tick.troubles, tick.waits
        for trouble in memory.untold(troubles):
            # `context.log` would write to the compute logs, where a code server need have no rights.
            logging.getLogger(__name__).warning(trouble)
        context.update_cursor(memory.model_dump_json())
        return requests or dg.SkipReason("\n".join([*troubles, *waits]) or "Everything is up to date.")

    return sources


class _Tick:
    def __init__(self, layout: Layout, instance: dg.DagsterInstance, plan: Plan, memory: Memory) -> None:
        self.layout, self.instance, self.plan, self.memory = layout, instance, plan, memory
        self.watch, self.now = layout.file.recipe.watch, time.time()
        self.waits: list[str] = []
        self.troubles: list[str] = []
        """What time alone may not put right."""

    def requests(self) -> list[dg.RunRequest]:
        sources = [name for name, dataset in self.layout.file.recipe.datasets.items() if dataset.source]
        for name in sources:
            with suppress(UserError, OSError):  # Looking meets the same fault, and reports it.
                self._choose_files(name)
        sight = look(self.layout, self.plan)
        names = self.memory.settled(sight.inputs, self.now, self.watch)
        self.troubles += sight.problems
        if moving := [name for name in sight.inputs if name not in names]:
            self.waits.append(f"Waiting to see that the inputs of {', '.join(moving)} are complete.")
        # While this stays the same, so does what is stale.
        situation = hash_json([[sight.inputs[name] for name in names], last_run(self.instance, self.layout)])[:16]
        requests: list[dg.RunRequest] = []
        if names and self.memory.idle != self._with_held(situation):
            for name in (name for name in self.layout.named if name in names):
                self.layout.register(self.instance, self.plan, name)
            try:
                requests = self._survey_and_launch(names, situation)
                self.memory.idle = "" if requests else self._with_held(situation)
            except (UserError, OSError) as error:
                self.troubles.append(f"The output cannot be read. {error}")
        for name in (name for name in sources if name in names):
            self.memory.arrivals.pop(name, None)
            if requests:
                self.memory.snapshots[name] = ListingSnapshot.of(self.plan.sources.files(name))
            else:
                self.memory.snapshots.pop(name, None)
        for step in self.memory.held(self.now):
            failures = self.memory.failures[step]
            failed = f"{step} did not finish in {failures.count} tr{'ies' if failures.count > 1 else 'y'}"
            if failures.retry_at:
                self.waits.append(f"{failed}, and will be tried again in {failures.retry_at - self.now:.0f} s.")
            else:
                self.troubles.append(f"{failed}, and waits for its inputs to change.")
            if failures.error:
                self.troubles.append(failures.error)
        if self.memory.lost:
            self.troubles.append("The survey of the store failed, and waits for the inputs to change. See its runs.")
        return requests

    def _choose_files(self, name: str) -> None:
        """Keeps to the files that are being worked on, or to the older ones of a source that does not come to rest."""
        files, published = self.plan.sources.files(name), partial(self.plan.publications.published_files, name)
        snapshot = self.memory.snapshots.pop(name, None)
        chosen = snapshot.select(files, published) if snapshot else None
        arrivals = self.memory.arrivals.get(name)
        if not chosen and arrivals and self.now - arrivals.since >= self.watch.settle + self.watch.max_wait:
            chosen = arrivals.last_listing.select_at_rest(files, published)
        since = arrivals.since if arrivals else self.now
        self.memory.arrivals[name] = Arrivals(since=since, last_listing=ListingSnapshot.of(files))
        if chosen:
            self.plan.sources.restrict_files(name, chosen)
            self.memory.snapshots[name] = self.plan.sources.snapshots[name]

    def _with_held(self, situation: str) -> str:
        return hash_json([situation, self.memory.held(self.now)])[:16]

    def _survey_and_launch(self, names: list[str], situation: str) -> list[dg.RunRequest]:
        tags, listings = {WAVE: situation}, listing_tags(self.layout, self.plan, names)
        runs = self.instance.get_runs(dg.RunsFilter(job_name=self.layout.names.scoped(SURVEY), tags=tags))
        if runs:
            stale = surveyed(self.layout, self.instance, runs[0].run_id) if runs[0].is_success else None
        else:
            stale = quick_survey(self.layout, self.plan, names, self.now + TICK_SECONDS - time.time())
        self.memory.lost = stale is None and len(runs) > self.watch.retries
        if stale is not None:
            return self._launch(stale, situation, listings)
        return [] if self.memory.lost else [survey_request(self.layout, names, tags | listings)]

    def _launch(self, stale: StaleWork, situation: str, listings: dict[str, str]) -> list[dg.RunRequest]:
        layout, memory = self.layout, self.memory
        ready = [str(step) for step in stale if stale.keys().isdisjoint(step.ancestors)]
        memory.judge(ready, self._canceled(), self._errors(), self.now, self.watch)
        keys = {scheme: layout.keys(self.instance, scheme) for scheme in layout.definitions}
        wave = next_wave(layout, stale, keys, [step for step in stale if str(step) in memory.held(self.now)])
        memory.launched = list(dict.fromkeys(str(step) for launch in wave for step in launch.steps))
        memory.wave = situation
        return [self._request(launch, listings) for launch in wave]

    def _canceled(self) -> list[str]:
        """A person who stops a run does not want it back."""
        stopped = dg.RunsFilter(statuses=[dg.DagsterRunStatus.CANCELED], tags={WAVE: self.memory.wave})
        keys = {key for run in self.instance.get_runs(stopped) for key in run.asset_selection or ()}
        return [str(step) for step in self.layout.steps if self.layout.names.step_key(step) in keys]

    def _errors(self) -> dict[str, str]:
        """What each step that failed in the last wave said."""
        failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], tags={WAVE: self.memory.wave})
        steps = {self.layout.names.op_name(step): str(step) for step in self.layout.steps}
        errors = {}
        for run_id in self.instance.get_run_ids(failed):
            for record in self.instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.STEP_FAILURE).records:
                event = record.event_log_entry.get_dagster_event()
                said = event.step_failure_data.user_failure_data
                if said and said.description and event.step_key in steps:
                    errors[steps[event.step_key]] = said.description[:ERROR_CHARS]
        return errors

    def _request(self, launch: Launch, listings: dict[str, str]) -> dg.RunRequest:
        return dg.RunRequest(
            job_name=self.layout.job_name(launch.scheme),
            asset_selection=list(map(self.layout.names.step_key, launch.steps)),
            tags=range_tags(launch.keys) | listings | {RECIPE: self.layout.names.namespace, WAVE: self.memory.wave},
        )
