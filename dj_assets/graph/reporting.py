"""Reports a step's fresh partitions to Dagster as materialized. Those that it already shows are left alone."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import dagster as dg

from dj_assets.engine.pieces import Unit
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import StepOutcome
from dj_assets.engine.step import PieceStep, Step
from dj_assets.graph import compat, metadata
from dj_assets.graph.data_versions import BEFORE_ALL_MARKS, Stamp, hash_versions, input_versions, provenance_tags
from dj_assets.graph.layout import Layout
from dj_assets.graph.shown import PartitionKey, ShownStep, last_metadata, read_step
from dj_assets.graph.sqlite import in_one_transaction
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result

TOTALS_TAG = "dj_assets/totals"
"""On the materialization that has an asset's totals: a hash of the results that they add up."""


@dataclass
class StepState:
    """A step in some partitions or in all, as the store has it and as Dagster shows it."""

    step: Step
    fresh: dict[PartitionKey, dict[Unit, Result]]
    stale: dict[PartitionKey, list[Unit]]
    has_all_pieces: bool
    shown: ShownStep


@dataclass(frozen=True)
class Work:
    """What a run has just done in a step."""

    outcome: StepOutcome
    seconds: float
    why: str = ""
    """Why a merge was computed, which has to be asked beforehand."""


