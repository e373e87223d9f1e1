"""Applies a categorical vocabulary to a table's rows."""

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.coding import coding_for
from dj_assets.stages.vocabulary.files import VocabularyFiles
from dj_assets.stages.vocabulary.lookup import Lookup
from dj_assets.stages.vocabulary.ranking import check_fits
from dj_assets.stages.vocabulary.spec import VocabularySpec


class TableEncoder:
    def __init__(self, task: TaskContext, spec: VocabularySpec, files: VocabularyFiles) -> None:
        description = files.description()
        check_fits(spec, description, "from", "Make them agree.")
        self._coding = coding_for(description["modulus"])
        self._lookup = Lookup(task, files, task.compute.memory // 2)
        self._unknown = np.array([column["unknown"] for column in description["columns"]], np.int32)
        self._missing = np.array([column["missing"] or 0 for column in description["columns"]], np.int32)
        self._log = spec.config.log_numeric

    def encode(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[str, int]]:
        """The rows, and how many of their `values` are `unknown`."""
        ids = self._lookup.find(self._coding.codes(batch))
        np.copyto(ids, self._unknown, where=(unknown := ids < 0))
        values = ids.size
        if self._coding.has_missing:
            lengths = arrays.lengths(batch["sparse"].flatten())
            np.copyto(ids, self._missing, where=(missing := lengths.reshape(ids.shape) == 0))
            values, unknown = values - int(np.count_nonzero(missing)), unknown & ~missing
        columns = {"sparse": arrays.from_numpy(ids)}
        if "dense" in batch.schema.names:
            dense = arrays.to_numpy(batch["dense"])
            if self._log:
                # In double precision, so that what differs between processors' logarithms is rounded away.
                dense = np.log(np.fmax(dense, 0) + 1)  # fmax makes a missing value 0 as well.
            columns["dense"] = arrays.from_numpy(dense.astype(np.float32))
        return arrays.with_columns(batch, **columns), {"values": values, "unknown": int(np.count_nonzero(unknown))}
