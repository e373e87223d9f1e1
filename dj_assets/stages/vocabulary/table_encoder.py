"""Applies a categorical vocabulary to a table: its categories become ids, and its numbers are scaled and bucketed.

`sparse` holds all of a row's categorical columns, and `dense` all of its numeric ones. Each column of lists is an array
of its own.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.categories import codec_for, string_codes
from dj_assets.stages.vocabulary.columns import check_compatible
from dj_assets.stages.vocabulary.files import VocabularyFiles
from dj_assets.stages.vocabulary.lookup import IdLookup
from dj_assets.stages.vocabulary.numbers.encoder import NumberEncoder
from dj_assets.stages.vocabulary.spec import VocabularySpec


class EncodedRows(NamedTuple):
    batch: pa.RecordBatch
    counts: dict[str, int]
    """The numbers of `values` that are not missing, and of the `unknown` ones."""
    clamped: Counter[str]
    """How many negative numbers became 0, for each column that had any."""


class TableEncoder:
    """Holds the vocabulary's hash tables, which are costly to build, so a run uses one encoder for all the rows."""

    def __init__(self, task: TaskContext, spec: VocabularySpec, files: VocabularyFiles) -> None:
        description = files.categorical_description()
        check_compatible(spec, description, "from", "Make them agree.")
        self._spec = spec
        self._numbers = NumberEncoder(spec, description)
        self._codec = codec_for(description["modulus"])
        self._lookup = IdLookup(task, files, task.compute.memory // 2)
        self._unknown_ids = np.array([column["unknown"] for column in description["columns"]], np.int32)
        # The 0 stands in for None, and is never used: `has_missing_id` is then false.
        self._missing_ids = np.array([column["missing"] or 0 for column in description["columns"]], np.int32)

    def encode(self, batch: pa.RecordBatch) -> EncodedRows:
        columns = {}
        counts = {"values": 0, "unknown": 0}
        if self._spec.rows.categorical:
            ids = self._lookup.find(self._codec.codes(batch))
            self._fill_special_ids(ids, arrays.fixed_size_items(batch["sparse"]), slice(ids.shape[1]), counts)
            columns["sparse"] = arrays.from_numpy(ids)
        for index, name in self._spec.list_arrays.items():
            items = batch[name].flatten()
            ids = self._lookup.find_in_column(string_codes(items), index)
            self._fill_special_ids(ids, items, slice(index, index + 1), counts)
            columns[name] = arrays.lists_from_values(arrays.offsets_from_lengths(arrays.lengths(batch[name])), ids)

        clamped = Counter[str]()
        if self._spec.rows.numeric:
            numbers = arrays.to_numpy(batch["dense"])
            columns["dense"] = arrays.from_numpy(self._numbers.scale(numbers))
            clamped = self._numbers.count_clamped(numbers)
            buckets = self._numbers.buckets(numbers)
            if buckets is not None:
                columns["buckets"] = arrays.from_numpy(buckets)
        return EncodedRows(arrays.with_columns(batch, **columns), counts, clamped)

    def _fill_special_ids(self, ids: NumpyArray, values: pa.Array, columns: slice, counts: dict[str, int]) -> None:
        """Give unknown and missing values their ids, in place, and add the values to `counts`."""
        is_unknown = ids < 0
        if is_unknown.any():
            np.copyto(ids, self._unknown_ids[columns], where=is_unknown)
        counts["values"] += ids.size
        if self._codec.has_missing_id and ids.size:
            is_missing = arrays.lengths(values).reshape(ids.shape) == 0
            np.copyto(ids, self._missing_ids[columns], where=is_missing)
            counts["values"] -= int(np.count_nonzero(is_missing))
            is_unknown &= ~is_missing
        counts["unknown"] += int(np.count_nonzero(is_unknown))
