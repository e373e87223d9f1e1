"""Applies a vocabulary's statistics to a table's numbers, which are a matrix with NaN for a missing one."""

from collections import Counter

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import kernel
from dj_assets.kernels.instructions import non_negative
from dj_assets.settings import quoted
from dj_assets.stages.vocabulary.description import NumberDescription
from dj_assets.stages.vocabulary.spec import VocabularySpec

SMALL_LOGARITHMS = np.log(np.arange(1 << 14) + 1.0).astype(np.float32)
"""Logarithms are taken in double precision, so that what differs between processors is rounded away."""


def log_if_finite(numbers: NumpyArray) -> NumpyArray:
    """Return log(max(x, 0) + 1) for each number x, or NaN if it is missing or infinite.

    The result is rounded to 32 bits, which takes away what differs between processors' logarithms.
    """
    logarithms = np.log(np.maximum(numbers, 0) + 1).astype(np.float32).astype(np.float64)
    return np.where(np.isfinite(numbers), logarithms, np.nan)


def _logarithms(numbers: NumpyArray) -> NumpyArray:
    """Return log(max(x, 0) + 1) in 32 bits for each number x, or 0 if it is missing.

    Most numbers in a table are small counts, whose logarithms are looked up.
    """
    flat = numbers.ravel()
    logarithms = np.empty(len(flat), np.float32)
    other_indexes = np.empty(len(flat), np.int64)
    other_count = _look_up_small_counts(flat, SMALL_LOGARITHMS, logarithms, other_indexes)
    others = other_indexes[:other_count]
    logarithms[others] = np.log(flat[others] + 1)
    return logarithms.reshape(numbers.shape)


@kernel(interpreted_rate=2_000_000)
def _look_up_small_counts(numbers: NumpyArray, table: NumpyArray, found: NumpyArray, others: NumpyArray) -> int:
    """Write the table's entry for each number, or its first for one that is negative or missing.

    List the indexes of the numbers that the table has no entry for in `others`, and return how many there are.
    """
    other_count = 0
    for index in range(len(numbers)):
        number = numbers[index] if numbers[index] > 0 else 0.0
        entry = non_negative(int(min(number, len(table) - 1.0)))
        found[index] = table[entry]
        others[non_negative(other_count)] = index
        other_count += entry != number
    return other_count


class NumberEncoder:
    def __init__(self, spec: VocabularySpec, description: NumberDescription) -> None:
        names = spec.rows.numeric
        standardized = description.get("standardized", [])
        bucketed = description.get("bucketed", [])
        needed = [column["name"] for column in standardized] + [column["name"] for column in bucketed]
        if absent := [name for name in dict.fromkeys(needed) if name not in names]:
            cause = f"that vocabulary has statistics for {quoted(absent)}, which these rows lack."
            raise spec.error(f"{cause} Add to source.numeric, or name another vocabulary.", "from")
        self._standardized = {names.index(column["name"]): column for column in standardized}
        self._bucketed = {names.index(column["name"]): column for column in bucketed}
        self._log_numeric = spec.config.log_numeric
        self._clamped_columns: dict[int, str] = {}
        # Criteo's logs have a few negative numbers, which are customarily clamped.
        if self._log_numeric and not spec.rows.is_criteo:
            self._clamped_columns = {index: name for index, name in enumerate(names) if index not in self._standardized}

    def scale(self, numbers: NumpyArray) -> NumpyArray:
        """Return the column `dense`, in 32 bits."""
        with np.errstate(over="ignore"):  # Ingest has warned of such numbers.
            dense = _logarithms(numbers) if self._log_numeric else numbers.astype(np.float32)
            for index, column in self._standardized.items():
                values = log_if_finite(numbers[:, index]) if column["log"] else numbers[:, index]
                dense[:, index] = np.where(np.isfinite(values), (values - column["mean"]) / column["scale"], 0)
        return dense

    def buckets(self, numbers: NumpyArray) -> NumpyArray | None:
        """Return the column `buckets`, or None if the vocabulary has none."""
        if not self._bucketed:
            return None
        ids = np.empty((len(numbers), len(self._bucketed)), np.int32)
        for position, (index, column) in enumerate(self._bucketed.items()):
            values = numbers[:, index]
            found = np.searchsorted(np.array(column["boundaries"], np.float64), values, "right")
            ids[:, position] = np.where(np.isnan(values), column["missing"], found)
        return ids

    def count_clamped(self, numbers: NumpyArray) -> Counter[str]:
        """Return how many negative numbers `log_numeric` makes 0, for each column that has any."""
        if not self._clamped_columns:
            return Counter()
        counts = np.count_nonzero(numbers < 0, axis=0).tolist()
        return Counter({name: counts[index] for index, name in self._clamped_columns.items() if counts[index]})
