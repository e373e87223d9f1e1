"""Applies a categorical vocabulary to a table: the categories in `sparse` become ids, and `dense` is scaled.

`sparse` holds all of a row's categorical columns, and `dense` all of its numeric ones.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.rows.schema import RowSchema
from dj_assets.stages.vocabulary.categories import codec_for
from dj_assets.stages.vocabulary.columns import check_compatible
from dj_assets.stages.vocabulary.files import VocabularyFiles
from dj_assets.stages.vocabulary.lookup import IdLookup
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
        self._codec = codec_for(description["modulus"])
        self._lookup = IdLookup(task, files, task.compute.memory // 2)
        self._unknown_ids = np.array([column["unknown"] for column in description["columns"]], np.int32)
        # The 0 stands in for None, and is never used: `has_missing_id` is then false.
        self._missing_ids = np.array([column["missing"] or 0 for column in description["columns"]], np.int32)
        self._log_numeric = spec.config.log_numeric

    def encode(self, schema: RowSchema, batch: pa.RecordBatch) -> EncodedRows:
        ids = self._lookup.find(self._codec.codes(batch))
        is_unknown = ids < 0
        np.copyto(ids, self._unknown_ids, where=is_unknown)
        value_count = ids.size
        if self._codec.has_missing_id:
            is_missing = arrays.lengths(batch["sparse"].flatten()).reshape(ids.shape) == 0
            np.copyto(ids, self._missing_ids, where=is_missing)
            value_count -= int(np.count_nonzero(is_missing))
            is_unknown &= ~is_missing

        columns = {"sparse": arrays.from_numpy(ids)}
        if "dense" in schema.columns:
            columns["dense"] = self._scale_numbers(batch["dense"])
        counts = {"values": value_count, "unknown": int(np.count_nonzero(is_unknown))}
        return EncodedRows(arrays.with_columns(batch, **columns), counts, self._count_clamped(schema, batch))

    def _count_clamped(self, schema: RowSchema, batch: pa.RecordBatch) -> Counter[str]:
        # Criteo's logs have a few negative numbers, which are customarily clamped. Their columns have no names here.
        if not self._log_numeric or not schema.numeric:
            return Counter()
        negative_counts = np.count_nonzero(arrays.to_numpy(batch["dense"]) < 0, axis=0)
        count_by_column = zip(schema.numeric, negative_counts.tolist(), strict=True)
        return Counter({name: count for name, count in count_by_column if count})

    def _scale_numbers(self, dense: pa.Array) -> pa.Array:
        numbers = arrays.to_numpy(dense)
        if self._log_numeric:
            # This is in double precision, so that what differs between processors' logarithms is rounded away.
            numbers = np.log(np.fmax(numbers, 0) + 1)  # fmax makes a missing number 0 as well.
        with np.errstate(over="ignore"):  # Ingest has warned of such numbers.
            return arrays.from_numpy(numbers.astype(np.float32))
