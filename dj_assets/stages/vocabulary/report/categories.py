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
    is_list: bool
    """Whether each row has a list of values. The shares are then of all their items, and not of rows."""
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
    counts_by_split = in_recipe_order(context, _count_buckets(context, descriptions))
    all_counts = np.sum(list(counts_by_split.values()), axis=0)

    columns = []
    for index, description in enumerate(descriptions):
        unknown_shares = {}
        for split, counts in counts_by_split.items():
            unknown_shares[split] = float(_shares(counts[index])[UNKNOWN_BUCKET])
        shares = _shares(all_counts[index])
        missing_share = None if description["missing"] is None else float(shares[MISSING_BUCKET])
        curve = _coverage_curve(description, shares)
        is_list = "array" in description
        columns.append(
            ColumnCoverage(description["name"], is_list, description["values"], unknown_shares, missing_share, curve)
        )
    return CategoryCoverage(list(counts_by_split), columns)


def _shares(counts: NumpyArray) -> NumpyArray:
    """Return counts as shares of their sum, which is 0 for a column whose lists are all empty."""
    shares: NumpyArray = counts / max(int(counts.sum()), 1)
    return shares


def _count_buckets(context: PanelContext, descriptions: Sequence[ColumnDescription]) -> dict[str, NumpyArray]:
    """Return for each split a matrix of how many cells there are, by column and bucket."""
    columns_by_array: dict[str, list[ColumnDescription]] = defaultdict(list)
    for column in descriptions:
        columns_by_array[column.get("array", "sparse")].append(column)

    def count_batch(split_and_batch: tuple[str, pa.RecordBatch]) -> tuple[str, NumpyArray]:
        split, batch = split_and_batch
        return split, np.vstack([_count_ids(batch[name], columns) for name, columns in columns_by_array.items()])

    counts_by_split: dict[str, NumpyArray] = defaultdict(lambda: np.zeros((len(descriptions), BUCKETS), np.int64))
    for split, counts in context.step_context.compute.map(count_batch, read_by_split(context, *columns_by_array)):
        counts_by_split[split] += counts
    return counts_by_split


def _count_ids(array: pa.Array, columns: Sequence[ColumnDescription]) -> NumpyArray:
    """Count the ids of `sparse` or of one column of lists, by column and bucket."""
    ids = arrays.to_numpy(array.flatten()).reshape(-1, len(columns))
    missing_ids = [NO_ID if column["missing"] is None else column["missing"] for column in columns]
    _, buckets = np.frexp(ids)  # The exponent of an integer is its bit length.
    buckets[ids == np.array([column["unknown"] for column in columns], np.int32)] = UNKNOWN_BUCKET
    buckets[ids == np.array(missing_ids, np.int32)] = MISSING_BUCKET
    # Each column gets a range of numbers of its own, so that one call counts them all.
    buckets += np.arange(len(columns), dtype=buckets.dtype) * BUCKETS
    return np.bincount(buckets.ravel(), minlength=len(columns) * BUCKETS).reshape(len(columns), BUCKETS)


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
