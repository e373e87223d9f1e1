"""Reports a step's fresh partitions to Dagster as materialized, and leaves alone those that the UI shows correctly.

Each event costs time, so a run over all partitions reports only those that changed.

A partition is *fresh* if all its results are in the *store*, in the output folder. A *unit* is what one result is for:
a piece of the source, or None for the whole dataset. A *key* names a partition, and is None for an unpartitioned step.
A *stamp* records what a materialization was reported with, and a *marker* on the source asset makes it show as
unsynced. `data_versions.py` explains both.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import dagster as dg

from dj_assets.engine.pieces import Unit
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import StepOutcome
from dj_assets.engine.step import PieceStep, Step
from dj_assets.graph.compat.event_log import latest_event_ids, latest_materialization, report_planned, unfulfilled_plans
from dj_assets.graph.compat.sqlite import batched_events
from dj_assets.graph.metadata.materializations import (
    Metadata,
    dataset_step_metadata,
    is_reusable,
    is_total,
    partition_metadata,
    speed_metadata,
    totals_metadata,
    usage_metadata,
)
from dj_assets.graph.staleness.data_versions import (
    BEFORE_ALL_MARKERS,
    DataVersions,
    Marker,
    VersionStamp,
    hash_input_versions,
    materialization_tags,
    read_input_versions,
)
from dj_assets.graph.staleness.reported_state import ReportedStep, read_reported_step
from dj_assets.graph.structure.partitions import PartitionKey
from dj_assets.graph.structure.recipe_graph import RecipeGraph, short_hash
from dj_assets.store.records import Result

TOTALS_TAG = "dj_assets/totals"
"""On the materialization that carries an asset's totals: a hash of the results that they add up."""


@dataclass
class StepState:
    """Some or all of a step's partitions, as the store has them and as Dagster shows them."""

    step: Step
    fresh: dict[PartitionKey, dict[Unit, Result]]
    """The results of each partition that has nothing stale."""
    stale: dict[PartitionKey, list[Unit]]
    """The stale pieces of each remaining partition."""
    has_all_pieces: bool
    """Whether these partitions hold all the step's pieces."""
    reported: ReportedStep


@dataclass(frozen=True)
class CompletedWork:
    """What a run has just done in a step."""

    outcome: StepOutcome
    seconds: float
    reason: str = ""
    """Why an unpartitioned step was computed, which can only be found out beforehand."""


NO_WORK = CompletedWork(StepOutcome({}), seconds=0)


