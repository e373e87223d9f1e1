"""Takes an even sample of the texts in stored tables."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dj_assets.store.records import Table
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder

SAMPLE_SIZE = 5000


class SampledText(NamedTuple):
    text: str
    weight: float
    """How many rows it stands for."""


def sample_texts(folder: Folder, tables: Sequence[Table], scale: float = 1) -> Iterator[SampledText]:
    """Yield at most `SAMPLE_SIZE` evenly spaced texts. `scale` is how many rows each row of the tables stands for."""
    stride = sum(table.rows for table in tables) // SAMPLE_SIZE + 1
    rows_seen = 0
    for table in tables:
        for batch in read_table(folder, table):
            if "text" in batch.schema.names:
                first_row = -rows_seen % stride
                for row in range(first_row, len(batch), stride):
                    yield SampledText(batch["text"][row].as_py(), scale * stride)
            rows_seen += len(batch)
