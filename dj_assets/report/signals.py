"""One signal of one filter: its histogram, what its check drops, and which rows to quote."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import Array
from dj_assets.engine.pieces import Piece
from dj_assets.filters import BatchFilter
from dj_assets.report.bins import MOST_NAMES, NAME_CHARS, Names, Ranges, as_numbers, ranges_for
from dj_assets.report.examples import Example
from dj_assets.report.thresholds import Bound, find_bounds, settings_behind
from dj_assets.stages.filter.bound_rule import BoundRule
from dj_resources.errors import UserError

FATES = KEPT, FAILS_OTHERS, FAILS_TOO, FAILS_ALONE = range(4)
"""A row, as one check sees it: kept, failing only other checks, failing this and others, or only this."""


@dataclass
class Verdicts:
    """What all of a dataset's checks make of a run of one piece's rows."""

    piece: Piece
    is_searched: bool
    failures: Array
    """How many checks each row fails."""
    positions: Array
    """Each row's position in the table that it went to: `rows` or `rejects`."""
    lots: Array


@dataclass
class Shortlist:
    """The rows with the lowest scores so far."""

    size: int
    entries: list[tuple[float, Piece, int, object]] = field(default_factory=list)

    def offer(self, verdicts: Verdicts, mask: Array, scores: Array, values: pl.Series) -> None:
        if self.entries and not verdicts.is_searched and self.entries[0][1] is not verdicts.piece:
            return
        rows = np.flatnonzero(mask & (scores < (self.entries[-1][0] if len(self.entries) == self.size else np.inf)))
        for row in rows[np.argsort(scores[rows], kind="stable")[: self.size]].tolist():
            value = values[row][:NAME_CHARS] if isinstance(values[row], str) else values[row]
            self.entries.append((scores[row], verdicts.piece, int(verdicts.positions[row]), value))
        self.entries = sorted(self.entries, key=lambda entry: entry[0])[: self.size]


class Signal:
    def __init__(self, item: BoundRule, name: str, sample: pl.DataFrame) -> None:
        assert isinstance(item.rule, BatchFilter)
        self.name, self.decides, self._is_costly = name, name in item.rule.checks(), item.rule.costly
        self.settings: list[str] = []
        self.is_opaque = False
        """Whether its check failed on the values that were tried to find its thresholds."""
        self.bounds: list[Bound] = []
        self.bins: Ranges | Names = Names.of(sample[name])
        self.median: float | None = None
        values, numbers = sample[name], as_numbers(sample[name])
        numbers = numbers[np.isfinite(numbers)]
        has_numbers, bounds = len(numbers) > 0 and values.dtype != pl.Boolean, list[Bound]()
        try:
            self.settings = settings_behind(item, name) if self.decides else []
            bounds = find_bounds(item, name, sample, numbers) if self.decides and has_numbers else []
        except UserError:  # A user's check need only work on the values that its signal gives.
            self.is_opaque = True
        if has_numbers:
            # A field is text. It is drawn as a number if it reads as one, and is bounded or has many values.
            is_number = len(numbers) > values.count() / 2 and (self.settings or values.n_unique() > MOST_NAMES)
            if values.dtype != pl.String or is_number:
                self.bounds, self.median = bounds, float(np.median(numbers))
                self.bins = ranges_for(numbers, values.dtype.is_integer(), bounds)
        self.counts = np.zeros((len(self.bins) + 1, len(FATES)), np.int64)
        """By bar and fate. The last row is for those with no value."""
        self.least, self.greatest = np.inf, -np.inf
        self.dropped = 0
        """Rows for which this is the first check to fail, and so the one that is named."""
        sizes = dict.fromkeys(("nearest dropped", "nearest kept", "dropped"), 2) if self.bounds else {"dropped": 4}
        self.shortlists = {kind: Shortlist(size) for kind, size in sizes.items()}
        self.examples: dict[str, list[Example]] = {}

    @property
    def failing(self) -> int:
        return int(self.counts[:, FAILS_TOO:].sum())

    @property
    def failing_alone(self) -> int:
        return int(self.counts[:, FAILS_ALONE].sum())

    def add(self, values: pl.Series, fails: Array, is_first: Array, verdicts: Verdicts) -> None:
        fates = np.where(fails, FAILS_TOO + (verdicts.failures == 1), verdicts.failures > 0)
        if isinstance(self.bins, Ranges):
            bars = self.bins.index(numbers := as_numbers(values))
            self.least = np.fmin.reduce(numbers, initial=self.least)
            self.greatest = np.fmax.reduce(numbers, initial=self.greatest)
        else:
            bars = self.bins.index(values)
        cells = bars * len(FATES) + fates
        cells = cells[values.is_not_null().to_numpy()] if self._is_costly else cells  # Null where it never looked.
        self.counts += np.bincount(cells, minlength=self.counts.size).reshape(self.counts.shape)
        self.dropped += int(is_first.sum())
        self.shortlists["dropped"].offer(verdicts, is_first, verdicts.lots, values)
        if self.bounds:
            distances = np.min([np.abs(numbers - bound.value) for bound in self.bounds], axis=0)
            self.shortlists["nearest dropped"].offer(verdicts, is_first, distances, values)
            self.shortlists["nearest kept"].offer(verdicts, verdicts.failures == 0, distances, values)
