"""Makes the filter step's panel, its section of the HTML report, from the stored signals.

A *signal* is a measurement that a filter took of every row, and a *check* is the filter's test of one signal.
The signals are read twice: first for a sample that chooses each chart's bins, and then to count every row.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.filters import BatchFilter
from dj_assets.filters.media import MediaRule, reads_images
from dj_assets.filters.on_role import aimed_roles, describe_rule
from dj_assets.panels.panel import FunnelPart, Link, Panel, PanelContext
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.rules.measuring import decide, was_measured
from dj_assets.rules.turn_signals import flatten
from dj_assets.stages.filter.counts import count_key, total_counts
from dj_assets.stages.filter.passes import MeasuringPass, Pass
from dj_assets.stages.filter.report.candidates import BatchOutcome
from dj_assets.stages.filter.report.signals import SignalChart
from dj_assets.stages.filter.report.stored_signals import SignalBatch, StoredSignals
from dj_assets.stages.filter.report.turns import weakest_turns

TEMPLATE = Path(__file__).with_name("panel.html")


@dataclass
class FilterSummary:
    """What the panel shows of one filter."""

    bound_filter: BoundRule
    link: Link
    recipe_line: int
    description: str
    settings: dict[str, str]
    """The thresholds that the recipe sets, and the field or roles that it reads, each as JSON under its recipe key."""
    charts: list[SignalChart]

    @property
    def is_by_turn(self) -> bool:
        return bool(aimed_roles(self.bound_filter.rule))

    @property
    def is_by_file(self) -> bool:
        return isinstance(self.bound_filter.rule, MediaRule)

    @property
    def dropped(self) -> int:
        return sum(chart.dropped for chart in self.charts)


class _CheckedSignal(NamedTuple):
    """A signal's values in one batch, and which of the rows its check fails."""

    chart: SignalChart
    values: pl.Series
    fails: NumpyArray
    fails_first: NumpyArray
    """Whether the row fails this check, and none before it."""


def read_filter_panel(context: PanelContext, passes: Sequence[Pass]) -> Panel | None:
    """Return the panel, or None if all the rules are cleaners, which measure nothing."""
    measuring_passes = [rule_pass for rule_pass in passes if isinstance(rule_pass, MeasuringPass)]
    if not measuring_passes:
        return None
    filters = [measuring_pass.filter for measuring_pass in measuring_passes]
    stored = StoredSignals(context, measuring_passes)
    summaries = _summarize_filters(context, filters, stored) if stored.rows else []

    counts = total_counts(context.results.values())
    funnel_parts = []
    for bound_filter in filters:
        dropped = counts[count_key("dropped", bound_filter.index)]
        funnel_parts.append(FunnelPart(_link_to(context, bound_filter), dropped))
    values = {"filters": summaries, "rows_without_signals": stored.rows_without_signals}
    return Panel(TEMPLATE, values, [summary.link for summary in summaries], funnel_parts)


def _link_to(context: PanelContext, bound_filter: BoundRule) -> Link:
    return Link(describe_rule(bound_filter.rule), f"{context.element_id}-{bound_filter.index}")


def _summarize_filters(
    context: PanelContext, filters: Sequence[BoundRule], stored: StoredSignals
) -> list[FilterSummary]:
    summaries = []
    for bound_filter, sample in zip(filters, stored.sample(), strict=True):
        summaries.append(_start_summary(context, bound_filter, flatten(sample)[0]))
    _count_rows(context, stored, summaries)
    for summary in summaries:
        for chart in summary.charts:
            if chart.dropped:
                chart.request_examples(context)
        if reads_images(summary.bound_filter.rule) and not summary.dropped:  # What it kept is still worth a look.
            max(summary.charts, key=lambda chart: bool(chart.thresholds)).request_examples(context)
    return summaries


def _start_summary(context: PanelContext, bound_filter: BoundRule, sample: pl.DataFrame) -> FilterSummary:
    """Return a summary whose charts have their bins, but no counts yet."""
    rule = bound_filter.as_filter
    document = context.step_context.recipe_file.document
    # Signals that have a check come first, in the order in which they are checked.
    signal_names = dict.fromkeys([*rule.checks(), *sample.columns])
    return FilterSummary(
        bound_filter=bound_filter,
        link=_link_to(context, bound_filter),
        recipe_line=document.line(document.origin(bound_filter.place)),
        description=_first_paragraph(type(rule).__doc__ or ""),
        settings=_settings_to_show(rule),
        charts=[SignalChart(bound_filter, name, sample) for name in signal_names],
    )


def _first_paragraph(docstring: str) -> str:
    paragraph = docstring.strip().split("\n\n")[0]
    return " ".join(paragraph.split())


def _settings_to_show(rule: BatchFilter) -> dict[str, str]:
    shown = rule.model_fields_set & {"field", "role", "turns", *rule.thresholds()}
    values = rule.dump()
    settings = {}
    for name, field in type(rule).model_fields.items():
        if name in shown:
            settings[field.alias or name] = json.dumps(values[name], ensure_ascii=False)
    return settings


def _count_rows(context: PanelContext, stored: StoredSignals, summaries: Sequence[FilterSummary]) -> None:
    """Decide on every row again, as the step did, and add it to every chart."""
    searched_pieces = context.examples.pieces_to_search(context.step.upstream)
    current_piece = None
    kept_so_far = 0
    rejected_so_far = 0
    for batch in stored.batches():
        if batch.piece is not current_piece:
            current_piece = batch.piece
            kept_so_far = 0
            rejected_so_far = 0
        checked_signals, failed_checks = _run_checks(batch, summaries)

        is_kept = failed_checks == 0
        is_rejected = ~is_kept
        # Each row's position among the kept rows of its piece, or among those that were set aside.
        positions = np.where(is_kept, kept_so_far + is_kept.cumsum(), rejected_so_far + is_rejected.cumsum()) - 1
        kept_so_far += int(is_kept.sum())
        rejected_so_far += int(is_rejected.sum())

        is_searched = batch.piece in searched_pieces
        outcome = BatchOutcome(batch.piece, is_searched, failed_checks, positions, batch.sampling_scores)
        for chart, values, fails, fails_first in checked_signals:
            chart.add(outcome, values, fails, fails_first)


def _run_checks(batch: SignalBatch, summaries: Sequence[FilterSummary]) -> tuple[list[_CheckedSignal], NumpyArray]:
    """Return what each signal's check makes of the batch, and how many checks each row fails in all."""
    row_count = len(batch.sampling_scores)
    failed_checks = np.zeros(row_count, np.int32)
    checked_signals = []
    for summary, signals in zip(summaries, batch.by_filter, strict=True):
        passes_by_check = decide(summary.bound_filter, signals)
        # A costly filter does not measure the rows that were dropped before it, so those cannot fail it.
        is_measured = was_measured(signals) if summary.bound_filter.as_filter.costly else np.ones(row_count, bool)
        for chart in summary.charts:
            fails = is_measured & ~passes_by_check[chart.name] if chart.has_check else np.zeros(row_count, bool)
            fails_first = fails & (failed_checks == 0)
            values = signals[chart.name]
            if summary.is_by_turn or summary.is_by_file:
                values = weakest_turns(summary.bound_filter, signals, chart)
            checked_signals.append(_CheckedSignal(chart, values, fails, fails_first))
            failed_checks += fails
    return checked_signals, failed_checks