class Reporter:
    """Writes materializations to Dagster's event log, in the run of `context` or in no run."""

    def __init__(
        self, layout: Layout, plan: Plan, instance: dg.DagsterInstance, context: dg.OpExecutionContext | None = None
    ) -> None:
        self.layout, self.plan, self.instance, self.context = layout, plan, instance, context
        self._reported: dict[Step, ShownStep] = plan.memo.get("reported", dict)
        """What Dagster shows of each step that this run has reported, which spares reading it back."""

    def state(self, step: Step, keys: Collection[str] | None = None) -> StepState:
        partitions = self.layout.partitions(step, keys)
        results: dict[PartitionKey, dict[Unit, Result]] = {}
        stale: dict[PartitionKey, list[Unit]] = defaultdict(list)
        if isinstance(step, PieceStep) and not self.layout.scheme(step):  # A numbered partition may have no piece.
            results = {key: {} for key in keys or self.layout.keys(self.instance, None)}
        for unit, result in self.plan.results(step, partitions).items():
            key = self.layout.key_of(step, unit) if unit else None
            if result:
                results.setdefault(key, {})[unit] = result
            else:
                stale[key].append(unit)
        return StepState(
            step,
            fresh={key: found for key, found in results.items() if key not in stale},
            stale=dict(stale),
            has_all_pieces=partitions is None or self.plan.covers(step, partitions),
            shown=self._reported.get(step) or self._read(step),
        )

    def _read(self, step: Step) -> ShownStep:
        run_id = self.context.run_id if self.context else None
        return read_step(self.instance, self.layout.names.step_key(step), isinstance(step, PieceStep), run_id)

    def report_work(self, step: Step, keys: Collection[str] | None, work: Work) -> None:
        """Reports the partitions that the run named, or if it named none, those that have changed."""
        state = self.state(step, keys)
        worked = {
            key
            for key, results in state.fresh.items()
            if keys is not None or key is None or not work.outcome.computed.isdisjoint(results)
        }
        versions = input_versions(self.instance, self.layout, step)
        outdated = {key for key in state.fresh if self._is_outdated(state, key, versions)}
        self._report(state, dict.fromkeys(worked | outdated, BEFORE_ALL_MARKS), versions, work, worked)

    def report_fresh(
        self, state: StepState, marks: Mapping[PartitionKey, int | None], pointer: int, also: Collection[PartitionKey]
    ) -> None:
        """Reports each fresh partition that Dagster shows as missing, unsynced or failed, or with other results.

        `marks` has the source's mark for each partition, and `pointer` is an event that comes after them all.
        The fresh ones among `also` are reported in any case.
        """
        versions = input_versions(self.instance, self.layout, state.step)
        keys = [
            key
            for key in state.fresh
            if key in also
            or self._is_outdated(state, key, versions)
            or not state.shown.stamps[key].is_clear_of(marks[key])
        ]
        if not keys and not state.stale and (None in state.shown.failed or self._has_outdated_totals(state)):
            keys = _in_order(state, state.fresh)[-1:]
        self._report(state, {key: BEFORE_ALL_MARKS if marks[key] is None else pointer for key in keys}, versions)

    def report_failed(self, step: Step, keys: Iterable[PartitionKey]) -> None:
        """Plans these partitions in the current run, so that they show as failed once it has failed."""
        self._reported.pop(step, None)
        for key in keys:
            compat.report_planned(self.instance, self.context, self.layout.names.step_key(step), key)

    def _stamp(self, state: StepState, key: PartitionKey, versions: Mapping[dg.AssetKey, str], pointer: int) -> Stamp:
        results = self._hash_results(state.step, state.fresh[key])
        return Stamp(self.layout.code_version(state.step), results, hash_versions(versions), pointer)

    def _hash_results(self, step: Step, units: Iterable[Unit]) -> str:
        return hash_json([self.plan.fingerprint(step, unit) for unit in units])[:16]

    def _is_outdated(self, state: StepState, key: PartitionKey, versions: Mapping[dg.AssetKey, str]) -> bool:
        stamp = state.shown.stamps.get(key)
        return stamp is None or key in state.shown.failed or stamp != self._stamp(state, key, versions, stamp.pointer)

    def _has_outdated_totals(self, state: StepState) -> bool:
        latest = state.shown.latest
        shown = (latest.tags or {}).get(TOTALS_TAG) if latest else None
        return shown != self._hash_results(state.step, self.plan.results(state.step))

    def _report(
        self,
        state: StepState,
        pointers: Mapping[PartitionKey, int],
        versions: Mapping[dg.AssetKey, str],
        work: Work | None = None,
        worked: Collection[PartitionKey] = (),
    ) -> None:
        step, keys = state.step, _in_order(state, pointers)
        events = []
        for key in keys:
            stamp = self._stamp(state, key, versions, pointers[key])
            entries = self._metadata(state, key, stamp, work if key in worked else None)
            tags = provenance_tags(self.layout, step, stamp, versions)
            if key == keys[-1]:  # The Overview shows the last event.
                totals, totals_tags = self._totals(state, work)
                entries, tags = totals | entries, tags | totals_tags
            asset = self.layout.names.step_key(step)
            events.append(dg.AssetMaterialization(asset, partition=key, metadata=entries, tags=tags))
            state.shown.stamps[key] = stamp
        if events:
            planned_before = self._planned_before(state)
            with in_one_transaction(self.instance):
                for event in events[:-1]:
                    self._emit(event, plan_first=event.partition in planned_before)
            self._emit(events[-1], plan_first=events[-1].partition in planned_before)
            state.shown.latest = events[-1]
            state.shown.failed -= {*keys, None}
        self._reported[step] = state.shown

    def _emit(self, event: dg.AssetMaterialization, plan_first: bool) -> None:
        if plan_first:
            compat.report_planned(self.instance, self.context, event.asset_key, event.partition)
        if self.context:
            self.context.log_event(event)
        else:
            self.instance.report_runless_asset_event(event)

    def _planned_before(self, state: StepState) -> Collection[PartitionKey]:
        """Gives the partitions that an earlier run planned, which have to be planned anew before they are reported.

        A partition's page tells of a failure for as long as the last run to have planned it is one that failed.
        """
        if not isinstance(state.step, PieceStep):
            return ()
        asset, kind = self.layout.names.step_key(state.step), dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
        planned = compat.latest_event_ids(self.instance, asset, kind).keys()
        if not (planned and self.context):
            return set(planned)
        unfulfilled = compat.unfulfilled_plans(self.instance, asset)
        return {key for key in planned if unfulfilled.get(key) != self.context.run_id}

    def _metadata(self, state: StepState, key: PartitionKey, stamp: Stamp, work: Work | None) -> dict[str, Any]:
        step, before = state.step, state.shown.stamps.get(key)
        if work is None and state.fresh[key] and before and before.results == stamp.results:
            entries = last_metadata(self.instance, self.layout.names.step_key(step), key)
            return {label: entry for label, entry in entries.items() if metadata.is_lasting(label)}
        work = work or Work(StepOutcome({}), 0)
        outcome = StepOutcome(state.fresh[key], work.outcome.computed & state.fresh[key].keys())
        if isinstance(step, PieceStep):
            rate = metadata.rate(self.plan, step, work.outcome, work.seconds) if outcome.computed else {}
            return metadata.of_partition(self.layout, self.plan, step, outcome) | rate
        return metadata.of_merge(self.plan, step, outcome, work.why, work.seconds)

    def _totals(self, state: StepState, work: Work | None) -> tuple[dict[str, Any], dict[str, str]]:
        """Gives the metadata and tags of the totals. While any piece is stale or another run's, the last ones stay."""
        step, latest = state.step, state.shown.latest
        spent = metadata.of_usage(work.outcome.usage) if work else {}
        if state.has_all_pieces and not state.stale:
            digest = self._hash_results(step, self.plan.results(step))
            return metadata.totals(self.layout, self.plan, step) | spent, {TOTALS_TAG: digest}
        if latest is None:
            return spent, {}
        return {label: entry for label, entry in latest.metadata.items() if metadata.is_total(label)} | spent, {}


def _in_order(state: StepState, keys: Collection[PartitionKey]) -> list[PartitionKey]:
    """Sorts the empty partitions first, so that the last has something to show."""
    return sorted((key for key in state.fresh if key in keys), key=lambda key: bool(state.fresh[key]))
