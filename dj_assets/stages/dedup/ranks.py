"""Turns the field that the setting `keep` names into ranks. Of a cluster, the document with the lowest rank is kept."""

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.fields.ranking import sort_values
from dj_assets.fields.reading import read_field
from dj_assets.rows.schema import RowSchema
from dj_assets.stages.dedup.config import KeepConfig

NO_VALUE = np.inf
"""The rank of a document whose field is missing, or is no number or date."""
MAX_RANK = np.finfo(np.float64).max


def compute_ranks(keep: KeepConfig, batch: pa.RecordBatch, schema: RowSchema) -> tuple[pa.RecordBatch, int, pl.Series]:
    """Return each document's `rank` and `remainder`, how many have a value, and the values that cannot be ranked."""
    texts = read_field(batch, keep.field, schema)
    values = sort_values(texts)
    sign = -1 if keep.highest else 1
    rank = (sign * pl.col("number")).clip(-MAX_RANK, MAX_RANK).fill_null(NO_VALUE)
    ranks = values.select(rank=rank, remainder=sign * pl.col("remainder"))
    return arrays.to_batch(ranks), values["number"].count(), texts.filter(values["number"].is_null() & (texts != ""))
