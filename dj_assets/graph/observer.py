"""The sensor that keeps the UI's picture of what is stale current. It is always on, and computes nothing."""

import time
from contextlib import suppress
from functools import partial

import dagster as dg
from pydantic import BaseModel, ValidationError

from dj_assets.graph.activity import in_progress, last_run
from dj_assets.graph.descriptions import describe_recipe
from dj_assets.graph.layout import OBSERVE, Layout
from dj_assets.graph.reloading import Build, reload_if_changed
from dj_assets.graph.reporting import Reporter
from dj_assets.graph.sources import summarize
from dj_assets.graph.survey import is_small, survey, survey_request, within
from dj_assets.graph.syncing import sync
from dj_assets.graph.watching import look
from dj_assets.plan.plan import Plan
from dj_assets.stages.export.pointer import published_version
from dj_assets.store.hashing import hash_json
from dj_resources.errors import UserError

LOOK_SECONDS = 20
"""For listing the sources and asking the store. Dagster allows a tick 60."""
REPORT_SECONDS = 15
REST = 9
"""A look is followed by a pause of this many times its length, so that a large source is listed less often."""


class Cursor(BaseModel):
    situation: str = ""
    """A hash of the inputs, the publications and Dagster's events, when the UI last agreed with the store."""
    said: str = ""
    next_look: float = 0


def observer_sensor(layout: Layout, survey_job: dg.JobDefinition, build: Build) -> dg.SensorDefinition:
    glance = layout.names.scoped("glance")

    @dg.sensor(
        name=layout.names.for_people(OBSERVE),
        job=survey_job,
        description=f"Shows what is stale in {describe_recipe(layout)}. It spends no tokens and publishes nothing.",
        minimum_interval_seconds=layout.file.recipe.watch.observe_interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={glance},
    )
    def observe(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if busy := in_progress(context.instance, layout):
            return dg.SkipReason(f"Waiting for {busy}.")
        if outdated := reload_if_changed(context, layout.file, build):
            return dg.SkipReason(outdated)
        try:
            cursor = Cursor.model_validate_json(context.cursor or "{}")
        except ValidationError:  # Edited in the UI.
            cursor = Cursor()
        if time.time() < cursor.next_look:
            return dg.SkipReason(f"{cursor.said} The next look is in {cursor.next_look - time.time():.0f} s.")
        plan = getattr(context.resources, glance)(reads_sources=True)
        needs_run = not _look_in_tick(layout, plan, context.instance, cursor)
        if needs_run:
            cursor.said = "A run has looked at the store."
        context.update_cursor(cursor.model_dump_json())
        return survey_request(layout, layout.pipelines, {}, show=True) if needs_run else dg.SkipReason(cursor.said)

    return observe


def _look_in_tick(layout: Layout, plan: Plan, instance: dg.DagsterInstance, cursor: Cursor) -> bool:
    """Updates the UI and the cursor. Gives False if that would take too long, and so needs a run."""
    began = time.monotonic()
    inputs = within(LOOK_SECONDS, plan, partial(_hash_inputs, layout, plan))
    cursor.next_look = time.time() + REST * (time.monotonic() - began)
    if inputs is None:
        return False
    situation = hash_json([inputs, _last_events(layout, instance)])
    if situation == cursor.situation:
        return True
    if not within(began + LOOK_SECONDS - time.monotonic(), plan, partial(_ask_store, layout, plan)):
        cursor.situation = situation
        return False
    findings = sync(Reporter(layout, plan, instance), layout.pipelines, time.monotonic() + REPORT_SECONDS)
    # Events of its own change the situation, so one more look follows, and finds nothing to report.
    cursor.situation = situation if findings.is_finished else ""
    cursor.said = "\n".join([*dict.fromkeys(findings.problems), summarize(findings)])
    return True


def _hash_inputs(layout: Layout, plan: Plan) -> str:
    """It covers the published versions, since a run elsewhere may share the output and not Dagster's database."""
    sight = look(layout, plan)
    try:
        versions: object = [published_version(plan.output, name) for name in layout.pipelines]
    except (UserError, OSError) as error:
        versions = str(error)
    return hash_json([sight.inputs, sight.problems, versions])


def _last_events(layout: Layout, instance: dg.DagsterInstance) -> list[object]:
    keys = [key for step in layout.steps for key in (layout.names.step_key(step), *layout.outside_keys(step))]
    events = [record.asset_entry.last_materialization_storage_id or 0 for record in instance.get_asset_records(keys)]
    return [last_run(instance, layout), sorted(events)]


def _ask_store(layout: Layout, plan: Plan) -> bool:
    """Has the plan look up every result, unless there are too many."""
    names = look(layout, plan).inputs
    if not is_small(layout, plan, names):
        return False
    with suppress(UserError, OSError):  # Syncing meets the same fault, and shows it.
        survey(layout, plan, names)
    return True
