"""The sensor that keeps the UI's picture of what is stale current. It is on from the start, and runs no step."""

import time
from contextlib import suppress
from functools import partial

import dagster as dg
from pydantic import BaseModel, ValidationError

from dj_assets.engine.plan import Plan
from dj_assets.graph.activity import OBSERVING, in_progress, last_run
from dj_assets.graph.descriptions import describe_recipe
from dj_assets.graph.layout import OBSERVE, Layout
from dj_assets.graph.reloading import Build, reload_if_changed
from dj_assets.graph.reporting import Reporter
from dj_assets.graph.sources import summarize
from dj_assets.graph.survey import is_small, survey, survey_request, within
from dj_assets.graph.syncing import sync
from dj_assets.graph.watching import Sight, look
from dj_assets.store.hashing import hash_json
from dj_assets.store.pointer import published_version
from dj_resources.errors import UserError

LOOK_SECONDS = 20
"""For listing the sources and asking the store. Dagster allows a tick 60."""
REPORT_SECONDS = 15
REST = 9
"""A look is followed by a pause of this many times its length, so that a large source is listed less often."""
RECHECK_SECONDS, RECHECK_REST = 60, 100
"""With no sign of a change, a small store is still asked for lost files: after this long, and this many times what
asking took."""


class Cursor(BaseModel):
    inputs: str = ""
    """A hash of the sources' listings and the settings, at the last look."""
    situation: str = ""
    """A hash of those, the publications and Dagster's events, when the UI last agreed with the store."""
    said: str = ""
    next_look: float = 0
    next_recheck: float = 0
    survey: str = ""
    """The last of its runs that it has seen the end of."""


def observer_sensor(layout: Layout, survey_job: dg.JobDefinition, build: Build) -> dg.SensorDefinition:
    glance = layout.names.scoped("glance")

    @dg.sensor(
        name=layout.names.display_name(OBSERVE),
        job=survey_job,
        description=f"Shows what is stale in {describe_recipe(layout)}. It spends no tokens and publishes nothing.",
        minimum_interval_seconds=layout.file.recipe.watch.observe_interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={glance},
    )
    def observe(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if outdated := reload_if_changed(context, layout.file, build):
            return dg.SkipReason(outdated)
        try:
            cursor = Cursor.model_validate_json(context.cursor or "{}")
        except ValidationError:  # Edited in the UI.
            cursor = Cursor()
        tags = {OBSERVING: layout.names.namespace}
        busy = in_progress(context.instance, layout)
        for record in context.instance.get_run_records(dg.RunsFilter(tags=tags), limit=1):
            if not record.dagster_run.is_finished:
                return dg.SkipReason(f"Run {record.dagster_run.run_id[:8]} is looking at the store.")
            _note_survey(record, cursor)
        needs_run = False
        if time.time() >= cursor.next_look:
            plan = getattr(context.resources, glance)(reads_sources=True)
            needs_run = not _look_in_tick(layout, plan, context.instance, cursor, is_busy=bool(busy)) and not busy
            said = f"{cursor.said}\nIt looks again after {busy}." if busy else cursor.said
        else:
            said = f"{cursor.said} The next look is in {cursor.next_look - time.time():.0f} s."
        context.update_cursor(cursor.model_dump_json())
        return survey_request(layout, layout.pipelines, tags, show=True) if needs_run else dg.SkipReason(said.strip())

    return observe


def _note_survey(record: dg.RunRecord, cursor: Cursor) -> None:
    """Rests after a run as after a look in a tick. One that failed is then made again."""
    run = record.dagster_run
    if run.run_id == cursor.survey:
        return
    cursor.survey, cursor.said = run.run_id, f"Run {run.run_id[:8]} has looked at the store."
    if record.start_time and record.end_time:
        cursor.next_look = max(cursor.next_look, record.end_time + REST * (record.end_time - record.start_time))
    if not run.is_success:
        cursor.situation, cursor.said = "", f"Run {run.run_id[:8]} did not finish looking at the store."


def _look_in_tick(layout: Layout, plan: Plan, instance: dg.DagsterInstance, cursor: Cursor, is_busy: bool) -> bool:
    """Updates the UI and the cursor. Gives False if that would take too long, and so needs a run.

    While a run of the recipe is in progress, it only marks what a change to the inputs has made stale.
    """
    began = time.monotonic()
    found = within(LOOK_SECONDS, plan, partial(_look_at_inputs, layout, plan))
    cursor.next_look = time.time() + REST * (time.monotonic() - began)
    if found is None:
        return False
    sight, versions = found
    inputs = hash_json([sight.inputs, sight.problems])
    situation = hash_json([inputs, versions, _last_events(layout, instance)])
    is_known = inputs == cursor.inputs if is_busy else situation == cursor.situation
    if is_known and (is_busy or time.time() < cursor.next_recheck):
        return True
    cursor.inputs, cursor.situation = inputs, "" if is_busy else situation
    is_answered = within(began + LOOK_SECONDS - time.monotonic(), plan, partial(_ask_store, layout, plan, sight))
    cursor.next_recheck = time.time() + max(RECHECK_SECONDS, RECHECK_REST * (time.monotonic() - began))
    if not is_answered:
        return is_known
    deadline = time.monotonic() + REPORT_SECONDS
    findings = sync(Reporter(layout, plan, instance), layout.pipelines, deadline, marks_only=is_busy)
    # Events of its own change the situation, so one more look follows, and finds nothing to report.
    if not findings.is_finished:
        cursor.situation = ""
    cursor.said = "\n".join([*dict.fromkeys(findings.problems), summarize(findings)])
    return True


def _look_at_inputs(layout: Layout, plan: Plan) -> tuple[Sight, str]:
    """Lists the inputs, and hashes the published versions, which a run with another Dagster database may change."""
    sight = look(layout, plan)
    try:
        versions: object = [published_version(plan.store.output, name) for name in layout.pipelines]
    except (UserError, OSError) as error:
        versions = str(error)
    return sight, hash_json(versions)


def _last_events(layout: Layout, instance: dg.DagsterInstance) -> list[object]:
    keys = [key for step in layout.steps for key in (layout.names.step_key(step), *layout.outside_keys(step))]
    events = [record.asset_entry.last_materialization_storage_id or 0 for record in instance.get_asset_records(keys)]
    return [last_run(instance, layout), sorted(events)]


def _ask_store(layout: Layout, plan: Plan, sight: Sight) -> bool:
    """Has the plan look up every result, unless there are too many."""
    names = sight.inputs
    if not is_small(layout, plan, names):
        return False
    with suppress(UserError, OSError):  # Syncing meets the same fault, and shows it.
        survey(layout, plan, names)
    return True
