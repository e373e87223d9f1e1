"""Counts how well a vocabulary covers each categorical column of a table.

A column can have millions of ids, so they are not counted one by one. Each cell goes into a bucket: the bit length of
its id, or one of two buckets for unknown and missing values.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.panels.panel import PanelContext
from dj_assets.stages.vocabulary.files import VocabularyFiles
from dj_assets.stages.vocabulary.report.curve import CoverageCurve, CurvePoint
from dj_assets.stages.vocabulary.report.splits import in_recipe_order, read_by_split

UNKNOWN_BUCKET = 32
"""Ids are signed 32-bit integers, so their bit lengths take the buckets below this one."""
MISSING_BUCKET = 33
BUCKETS = 34
NO_ID = -2
"""No cell has this id. It stands for the id of missing values in a column that has none."""

ColumnDescription = Mapping[str, Any]
"""A column's entry in `vocabulary.json`."""


@dataclass(frozen=True)
class ColumnCoverage:
    name: str
    known_values: int
    unknown_shares: dict[str, float]
    """For each split, the share of its rows whose value is not in the vocabulary."""
    missing_share: float | None
    """The share of all rows that have no value, or None if missing values have no id of their own."""
    curve: CoverageCurve | None
    """None if the vocabulary has no value for this column."""


@dataclass(frozen=True)
class CategoryCoverage:
    splits: list[str]
    columns: list[ColumnCoverage]


def count_categories(context: PanelContext, files: VocabularyFiles) -> CategoryCoverage:
    descriptions = files.description()["columns"]
    counts_by_split = _count_buckets(context, descriptions)
    shown_splits = in_recipe_order(context, counts_by_split)
    rows_by_split = {split: int(counts[0].sum()) for split, counts in shown_splits.items()}
    shares = np.sum(list(counts_by_split.values()), axis=0) / sum(rows_by_split.values())

    columns = []
    for index, description in enumerate(descriptions):
        unknown_shares = {}
        for split, rows in rows_by_split.items():
            unknown_shares[split] = float(counts_by_split[split][index, UNKNOWN_BUCKET] / rows)
        missing_share = None if description["missing"] is None else float(shares[index, MISSING_BUCKET])
        curve = _coverage_curve(description, shares[index])
        columns.append(ColumnCoverage(description["name"], description["values"], unknown_shares, missing_share, curve))
    return CategoryCoverage(list(rows_by_split), columns)


def _count_buckets(context: PanelContext, descriptions: Sequence[ColumnDescription]) -> dict[str, NumpyArray]:
    """Return for each split a matrix of how many cells there are, by column and bucket."""
    column_count = len(descriptions)
    unknown_ids = np.array([column["unknown"] for column in descriptions], np.int32)
    missing_ids = np.array([NO_ID if column["missing"] is None else column["missing"] for column in descriptions])
    missing_ids = missing_ids.astype(np.int32)

    def count_batch(split_and_batch: tuple[str, pa.RecordBatch]) -> tuple[str, NumpyArray]:
        split, batch = split_and_batch
        ids = arrays.to_numpy(batch["sparse"])
        _, buckets = np.frexp(ids)  # The exponent of an integer is its bit length.
        buckets[ids == unknown_ids] = UNKNOWN_BUCKET
        buckets[ids == missing_ids] = MISSING_BUCKET
        # Each column gets a range of numbers of its own, so that one call counts them all.
        buckets += np.arange(column_count, dtype=buckets.dtype) * BUCKETS
        counts = np.bincount(buckets.ravel(), minlength=column_count * BUCKETS)
        return split, counts.reshape(column_count, BUCKETS)

    counts_by_split: dict[str, NumpyArray] = defaultdict(lambda: np.zeros((column_count, BUCKETS), np.int64))
    for split, counts in context.step_context.compute.map(count_batch, read_by_split(context, "sparse")):
        counts_by_split[split] += counts
    return counts_by_split


def _coverage_curve(description: ColumnDescription, bucket_shares: NumpyArray) -> CoverageCurve | None:
    """Return a curve with a point at each power of two, or None if the column has no known value."""
    known_values = description["values"]
    if not known_values:
        return None
    greatest_id = max(description["size"] - 1, 0)
    covered_shares = bucket_shares.cumsum()
    points = []
    for bits in range(greatest_id.bit_length() + 1):
        points.append(CurvePoint(min(2**bits, known_values), float(covered_shares[bits])))
    return CoverageCurve(points)
