"""Labels rows with their streams, and cuts them down to what their samples need.

Pieces can differ in their columns, as those of a pool do, and each has its own way of deciding a row's split. Labelled
rows have neither difference, so those of any pieces can be sorted and written together.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.long_texts import with_room_for_texts
from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.rows.layout import describe_layout, without_kept_columns
from dj_assets.rows.media import has_required_media
from dj_assets.rows.schema import RowSchema
from dj_assets.rows.splits import Splitter
from dj_assets.stages.shards.grouping import GroupNumbering
from dj_assets.stages.shards.mixing.facts import LabelFacts, Stream, common_layout
from dj_assets.stages.shards.samples import JSON_COLUMN, array_names, has_json, json_objects
from dj_assets.stages.shards.spec import ShardsSpec


class RowLabeller:
    """Labels the rows of one task, and gathers their `LabelFacts`."""

    def __init__(self, task: TaskContext, spec: ShardsSpec) -> None:
        self._task = task
        self._spec = spec
        self.facts = LabelFacts(streams={}, layouts={}, omits_media=False)

    def label_rows(
        self, piece: Piece, schema: RowSchema, batches: Iterable[pa.RecordBatch], splitter: Splitter
    ) -> Iterator[pa.RecordBatch]:
        numbering = GroupNumbering(self._spec, piece, schema) if self._spec.config.group_by else None
        for number, batch in enumerate(with_room_for_texts(self._task, batches, piece, "shards.mix")):
            rows = without_kept_columns(batch, schema)
            if number == 0:
                self._spec.check_arrays(array_names(rows))
                self._note_layout(piece, describe_layout(rows.schema))
            groups = arrays.to_numpy(numbering.add_columns(batch)["_group"]) if numbering else None
            ids = self._stream_ids(splitter.assign(batch), splitter.names, groups, numbering.names if numbering else ())
            yield pa.record_batch({"_stream": ids, **self._sample_columns(rows, schema)})

    def label_packs(
        self, piece: Piece, batches: Iterable[pa.RecordBatch], layout: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        """Like `label_rows`, for packs of conversations, which have the names of their split and group in columns."""
        for batch in batches:
            self._note_layout(piece, layout)
            splits, split_names = _numbered(batch["_split"])
            groups, group_names = _numbered(batch["_group"]) if self._spec.config.group_by else (None, [])
            ids = self._stream_ids(splits, split_names, groups, group_names)
            yield arrays.with_columns(batch.drop_columns(["_split", "_group"]), _stream=ids)

    def _note_layout(self, piece: Piece, layout: Sequence[str]) -> None:
        if layout not in self.facts["layouts"].values():
            self.facts["layouts"][str(piece)] = layout
            common_layout([self.facts])

    def _stream_ids(
        self, splits: NumpyArray, split_names: Sequence[str], groups: NumpyArray | None, group_names: Sequence[str]
    ) -> pa.Array:
        """Return the id of each row's stream, given the positions of its split and its group among their names."""
        codes = splits if groups is None else splits + groups.astype(np.int64) * len(split_names)
        id_by_code = np.zeros(codes.max() + 1, np.uint64)
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            group, split = divmod(code, len(split_names))
            stream = Stream(split_names[split], None if groups is None else group_names[group])
            id_by_code[code] = stream.id
            self.facts["streams"][str(stream.id)] = stream
        return arrays.from_numpy(id_by_code[codes])

    def _sample_columns(self, rows: pa.RecordBatch, schema: RowSchema) -> dict[str, pa.Array]:
        columns = {"_key": rows["_key"]}
        if self._spec.joining_setting:
            self._leave_out_media(rows)
        if self._spec.config.pack:
            return columns | {"tokens": arrays.lists_from_values(*arrays.offsets_and_values(rows["tokens"]))}
        columns |= {name: rows[name] for name in array_names(rows)}
        if schema.is_table:
            columns["label"] = rows["label"]
        if has_json(rows):
            columns[JSON_COLUMN] = json_objects(rows, schema).view(pa.large_string())
        if "text" in rows.schema.names and not self._spec.joining_setting:
            columns |= _text_columns(rows)
        return columns

    def _leave_out_media(self, rows: pa.RecordBatch) -> None:
        if arrays.has_content(rows, "_media"):
            if has_required_media(arrays.value_views(rows["_media"])):
                self._spec.check_media()
            self.facts["omits_media"] = True


def _numbered(names: pa.Array) -> tuple[NumpyArray, list[str]]:
    """Return the position of each name among the distinct names, and those."""
    encoded = names.dictionary_encode()
    return arrays.to_numpy(encoded.indices), encoded.dictionary.to_pylist()


def _text_columns(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return a document's text and media. With media, its text and chat also decide the class of its sample."""
    media = rows["_media"] if "_media" in rows.schema.names else arrays.empty_values(rows.num_rows, arrays.BINARY)
    has_media = arrays.lengths(media) > 0
    text = _only_where(rows, "text", has_media) if array_names(rows) else rows["text"]
    return {"text": text, "_media": media, "_chat": _only_where(rows, "_chat", has_media)}


def _only_where(rows: pa.RecordBatch, column: str, mask: NumpyArray) -> pa.Array:
    """Return a column's strings where the mask is true, and empty ones elsewhere."""
    if column not in rows.schema.names or not mask.any():
        return arrays.empty_values(rows.num_rows, pa.large_string())
    return arrays.to_array(
        pl.select(pl.when(pl.Series(mask)).then(pl.Series(rows[column])).otherwise(pl.lit("")))[:, 0]
    )


def with_same_columns(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Put the columns of all batches in the order of the first. Files may have the same arrays in another order."""
    names: list[str] = []
    for batch in batches:
        names = names or batch.schema.names
        yield batch.select(names)