class MaterializationReporter:
    """Writes materializations to Dagster's event log, in the run of `context` or else in no run."""

    def __init__(
        self, graph: RecipeGraph, plan: Plan, instance: dg.DagsterInstance, context: dg.OpExecutionContext | None = None
    ) -> None:
        self.graph = graph
        self.plan = plan
        self.instance = instance
        self._context = context
        self._already_reported: dict[Step, ReportedStep] = plan.memo.get("reported steps", dict)
        """What Dagster shows of each step that was reported with this plan, which saves reading it back."""

    def read_state(self, step: Step, keys: Collection[str] | None = None) -> StepState:
        """Return the state of a step in these partitions, or in all."""
        partitions = self.graph.partitions
        engine_partitions = partitions.to_engine(step, keys)
        results: dict[PartitionKey, dict[Unit, Result]] = defaultdict(dict)
        stale: dict[PartitionKey, list[Unit]] = defaultdict(list)
        if isinstance(step, PieceStep) and partitions.scheme(step) is None:
            # A numbered partition exists even if no piece falls in it, and is then fresh.
            for numbered_key in keys or partitions.keys(self.instance, None):
                results[numbered_key] = {}
        for unit, result in self.plan.results(step, engine_partitions).items():
            key = partitions.key_of(step, unit) if unit else None
            if result:
                results[key][unit] = result
            else:
                stale[key].append(unit)
        return StepState(
            step,
            fresh={key: partition_results for key, partition_results in results.items() if key not in stale},
            stale=dict(stale),
            has_all_pieces=engine_partitions is None or self.plan.covers(step, engine_partitions),
            reported=self._already_reported.get(step) or self._read_reported(step),
        )

    def report_work(self, step: Step, keys: Collection[str] | None, work: CompletedWork) -> None:
        """Report a step that has just run: the fresh partitions among `keys`, or without keys, those that changed."""
        state = self.read_state(step, keys)
        versions = read_input_versions(self.instance, self.graph, step)
        is_asked_for_by_name = keys is not None or not isinstance(step, PieceStep)
        worked_keys = set()
        source_event_ids = {}
        for key, results in state.fresh.items():
            if is_asked_for_by_name or not work.outcome.computed.isdisjoint(results):
                worked_keys.add(key)
            if key in worked_keys or self._is_outdated(state, key, versions):
                source_event_ids[key] = BEFORE_ALL_MARKERS
        self._report(state, source_event_ids, versions, work, worked_keys)

    def report_fresh(
        self,
        state: StepState,
        markers: Mapping[PartitionKey, Marker],
        after_markers: int,
        forced_keys: Collection[PartitionKey],
    ) -> None:
        """Report each fresh partition that Dagster shows as missing, unsynced or failed, or with other results.

        Args:
            markers: For each fresh partition, the marker on the source's partition that it depends on.
            after_markers: The id of an event of the source that comes after all those markers.
            forced_keys: Partitions to report if they are fresh, whatever Dagster shows.
        """
        versions = read_input_versions(self.instance, self.graph, state.step)
        keys = []
        for key in state.fresh:
            is_due = key in forced_keys or self._is_outdated(state, key, versions)
            if is_due or not state.reported.stamps[key].points_correctly_for(markers[key]):
                keys.append(key)
        if not keys and self._has_outdated_overview(state):
            keys = _in_reporting_order(state, state.fresh)[-1:]
        source_event_ids = {key: BEFORE_ALL_MARKERS if markers[key] is None else after_markers for key in keys}
        self._report(state, source_event_ids, versions)

    def report_failed(self, step: Step, keys: Iterable[PartitionKey]) -> None:
        """Log that this run plans to materialize these partitions, so that they show as failed once it has failed."""
        self._already_reported.pop(step, None)
        for key in keys:
            report_planned(self.instance, self._context, self.graph.names.step_key(step), key)

    def _read_reported(self, step: Step) -> ReportedStep:
        run_id = self._context.run_id if self._context else None
        return read_reported_step(self.instance, self.graph.names.step_key(step), isinstance(step, PieceStep), run_id)

    def _make_stamp(
        self, state: StepState, key: PartitionKey, versions: DataVersions, source_event_id: int
    ) -> VersionStamp:
        return VersionStamp(
            code_version=self.graph.code_version(state.step),
            results_hash=self._hash_results(state.step, state.fresh[key]),
            inputs_hash=hash_input_versions(versions),
            source_event_id=source_event_id,
        )

    def _hash_results(self, step: Step, units: Iterable[Unit]) -> str:
        return short_hash([self.plan.fingerprint(step, unit) for unit in units])

    def _hash_all_results(self, step: Step) -> str:
        return self._hash_results(step, self.plan.results(step))

    def _is_outdated(self, state: StepState, key: PartitionKey, versions: DataVersions) -> bool:
        """Return whether Dagster shows a fresh partition as missing or failed, or with another stamp."""
        stamp = state.reported.stamps.get(key)
        if stamp is None or key in state.reported.failed:
            return True
        return stamp != self._make_stamp(state, key, versions, stamp.source_event_id)

    def _has_outdated_overview(self, state: StepState) -> bool:
        """Return whether a step is all fresh, while its Overview tells of a failure or has old totals."""
        if state.stale:
            return False
        latest = state.reported.latest
        if None in state.reported.failed or latest is None or not latest.tags:
            return True
        return latest.tags.get(TOTALS_TAG) != self._hash_all_results(state.step)

    def _report(
        self,
        state: StepState,
        source_event_ids: Mapping[PartitionKey, int],
        versions: DataVersions,
        work: CompletedWork | None = None,
        worked_keys: Collection[PartitionKey] = (),
    ) -> None:
        """Report the partitions in `source_event_ids`, each pointing at its event id, and update `state.reported`."""
        step = state.step
        asset = self.graph.names.step_key(step)
        keys = _in_reporting_order(state, source_event_ids)
        events = []
        for key in keys:
            stamp = self._make_stamp(state, key, versions, source_event_ids[key])
            metadata = self._metadata(state, key, stamp, work if key in worked_keys else None)
            tags = materialization_tags(self.graph, step, stamp, versions)
            if key == keys[-1]:  # The Overview shows the last event.
                totals, totals_tags = self._totals(state)
                usage = usage_metadata(work.outcome.usage) if work else {}
                metadata = totals | usage | metadata
                tags |= totals_tags
            events.append(dg.AssetMaterialization(asset, partition=key, metadata=metadata, tags=tags))
            state.reported.stamps[key] = stamp
        if events:
            self._log_events(step, events)
            state.reported.latest = events[-1]
            state.reported.failed -= {*keys, None}
        self._already_reported[step] = state.reported

    def _log_events(self, step: Step, events: Sequence[dg.AssetMaterialization]) -> None:
        keys_to_plan = self._keys_planned_by_other_runs(step)

        def log(event: dg.AssetMaterialization) -> None:
            if event.partition in keys_to_plan:
                report_planned(self.instance, self._context, event.asset_key, event.partition)
            if self._context:
                self._context.log_event(event)
            else:
                self.instance.report_runless_asset_event(event)

        with batched_events(self.instance):
            for event in events[:-1]:
                log(event)
        log(events[-1])  # An event in a batch cannot become the asset's latest.

    def _keys_planned_by_other_runs(self, step: Step) -> set[str]:
        """Return the partitions that an earlier run planned, which have to be planned again before they are reported.

        A partition's page tells of a failure for as long as the last run to have planned it is one that failed.
        """
        if not isinstance(step, PieceStep):
            return set()
        asset = self.graph.names.step_key(step)
        planned = set(latest_event_ids(self.instance, asset, dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED))
        if not planned or self._context is None:
            return planned
        planning_runs = unfulfilled_plans(self.instance, asset)
        return {key for key in planned if planning_runs.get(key) != self._context.run_id}

    def _metadata(
        self, state: StepState, key: PartitionKey, stamp: VersionStamp, work: CompletedWork | None
    ) -> Metadata:
        """Return one partition's metadata. `work` is None if the current run did nothing in that partition."""
        step = state.step
        results = state.fresh[key]
        if work is None:
            previous_stamp = state.reported.stamps.get(key)
            if results and previous_stamp and previous_stamp.results_hash == stamp.results_hash:
                return self._previous_metadata(step, key)
            work = NO_WORK
        outcome = StepOutcome(results, work.outcome.computed & results.keys())
        if not isinstance(step, PieceStep):
            return dataset_step_metadata(self.plan, step, outcome, work.reason, work.seconds)
        metadata = partition_metadata(self.plan, step, outcome)
        if outcome.computed:
            metadata |= speed_metadata(self.plan, step, work.outcome, work.seconds)
        return metadata

    def _previous_metadata(self, step: Step, key: PartitionKey) -> Metadata:
        previous = latest_materialization(self.instance, self.graph.names.step_key(step), key)
        if previous is None:
            return {}
        return {label: value for label, value in previous.metadata.items() if is_reusable(label)}

    def _totals(self, state: StepState) -> tuple[Metadata, dict[str, str]]:
        """Return the totals and their tags. While any piece is stale, or left to another run, the last totals stay."""
        if state.has_all_pieces and not state.stale:
            tags = {TOTALS_TAG: self._hash_all_results(state.step)}
            return totals_metadata(self.graph, self.plan, state.step), tags
        latest = state.reported.latest
        if latest is None:
            return {}, {}
        return {label: value for label, value in latest.metadata.items() if is_total(label)}, {}


def _in_reporting_order(state: StepState, keys: Collection[PartitionKey]) -> list[PartitionKey]:
    """Return these fresh partitions with the empty ones first, so that the last event has something to show."""
    empty_keys = [key for key, results in state.fresh.items() if key in keys and not results]
    other_keys = [key for key, results in state.fresh.items() if key in keys and results]
    return empty_keys + other_keys
