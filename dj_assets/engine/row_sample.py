"""Takes an even sample of the rows with text in stored tables."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dj_assets.columnar.arrays import from_numpy
from dj_assets.store.records import Table
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder

SAMPLE_SIZE = 5000

Transform = Callable[[pa.RecordBatch], pa.RecordBatch]


class RowSource(NamedTuple):
    """A table to sample, on behalf of a step that would read its rows."""

    table: Table
    weight: float = 1
    """How many of the step's rows each row of the table stands for."""
    is_input: bool = True
    """False if the rows have other steps to pass first, which may drop them, change them or add fields."""
    transforms: Sequence[Transform] = ()
    """These make of the sampled rows about what those other steps would, in order."""


class SampledRows(NamedTuple):
    rows: pa.RecordBatch
    weight: float
    """How many rows each stands for."""
    is_input: bool


def sample_rows(folder: Folder, sources: Sequence[RowSource]) -> Iterator[SampledRows]:
    """Yield at most `SAMPLE_SIZE` evenly spaced rows, or what the sources' transforms make of them."""
    stride = sum(source.table.rows for source in sources) // SAMPLE_SIZE + 1
    rows_seen = 0
    for table, weight, is_input, transforms in sources:
        for batch in read_table(folder, table):
            positions = np.arange(-rows_seen % stride, len(batch), stride)
            if "text" in batch.schema.names and len(positions):
                rows = batch.take(from_numpy(positions))
                for transform in transforms:
                    rows = transform(rows)
                yield SampledRows(rows, weight * stride, is_input)
            rows_seen += len(batch)
