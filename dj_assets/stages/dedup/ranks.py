"""Turns the field that the setting `keep` names into ranks. Of a cluster, the document with the lowest rank is kept."""

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.fields.reading import read_field, sort_values
from dj_assets.rows.schema import RowSchema
from dj_assets.stages.dedup.config import KeepConfig

NO_VALUE = np.inf
"""The rank of a document whose field is missing, or is no number or date."""
MAX_RANK = np.finfo(np.float64).max


def compute_ranks(keep: KeepConfig, batch: pa.RecordBatch, schema: RowSchema) -> pa.RecordBatch:
    """Return each document's `rank`, which is finite if it has a value."""
    values = sort_values(read_field(batch, keep.field, schema))
    ranks = 0.0 - values if keep.highest else values
    return pa.record_batch({"rank": arrays.to_array(ranks.clip(-MAX_RANK, MAX_RANK).fill_null(NO_VALUE))})


def count_values(ranks: pa.RecordBatch) -> int:
    return int(np.count_nonzero(arrays.to_numpy(ranks["rank"]) != NO_VALUE))
