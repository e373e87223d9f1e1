"""Decides which text of a row its lines are taken from, and puts the shortened text back.

- A document has one text.
- A document that was joined from several fields has one for each field. They are joined again afterwards.
- A chat, a question with its answer and a row with media are *left whole*, because their lines only make sense
  together: a repeated system prompt, answer or `<image>` is no boilerplate.
"""

import json

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.rows.chats import message_texts
from dj_assets.rows.joined_texts import SEPARATOR, join_texts, split_texts
from dj_assets.stages.dedup.lines.splitting import TextLines, Unit, is_blank


def is_left_whole(batch: pa.RecordBatch, has_pairs: bool) -> NumpyArray:
    mask = np.full(batch.num_rows, has_pairs)
    for column in ("_chat", "_media"):
        if arrays.has_content(batch, column):
            mask |= arrays.lengths(batch[column]) > 0
    return mask


class RowLines:
    """The lines of a batch of rows.

    `is_against` says that the rows are of a dataset that `against` names. Those are never changed, so all of them
    count: a chat with the text of its messages, and a pair with its question and its answer.
    """

    def __init__(self, batch: pa.RecordBatch, unit: Unit, *, has_pairs: bool, is_against: bool = False) -> None:
        self._batch = batch
        self._fields = _joined_fields(batch)
        if self._fields is not None:
            texts = self._fields.select(pl.concat_list(pl.all().fill_null("")).explode()).to_series()
        elif is_against:
            texts = _texts_without_labels(batch, has_pairs)
        else:
            texts = pl.Series(batch["text"])
        self._texts_per_row = len(texts) // batch.num_rows

        self.is_left_whole = np.zeros(batch.num_rows, bool) if is_against else is_left_whole(batch, has_pairs)
        if self.is_left_whole.any():
            texts = texts.clone().scatter(np.flatnonzero(np.repeat(self.is_left_whole, self._texts_per_row)), "")
        is_text_as_stored = self._fields is None and not is_against and not self.is_left_whole.any()
        self._texts = batch["text"] if is_text_as_stored else arrays.to_array(texts)
        self.lines = TextLines(self._texts, unit)
        self.row_starts = self.lines.text_starts[:: self._texts_per_row]
        """The index of each row's first line, and then the number of lines."""

    def rows_of(self, indexes: NumpyArray) -> NumpyArray:
        """Return the row that has each of these lines."""
        return np.searchsorted(self.row_starts, indexes, "right") - 1

    def line_number(self, index: int) -> int:
        """Return the line of `text`, counted from 1, at which a line or paragraph starts. It needs a batch of one."""
        text_index = int(np.searchsorted(self.lines.text_starts, index, "right")) - 1
        separators = int(np.count_nonzero(arrays.lengths(self._texts)[:text_index]))
        return 1 + self.lines.line_breaks_before(index) + separators * SEPARATOR.count("\n")

    def without(self, is_removed: NumpyArray, is_changed: NumpyArray) -> tuple[pa.RecordBatch, NumpyArray]:
        """Return the rows without the lines that `is_removed` marks, and whether that left each row blank.

        `is_changed` marks the rows that have such lines.
        """
        texts = self.lines.without(is_removed)
        new_columns = {"text": texts} if self._fields is None else _join_again(texts, self._fields)
        is_emptied = is_changed & is_blank(new_columns["text"])
        merged = {}
        for name, values in new_columns.items():
            merged[name] = arrays.to_array(values.zip_with(pl.Series(is_changed), pl.Series(self._batch[name])))
        return arrays.with_columns(self._batch, **merged), is_emptied


def _joined_fields(batch: pa.RecordBatch) -> pl.DataFrame | None:
    """Return the fields that the texts were joined from, or None if they were not joined."""
    if "_texts" not in batch.schema.names:
        return None
    rows = arrays.to_frame(batch.select(["text", "_texts"]))
    field_count = len(json.loads(rows["_texts"][0]))
    return split_texts(rows, [str(index) for index in range(field_count)])


def _join_again(texts: pl.Series, old_fields: pl.DataFrame) -> dict[str, pl.Series]:
    """Return `text` and `_texts`, given the new values of the first row's fields, then of the second's, and so on."""
    new_fields = []
    for index, old_values in enumerate(old_fields):
        new_values = texts.gather_every(old_fields.width, offset=index)
        new_fields.append(new_values.zip_with(old_values.is_not_null(), old_values))
    text, lengths = join_texts(new_fields)
    return {"text": text, "_texts": lengths}


def _texts_without_labels(batch: pa.RecordBatch, has_pairs: bool) -> pl.Series:
    """Return the texts without the "Question:" and "Answer:" that a pair or a chat has at the start of some lines."""
    if has_pairs:
        return pl.Series(batch["query"]) + SEPARATOR + pl.Series(batch["response"])
    texts = pl.Series(batch["text"])
    if not arrays.has_content(batch, "_chat"):
        return texts
    positions = np.flatnonzero(arrays.lengths(batch["_chat"]))
    chats = pl.Series(batch["_chat"]).gather(positions)
    return texts.scatter(positions, [SEPARATOR.join(message_texts(chat)) for chat in chats])
