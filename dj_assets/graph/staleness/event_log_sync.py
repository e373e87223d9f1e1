"""Makes Dagster's UI agree with the store on what is stale. It computes no step and writes nothing to the store.

The *store* is the results that are saved in the output folder. A partition is fresh if the store has all its results
for the current inputs and settings, and otherwise stale. A *marker* is a data version on a partition of the source
asset, which makes Dagster show what depends on that partition as unsynced. `data_versions.py` explains markers.

For each dataset or blend, a sync sets and clears the markers, says on the source asset what is stale and why, and
reports the partitions that are fresh but are not shown so. A *key* is a partition's, unless it is an `AssetKey`.
"""

import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from dj_assets.engine.reasons import why_computed, why_stale
from dj_assets.engine.status import step_status
from dj_assets.engine.step import PieceStep, Step
from dj_assets.graph.compat.event_log import latest_event_ids, latest_materialization
from dj_assets.graph.compat.runs import instance_folder
from dj_assets.graph.compat.sqlite import fast_event_log
from dj_assets.graph.metadata.escaping import escape_unstorable
from dj_assets.graph.metadata.sources import (
    StaleStep,
    files_by_partition,
    problem_summary,
    source_partition_metadata,
    source_summary,
    steps_listed_as_stale,
)
from dj_assets.graph.staleness.data_versions import Marker, marker_tags
from dj_assets.graph.staleness.materialization_reporter import MaterializationReporter, StepState
from dj_assets.graph.staleness.reported_state import read_reported_source
from dj_assets.graph.structure.partitions import PartitionKey
from dj_assets.graph.structure.recipe_graph import short_hash
from dj_assets.sync_note import forget_sync
from dj_resources.errors import UserError

FILES_TAG = "dj_assets/files"
"""On an observation of a source: a hash of the partition's files."""
SUMMARY_TAG = "dj_assets/summary"
"""On an observation of a source: a hash of all that the source's Overview shows."""
PARTITIONS_EXPLAINED = 200
"""The most stale partitions of a dataset that each get an event with their reason."""


@dataclass
class SyncResult:
    stale: list[StaleStep] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """An error message for each dataset or blend whose inputs or output cannot be read."""
    is_finished: bool = True
    """False if some fresh partitions may not have been reported yet."""

    def summary(self) -> str:
        """Return one sentence that names the stale steps."""
        if self.stale:
            return f"Stale: {', '.join(stale.step for stale in self.stale)}."
        return "Nothing else is stale." if self.problems else "Everything is up to date."


def sync_event_log(
    reporter: MaterializationReporter,
    names: Collection[str],
    deadline: float = math.inf,
    always_observe: bool = False,
    markers_only: bool = False,
) -> SyncResult:
    """Mark what is stale in the named datasets and blends, and report what is fresh but is not shown so.

    Args:
        deadline: When to stop reporting, by `time.monotonic`. A later call goes on from there.
        always_observe: Report an observation even if nothing has changed, for a person who has asked for one.
        markers_only: Leave materializations, and the removal of partitions, to a run that is in progress.
    """
    result = SyncResult()
    reporter.plan.invalidate()
    with fast_event_log(reporter.instance):
        for name in reporter.graph.pipelines:
            if name in names:
                _PipelineSync(reporter, name, result).sync(deadline, always_observe, markers_only)
    if result.stale or result.problems:
        forget_sync(instance_folder(reporter.instance), reporter.graph.file)
    return result


