"""The chart of one signal: a histogram of its values, what its check drops, and which rows to quote.

A signal is one of the measurements that a filter takes of each row. Its check decides from it whether to keep the row.
A threshold is a value of the signal at which that decision changes.
"""

from enum import IntEnum, StrEnum

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.filters.media import reads_images
from dj_assets.panels.bins import MAX_NAMES, as_numbers
from dj_assets.panels.examples import Example
from dj_assets.panels.histogram import Histogram
from dj_assets.panels.panel import PanelContext
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.stages.filter.report.candidates import BatchOutcome, Shortlist
from dj_assets.stages.filter.report.thresholds import find_threshold_settings, find_thresholds
from dj_resources.errors import UserError

EXAMPLES_OF_EACH_KIND = 2
EXAMPLES_WITHOUT_THRESHOLDS = 4
"""How many dropped rows are quoted for a chart that has no threshold to be near."""


class Outcome(IntEnum):
    """What became of a row, as one check sees it."""

    KEPT = 0
    FAILS_OTHERS = 1
    FAILS_THIS_AND_OTHERS = 2
    FAILS_ONLY_THIS = 3


class ExampleKind(StrEnum):
    """Why a row is quoted. The page shows these words above it."""

    NEAREST_DROPPED = "nearest dropped"
    NEAREST_KEPT = "nearest kept"
    DROPPED = "dropped"
    KEPT = "kept"


KINDS_WITH_THRESHOLDS = (ExampleKind.NEAREST_DROPPED, ExampleKind.NEAREST_KEPT, ExampleKind.DROPPED)


class SignalChart(Histogram):
    """The histogram of one signal, with what its check made of each row. `add` is called with every batch."""

    def __init__(self, bound_filter: BoundRule, name: str, sample: pl.DataFrame) -> None:
        super().__init__(name, sample[name])
        self.has_check = name in bound_filter.as_filter.checks()
        self.threshold_settings: list[str] = []
        """The recipe keys that set its thresholds."""
        self.threshold_search_failed = False
        self._use_number_bins_if_they_fit(bound_filter, sample)

        self.dropped = 0
        """How many rows fail this check first, and so were set aside with this signal as the reason."""
        self.examples: dict[ExampleKind, list[Example]] = {}
        self._is_costly = bound_filter.as_filter.costly
        if self.thresholds:
            self._shortlists = {kind: Shortlist(EXAMPLES_OF_EACH_KIND) for kind in KINDS_WITH_THRESHOLDS}
        else:
            self._shortlists = {ExampleKind.DROPPED: Shortlist(EXAMPLES_WITHOUT_THRESHOLDS)}
            if reads_images(bound_filter.rule):
                self._shortlists[ExampleKind.KEPT] = Shortlist(EXAMPLES_OF_EACH_KIND)

    def _use_number_bins_if_they_fit(self, bound_filter: BoundRule, sample: pl.DataFrame) -> None:
        values = sample[self.name]
        numbers = as_numbers(values)
        numbers = numbers[np.isfinite(numbers)]
        has_numbers = len(numbers) > 0 and values.dtype != pl.Boolean

        thresholds = []
        if self.has_check:
            try:
                self.threshold_settings = find_threshold_settings(bound_filter, self.name)
                if has_numbers:
                    thresholds = find_thresholds(bound_filter, self.name, sample, numbers)
            except UserError:  # A user's check need only work on the values that its signal gives.
                self.threshold_search_failed = True

        if has_numbers and (values.dtype != pl.String or self._is_numeric_text(values, numbers)):
            self.use_number_bins(numbers, values.dtype.is_integer(), thresholds)

    def _is_numeric_text(self, texts: pl.Series, numbers: NumpyArray) -> bool:
        """A signal that is a source's field is always text. Return whether to chart it as numbers all the same.

        Most of its values have to read as numbers, and it needs a threshold or more values than can be drawn as names.
        """
        is_mostly_numbers = len(numbers) > texts.count() / 2
        return is_mostly_numbers and (bool(self.threshold_settings) or texts.n_unique() > MAX_NAMES)

    # Counting the rows.

    def add(self, batch: BatchOutcome, values: pl.Series, fails: NumpyArray, fails_first: NumpyArray) -> None:
        """Count a batch, given whether each row fails this check, and whether this is the first that it fails."""
        if self.thresholds:
            self._offer_rows_near_thresholds(batch, values, fails_first)
        outcome_if_failing = Outcome.FAILS_THIS_AND_OTHERS + (batch.failed_checks == 1)  # Or `FAILS_ONLY_THIS`.
        outcome_if_passing = batch.failed_checks > 0  # As a number, this is `KEPT` or `FAILS_OTHERS`.
        outcomes = np.where(fails, outcome_if_failing, outcome_if_passing)
        if self._is_costly:  # Such a filter leaves a null for each row that it did not measure.
            self.count(values.drop_nulls(), outcomes[values.is_not_null().to_numpy()])
        else:
            self.count(values, outcomes)
        self.dropped += int(fails_first.sum())
        self._shortlists[ExampleKind.DROPPED].offer(batch, fails_first, batch.sampling_scores, values)
        if ExampleKind.KEPT in self._shortlists:
            is_kept = (batch.failed_checks == 0) & values.is_not_null().to_numpy()
            self._shortlists[ExampleKind.KEPT].offer(batch, is_kept, batch.sampling_scores, values)

    def _offer_rows_near_thresholds(self, batch: BatchOutcome, values: pl.Series, fails_first: NumpyArray) -> None:
        numbers = as_numbers(values)
        distances = np.min([np.abs(numbers - threshold.value) for threshold in self.thresholds], axis=0)
        self._shortlists[ExampleKind.NEAREST_DROPPED].offer(batch, fails_first, distances, values)
        self._shortlists[ExampleKind.NEAREST_KEPT].offer(batch, batch.failed_checks == 0, distances, values)

    def request_examples(self, context: PanelContext) -> None:
        """Fill in `examples` once all rows are counted. A row on two shortlists is quoted only for the first."""
        requested = set()
        for kind, shortlist in self._shortlists.items():
            table = "rows" if kind in (ExampleKind.NEAREST_KEPT, ExampleKind.KEPT) else "rejects"
            for candidate in shortlist.candidates:
                row = (candidate.piece, table, candidate.position)
                if row not in requested:
                    requested.add(row)
                    example = context.examples.request(context.step, *row, candidate.value)
                    self.examples.setdefault(kind, []).append(example)

    # What the template shows.

    @property
    def failing(self) -> int:
        return int(self.counts[:, Outcome.FAILS_THIS_AND_OTHERS].sum()) + self.failing_only_this

    @property
    def failing_only_this(self) -> int:
        return int(self.counts[:, Outcome.FAILS_ONLY_THIS].sum())
