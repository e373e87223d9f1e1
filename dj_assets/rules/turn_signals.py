"""The texts and the signals of a filter that is aimed at a role.

Such a filter measures any number of texts for a row: its turns, or those joined. So each of its stored signals is a
list for each row, and a changed threshold can be held against every turn without measuring again.
"""

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.text.documents import Documents

SHOWN_COLUMNS = ("_key", "_file", "_fields")
"""What a filter sees of a row beside a turn's text. The whole conversation would be copied for each of its turns."""


class TurnDocuments(Documents):
    """The texts of some roles in a batch of rows. Its `frame` has a row for each text."""

    def __init__(self, rows: pl.DataFrame, texts: pl.DataFrame) -> None:
        """`texts` comes from `texts_of_roles`."""
        self._rows = rows.select(name for name in SHOWN_COLUMNS if name in rows.columns)
        self.texts = texts
        self.row_of_text: NumpyArray = texts["row"].to_numpy().astype(np.int64)
        self.text_counts: NumpyArray = np.bincount(self.row_of_text, minlength=rows.height)
        self.flat = Documents(self._rows[self.row_of_text].with_columns(texts["text"]))
        """The same texts as plain documents, which is what a filter is given."""
        super().__init__(self.flat.frame)

    def one_empty_text(self) -> Documents:
        return Documents(self._rows.head(1).with_columns(text=pl.lit("")))


def as_lists(signals: pl.DataFrame, counts: NumpyArray) -> pl.DataFrame:
    """Return the signals of texts as a list for each row, given how many texts each row has."""
    offsets = arrays.from_numpy(arrays.offsets_from_lengths(counts).astype(np.int64))
    lists = {column.name: pa.LargeListArray.from_arrays(offsets, arrays.to_array(column)) for column in signals}
    return arrays.to_frame(pa.record_batch(lists))


def is_by_turn(signals: pl.DataFrame) -> bool:
    return any(dtype == pl.List for dtype in signals.dtypes)


def flatten(signals: pl.DataFrame) -> tuple[pl.DataFrame, NumpyArray]:
    """Undo `as_lists`, and give each text's row too. Signals that are not lists have one text for each row."""
    rows = np.arange(signals.height)
    if not is_by_turn(signals):
        return signals, rows
    counts = signals.to_series().list.len().fill_null(0).to_numpy()
    return signals.filter(counts > 0).explode(signals.columns), np.repeat(rows, counts)