class _PipelineSync:
    """Syncs one dataset or blend, and adds what it finds to a `SyncResult`."""

    def __init__(self, reporter: MaterializationReporter, name: str, result: SyncResult) -> None:
        self.reporter = reporter
        self.graph = reporter.graph
        self.plan = reporter.plan
        self.instance = reporter.instance
        self.name = name
        self.result = result
        self.pipeline = self.graph.pipelines[name]
        self.source_key = self.graph.source_key(name)
        self.source = read_reported_source(self.instance, self.source_key)
        """The source asset as Dagster showed it before this sync."""

    def sync(self, deadline: float, always_observe: bool, markers_only: bool) -> None:
        try:
            self._register_partitions(remove=not markers_only)
            states = [self.reporter.read_state(step) for step in self.pipeline.steps]
            stale_steps = [self._describe_stale(state.step) for state in states if state.stale]
        except (UserError, OSError) as error:
            self._report_problem(str(error))
            return
        self.result.stale += stale_steps
        source_partitions = self._source_partitions()
        markers = self._choose_markers(states, source_partitions)
        has_summary_changed = self._observe_source(markers, stale_steps, always_observe)
        if has_summary_changed:
            self._explain_stale_partitions(states)
        if markers_only:
            self.result.is_finished = False
        else:
            self._report_fresh_partitions(states, markers, source_partitions, deadline)

    def _register_partitions(self, remove: bool) -> None:
        partitions = self.graph.partitions
        for scheme in dict.fromkeys(partitions.scheme(step) for step in self.pipeline.steps):
            if scheme:
                partitions.register(self.instance, self.plan, scheme, remove)

    def _describe_stale(self, step: Step) -> StaleStep:
        return StaleStep(str(step), step_status(self.plan, step).partitions, why_stale(self.plan, step))

    def _source_partitions(self) -> Sequence[str]:
        return self.graph.partitions.keys(self.instance, self.graph.source_scheme(self.name))

    def _source_partition_of(self, step: Step, key: PartitionKey, source_partitions: Sequence[str]) -> str:
        """Return the partition of the source that one of a step's partitions depends on."""
        if key and self.graph.follows_source_partitions(step):
            return key
        return source_partitions[-1]

    def _choose_markers(self, states: Iterable[StepState], source_partitions: Sequence[str]) -> dict[str, Marker]:
        """Return the marker that each partition of the source should have.

        A partition loses its marker when nothing that depends on it is stale. It needs a new one if a stale partition
        would otherwise show as fresh. A partition that was never materialized, or has an old code version, never does.
        """
        markers: dict[str, Marker] = dict.fromkeys(source_partitions)
        in_need_of_marker = set()
        for state in states:
            code_version = self.graph.code_version(state.step)
            for key in state.stale:
                source_partition = self._source_partition_of(state.step, key, source_partitions)
                marker = self.source.marker(source_partition)
                markers[source_partition] = marker
                stamp = state.reported.stamps.get(key)
                if stamp and stamp.code_version == code_version and not stamp.is_unsynced_by(marker):
                    in_need_of_marker.add(source_partition)
        return markers | dict.fromkeys(in_need_of_marker, self.source.latest_event_id)

    def _observe_source(
        self, markers: Mapping[str, Marker], stale_steps: Sequence[StaleStep], always_observe: bool
    ) -> bool:
        """Observe the source's partitions whose marker or files have changed. Return whether the summary changed."""
        files = files_by_partition(self.graph, self.plan, self.name)
        file_hashes = {key: short_hash(files.get(key, {})) for key in markers}
        summary_hash = short_hash([stale_steps, file_hashes])
        has_summary_changed = not self._shows_summary(summary_hash)
        changed_keys = []
        for key, marker in markers.items():
            previous = self.source.observations.get(key)
            have_files_changed = previous.tags.get(FILES_TAG) != file_hashes[key] if previous else key in files
            if have_files_changed or marker != self.source.marker(key):
                changed_keys.append(key)
        if not changed_keys and (has_summary_changed or always_observe):
            changed_keys = [next(iter(files or markers))]  # Any partition can carry the summary.
        for key in changed_keys:
            metadata = source_partition_metadata(files.get(key, {})) if files else {}
            if key == changed_keys[-1]:  # The Overview shows the last event.
                metadata = source_summary(self.graph, stale_steps, files) | metadata
            tags = marker_tags(markers[key]) | {FILES_TAG: file_hashes[key], SUMMARY_TAG: summary_hash}
            self._observe(self.source_key, key, metadata, tags)
        return has_summary_changed

    def _shows_summary(self, summary_hash: str) -> bool:
        return self.source.latest is not None and self.source.latest.tags.get(SUMMARY_TAG) == summary_hash

    def _explain_stale_partitions(self, states: Iterable[StepState]) -> None:
        """Put the reason on the page of each stale partition that has been materialized before."""
        stale_partitions = []
        for state in states:
            stale_partitions += [(state, key) for key in state.stale if key in state.reported.stamps]
        for state, key in stale_partitions[:PARTITIONS_EXPLAINED]:
            pieces = [piece for piece in state.stale[key] if piece]
            reason = why_computed(self.plan, state.step, pieces)
            self._observe(self.graph.names.step_key(state.step), key, {"stale": escape_unstorable(reason)}, {})

    def _report_fresh_partitions(
        self,
        states: Iterable[StepState],
        markers: Mapping[str, Marker],
        source_partitions: Sequence[str],
        deadline: float,
    ) -> None:
        event_after_markers = self.source.latest_event_id
        if any(marker is not None for marker in markers.values()):
            event_after_markers = read_reported_source(self.instance, self.source_key).latest_event_id
        previously_stale = steps_listed_as_stale(self.source.latest)
        for state in states:
            if time.monotonic() > deadline:
                self.result.is_finished = False
                return
            step = state.step
            step_markers = {
                key: markers[self._source_partition_of(step, key, source_partitions)] for key in state.fresh
            }
            forced_keys = self._keys_explained_as_stale(step) if str(step) in previously_stale else set()
            self.reporter.report_fresh(state, step_markers, event_after_markers, forced_keys)

    def _keys_explained_as_stale(self, step: Step) -> set[str]:
        """Return the partitions whose pages still give a reason for being stale, until they are reported again."""
        if not isinstance(step, PieceStep):
            return set()
        asset = self.graph.names.step_key(step)
        observed = latest_event_ids(self.instance, asset, dg.DagsterEventType.ASSET_OBSERVATION)
        materialized = latest_event_ids(self.instance, asset, dg.DagsterEventType.ASSET_MATERIALIZATION)
        return {key for key, event_id in observed.items() if event_id > materialized.get(key, 0)}

    def _report_problem(self, problem: str) -> None:
        """Show an error on the source. Nothing is known of the partitions, but the publish cannot count as fresh."""
        self.result.problems.append(problem)
        source_partitions = self._source_partitions()
        summary_hash = short_hash(problem)
        if not source_partitions or self._shows_summary(summary_hash):
            return
        publish_key = self.graph.names.step_key(self.pipeline.final)
        is_published = latest_materialization(self.instance, publish_key) is not None
        marker = self.source.latest_event_id if is_published else None
        tags = marker_tags(marker) | {SUMMARY_TAG: summary_hash}
        self._observe(self.source_key, source_partitions[-1], problem_summary(problem, self.source.latest), tags)

    def _observe(self, asset: dg.AssetKey, key: PartitionKey, metadata: dict[str, Any], tags: dict[str, str]) -> None:
        observation = dg.AssetObservation(asset, partition=key, metadata=metadata, tags=tags)
        self.instance.report_runless_asset_event(observation)
