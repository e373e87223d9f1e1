"""Makes Dagster's UI agree with the store on what is stale. It computes nothing. `data_versions` explains the marks."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

import dagster as dg

from dj_assets.engine.reasons import why_computed, why_stale
from dj_assets.engine.status import step_status
from dj_assets.engine.step import PieceStep
from dj_assets.graph import compat, source_metadata
from dj_assets.graph.data_versions import mark_tags
from dj_assets.graph.reporting import Reporter, StepState
from dj_assets.graph.samples import plain
from dj_assets.graph.shown import PartitionKey, ShownSource, read_source, read_step
from dj_assets.graph.source_metadata import StaleStep
from dj_assets.graph.sqlite import cheap_sqlite
from dj_assets.store.hashing import hash_json
from dj_assets.sync_note import forget_sync
from dj_resources.errors import UserError

FILES_TAG, SUMMARY_TAG = "dj_assets/files", "dj_assets/summary"
PARTITIONS_EXPLAINED = 200
"""The most stale partitions of a dataset that each get an event with their reason."""


@dataclass
class Findings:
    stale: list[StaleStep] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """For each dataset or blend whose inputs or output cannot be read."""
    is_finished: bool = True


def sync(
    reporter: Reporter,
    names: Collection[str],
    deadline: float = inf,
    always_observe: bool = False,
    marks_only: bool = False,
) -> Findings:
    """Marks what is stale in these datasets and blends, and reports what is fresh and is not shown so.

    Args:
        deadline: When to stop reporting, by `time.monotonic`. A later call goes on from there.
        always_observe: Report an observation even if nothing has changed, for a person who has asked for one.
        marks_only: Leave materializations and the removal of partitions to a run that is in progress.
    """
    findings = Findings()
    reporter.plan.invalidate()
    with cheap_sqlite(reporter.instance):
        for name in (name for name in reporter.layout.pipelines if name in names):
            _Sync(reporter, name, findings, always_observe).run(deadline, marks_only)
    if findings.stale or findings.problems:
        forget_sync(reporter.instance.root_directory, reporter.layout.file)
    return findings


class _Sync:
    """Syncs one dataset or blend."""

    def __init__(self, reporter: Reporter, name: str, findings: Findings, always_observe: bool) -> None:
        self.reporter, self.name, self.findings, self.always_observe = reporter, name, findings, always_observe
        self.layout, self.plan, self.instance = reporter.layout, reporter.plan, reporter.instance
        self.pipeline = self.layout.pipelines[name]
        self.asset = self.layout.source_key(name)

    def run(self, deadline: float, marks_only: bool) -> None:
        source = read_source(self.instance, self.asset)
        try:
            for scheme in filter(None, dict.fromkeys(map(self.layout.scheme, self.pipeline.steps))):
                self.layout.register(self.instance, self.plan, scheme, remove=not marks_only)
            states = [self.reporter.state(step) for step in self.pipeline.steps]
            stale = [self._describe(state) for state in states if state.stale]
        except (UserError, OSError) as error:
            self._show_problem(source, str(error))
            return
        self.findings.stale += stale
        keys = self.layout.keys(self.instance, self.layout.scheme(self.pipeline.publish))
        marks = self._choose_marks(source, states, keys)
        was_stale = source_metadata.stale_assets(source.latest)
        if self._observe(source, marks, stale):
            self._explain_partitions(states)
        is_marked = any(mark is not None for mark in marks.values())
        pointer = read_source(self.instance, self.asset).latest_id if is_marked else source.latest_id
        for state in states:
            if marks_only or time.monotonic() > deadline:
                self.findings.is_finished = False
                return
            explained = self._explained_partitions(state) if str(state.step) in was_stale else set()
            own_marks = {key: marks[self._source_partition(state, key, keys)] for key in state.fresh}
            self.reporter.report_fresh(state, own_marks, pointer, also=explained)

    def _describe(self, state: StepState) -> StaleStep:
        step = state.step
        return StaleStep(str(step), step_status(self.plan, step).partitions, why_stale(self.plan, step))

    def _source_partition(self, state: StepState, key: PartitionKey, keys: Sequence[str]) -> str:
        return key if key and self.layout.follows_own_partition(state.step) else keys[-1]

    def _choose_marks(
        self, source: ShownSource, states: Iterable[StepState], keys: Sequence[str]
    ) -> dict[str, int | None]:
        """A partition of the source keeps its mark while it covers all that is stale, and needs a new one otherwise."""
        marks: dict[str, int | None] = dict.fromkeys(keys)
        uncovered = set()
        for state in states:
            code = self.layout.code_version(state.step)
            for key in state.stale:
                partition = self._source_partition(state, key, keys)
                marks[partition] = source.mark(partition)
                stamp = state.shown.stamps.get(key)
                if stamp and stamp.code == code and not stamp.is_marked_by(marks[partition]):
                    uncovered.add(partition)
        return marks | dict.fromkeys(uncovered, source.latest_id)

    def _observe(self, source: ShownSource, marks: dict[str, int | None], stale: Sequence[StaleStep]) -> bool:
        """Reports the source's partitions whose marks or files have changed. Gives whether the summary has."""
        files = source_metadata.files_by_partition(self.layout, self.plan, self.name)
        digests = {key: source_metadata.hash_files(files.get(key, {})) for key in marks}
        summary = hash_json([stale, digests])[:16]
        is_news = source.latest is None or source.latest.tags.get(SUMMARY_TAG) != summary
        changed = []
        for key, mark in marks.items():
            before = source.observations.get(key)
            files_changed = before.tags.get(FILES_TAG) != digests[key] if before else key in files
            if files_changed or mark != source.mark(key):
                changed.append(key)
        if not changed and (is_news or self.always_observe):
            changed = [next(iter(files), next(iter(marks)))]
        for key in changed:
            entries = source_metadata.of_partition(files.get(key, {})) if files else {}
            if key == changed[-1]:  # The Overview shows the last event.
                entries = source_metadata.summary(self.layout, stale, files) | entries
            tags = mark_tags(marks[key]) | {FILES_TAG: digests[key], SUMMARY_TAG: summary}
            self._report(self.asset, key, entries, tags)
        return is_news

    def _explain_partitions(self, states: Iterable[StepState]) -> None:
        """Puts the reason on each stale partition's own page."""
        cells = [(state, key) for state in states for key in state.stale if key in state.shown.stamps]
        for state, key in cells[:PARTITIONS_EXPLAINED]:
            why = why_computed(self.plan, state.step, [unit for unit in state.stale[key] if unit])
            self._report(self.layout.names.step_key(state.step), key, {"stale": plain(why)}, {})

    def _explained_partitions(self, state: StepState) -> set[PartitionKey]:
        """Those whose pages still give a reason for being stale, until they are reported again."""
        if not isinstance(state.step, PieceStep):
            return set()
        asset = self.layout.names.step_key(state.step)
        explained = compat.latest_event_ids(self.instance, asset, dg.DagsterEventType.ASSET_OBSERVATION)
        materialized = compat.latest_event_ids(self.instance, asset, dg.DagsterEventType.ASSET_MATERIALIZATION)
        return {key for key, event in explained.items() if event > materialized.get(key, 0)}

    def _show_problem(self, source: ShownSource, problem: str) -> None:
        """Nothing is known of the partitions then, and the publication cannot be called fresh."""
        self.findings.problems.append(problem)
        publish = self.pipeline.publish
        keys = self.layout.keys(self.instance, self.layout.scheme(publish))
        summary = hash_json(problem)[:16]
        if not keys or (source.latest and source.latest.tags.get(SUMMARY_TAG) == summary):
            return
        is_published = read_step(self.instance, self.layout.names.step_key(publish), False, None).latest
        tags = mark_tags(source.latest_id if is_published else None) | {SUMMARY_TAG: summary}
        entries = source_metadata.of_problem(problem, source.latest)
        self._report(self.asset, keys[-1], entries, tags)

    def _report(self, asset: dg.AssetKey, key: PartitionKey, entries: dict[str, Any], tags: dict[str, str]) -> None:
        self.instance.report_runless_asset_event(dg.AssetObservation(asset, partition=key, metadata=entries, tags=tags))
