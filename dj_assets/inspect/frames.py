"""A step's stored rows as a lazy Polars frame, for `dj_assets.read`.

The rows are those that `dj-assets show` prints, in the same order. Each field is a typed column. To find the types
takes one pass over the rows, which is made when Polars first asks for the schema.
"""

import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from dj_assets.columnar import arrays
from dj_assets.engine.file_order import in_file_order
from dj_assets.engine.origins import lines_before, origin_of
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.fields.columns import FieldSchema, column_name, decode_fields, infer_schema, merge_schemas, polars_schema
from dj_assets.inspect.rows import RowLocator, has_pairs
from dj_assets.rows.chats import without_layouts
from dj_assets.rows.media import unpack_parts
from dj_assets.rows.schema import INTERNAL_COLUMNS, RowSchema, list_array_name
from dj_assets.rows.serialize import PAIR_MESSAGES, merge_json_objects
from dj_assets.store.tables import read_table
from dj_resources.errors import FileGone, UserError

PLACE_COLUMNS = {"_key": pl.String(), "_file": pl.String(), "_line": pl.Int64()}
KEPT_COLUMNS = PLACE_COLUMNS | {"_split": pl.String()}
REJECTED_COLUMNS = PLACE_COLUMNS | {"_stage": pl.String(), "_reason": pl.String()}
MEDIA_TYPE = pl.List(pl.Struct({"name": pl.String, "data": pl.Binary}))
HIDDEN_COLUMNS = INTERNAL_COLUMNS | {"_draw", "_fields", "_value"}
VALUE_FIELD = "dj-assets:value"
"""What `_value` is called while it is decoded together with the fields."""
FILE_LABEL = "dj-assets:file"
"""The column that has the file's name while `_file` has its id."""
REMEMBERED_TABLES = 10_000


class _Contents(NamedTuple):
    """What one stored table has in its columns of JSON and media."""

    fields: FieldSchema
    has_media: bool


_contents_by_digest: dict[str, _Contents] = {}
"""Spares a later `read` of the same rows its first pass."""


@dataclass(frozen=True)
class _Columns:
    schema: pl.Schema
    fields: FieldSchema
    field_of_column: dict[str, str]
    """The field that each column is decoded from. A field whose name is taken has the column `source.<name>`."""


def scan_rows(plan: Plan, steps: Sequence[PieceStep], rejected: bool) -> pl.LazyFrame:
    """Return the rows that these steps kept, or else those that they set aside. The steps must be up to date."""
    scan = _Scan(plan, steps, rejected)
    return register_io_source(scan.frames, schema=lambda: scan.columns().schema, is_pure=True, explain_name="dj-assets")


class _Scan:
    def __init__(self, plan: Plan, steps: Sequence[PieceStep], rejected: bool) -> None:
        self._plan = plan
        self._table = "rejects" if rejected else "rows"
        self._leading_columns = REJECTED_COLUMNS if rejected else KEPT_COLUMNS
        # The results are looked up now, so that the frame keeps its rows when the files or the recipe change.
        self._results = {step: plan.require_all(step) for step in steps}
        self._earlier_lines = {step: lines_before(plan.require_all(origin_of(step))) for step in steps}
        self._columns: _Columns | None = None
        self._lock = threading.Lock()

    def _batches(self, step: PieceStep, piece: Piece) -> Iterator[pa.RecordBatch]:
        try:
            yield from read_table(self._plan.store.output, self._results[step][piece].table(self._table))
        except (FileNotFoundError, FileGone):
            raise UserError(
                f"the rows of {step} have been deleted since this frame was made. Read them again."
            ) from None

    # The schema.

    def columns(self) -> _Columns:
        with self._lock:
            if self._columns is None:
                self._columns = self._find_columns()
            return self._columns

    def _find_columns(self) -> _Columns:
        empty_frames = [pl.DataFrame(schema=self._leading_columns)]
        contents = []
        for step, results in self._results.items():
            for piece, result in results.items():
                if first_batch := next(self._batches(step, piece), None):
                    rows = arrays.to_frame(_without_media(first_batch[:0])).drop("_file")
                    empty_frames.append(self._plain_columns(step, piece, rows))
                    contents.append(self._contents(step, piece, str(result.table(self._table).digest)))
                elif "text" in step.output_schema(piece).columns:
                    empty_frames.append(pl.DataFrame(schema={"text": pl.String}))
        added = [name for step in self._results for name in step.reject_columns] if self._table == "rejects" else []
        added_types = {name: pl.Int64 if name == "_turn" else pl.String for name in added if name != "_value"}
        empty_frames.append(pl.DataFrame(schema=added_types))
        schema = pl.concat(empty_frames, how="diagonal_relaxed").schema
        if any(content.has_media for content in contents):
            schema["_media"] = MEDIA_TYPE

        fields = merge_schemas(content.fields for content in contents)
        field_of_column = {}
        for name, dtype in zip(fields, polars_schema(fields).dtypes(), strict=True):
            column = "_value" if name == VALUE_FIELD else _free_name(column_name(name), {*schema, "_value"})
            field_of_column[column] = name
            schema[column] = dtype
        if "_value" in added and "_value" not in schema:  # No row was set aside for a value.
            schema["_value"] = pl.Float64()
        return _Columns(schema, fields, field_of_column)

    def _contents(self, step: PieceStep, piece: Piece, digest: str) -> _Contents:
        if known := _contents_by_digest.get(digest):
            return known
        fields: FieldSchema = {}
        has_media = False
        for batch in self._batches(step, piece):
            objects = _json_objects(batch)
            if objects is None:
                break
            fields = merge_schemas([fields, infer_schema(objects)])
            has_media = has_media or arrays.has_content(batch, "_media")
        if len(_contents_by_digest) >= REMEMBERED_TABLES:
            _contents_by_digest.clear()
        contents = _contents_by_digest[digest] = _Contents(fields, has_media)
        return contents

    def _plain_columns(self, step: PieceStep, piece: Piece, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the columns that are stored as columns, as the user sees them."""
        if has_pairs(step, piece, self._table):
            rows = rows.with_columns(messages=PAIR_MESSAGES)
        rows = rows[[name for name in rows.columns if name not in HIDDEN_COLUMNS]]
        row_schema = step.output_schema(piece)
        return _with_named_columns(rows, row_schema) if row_schema.is_table and "sparse" in rows.columns else rows

    # The rows.

    def frames(
        self, with_columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows as `register_io_source` asks. The stored batches are kept, since they are sized by bytes."""
        schema = self.columns().schema
        wanted = list(schema) if with_columns is None else with_columns
        needed = {*wanted, *(predicate.meta.root_names() if predicate is not None else ())}
        rows_left = n_rows
        is_empty = True
        for frame in self._frames_in_order(needed) if n_rows != 0 else ():
            if rows_left is not None:
                frame = frame.head(rows_left)
                rows_left -= frame.height
            if predicate is not None:
                frame = frame.filter(predicate)
            if frame.height:
                is_empty = False
                yield _select(frame, wanted)
            if rows_left == 0:
                break
        if is_empty:
            yield pl.DataFrame(schema={name: schema[name] for name in wanted})

    def _frames_in_order(self, needed: Collection[str]) -> Iterator[pl.DataFrame]:
        for step in self._results:
            for frame in in_file_order(self._plan.sources, step.name, partial(self._read_piece, step, needed)):
                label = frame.get_column(FILE_LABEL).alias("_file")
                yield frame.with_columns(label)

    def _read_piece(self, step: PieceStep, needed: Collection[str], piece: Piece) -> Iterator[pl.DataFrame]:
        """Yield the needed columns. `_file` has the file's id, by which the pieces are merged."""
        columns = self.columns()
        fields = {field: columns.fields[field] for name, field in columns.field_of_column.items() if name in needed}
        locator = RowLocator(self._plan, step, piece, self._table, self._earlier_lines[step][piece])
        for batch in self._batches(step, piece):
            rows = locator.locate(_without_media(batch), with_lines="_line" in needed)
            found = self._plain_columns(step, piece, rows).to_dict()
            objects = _json_objects(batch) if fields else None
            if objects is not None:
                names = [name for name in columns.field_of_column if name in needed]
                found |= dict(zip(names, decode_fields(objects, fields).get_columns(), strict=True))
            if "_media" in needed and "_media" in batch.schema.names:
                found["_media"] = _media_parts(batch["_media"])
            frame = {FILE_LABEL: found["_file"], "_file": pl.Series(batch["_file"])}
            for name, dtype in columns.schema.items():
                if name in needed and name != "_file":
                    frame[name] = found[name].cast(dtype) if name in found else pl.Series(dtype=dtype).clear(len(batch))
            yield pl.DataFrame(frame)


def _select(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Unlike `DataFrame.select`, this takes a name such as `*` or `^a$` as it is."""
    return pl.DataFrame([frame.get_column(name) for name in names], height=frame.height)


def _free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"source.{name}"
    return name


def _without_media(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.drop_columns(["_media"]) if "_media" in batch.schema.names else batch


def _json_objects(batch: pa.RecordBatch) -> pl.Series | None:
    """Return one JSON object for each row, with its fields, its chat, and the value for which it was set aside."""
    names = batch.schema.names
    if "_fields" not in names and "_value" not in names:
        return None
    objects = pl.Series(batch["_fields"]) if "_fields" in names else pl.repeat("{}", len(batch), eager=True)
    if arrays.has_content(batch, "_chat"):
        chats = without_layouts(pl.Series(batch["_chat"]))
        objects = merge_json_objects(objects, chats).zip_with(chats != "", objects)
    if "_value" in names:
        values = pl.Series(batch["_value"]).fill_null("null")
        objects = merge_json_objects(objects, f'{{"{VALUE_FIELD}":' + values + "}")
    return objects


def _media_parts(media: pa.Array) -> pl.Series:
    """Return each row's parts as a list of their names and bytes."""
    rows = [unpack_parts(packed) for packed in arrays.value_views(media)]
    names = pa.array([name for parts in rows for name in parts], pa.large_string())
    contents = pa.array([content for parts in rows for content in parts.values()], pa.large_binary())
    offsets = pa.array([0, *accumulate(map(len, rows))], pa.int64())
    parts = pa.StructArray.from_arrays([names, contents], names=["name", "data"])
    return pl.Series(pa.LargeListArray.from_arrays(offsets, parts))


def _with_named_columns(rows: pl.DataFrame, schema: RowSchema) -> pl.DataFrame:
    """Replace a table's `label`, `dense`, `sparse` and lists with columns under the source's names."""
    columns = rows.to_dict()
    features = {*schema.numeric, *schema.categorical, *schema.categorical_lists}
    label_names = ["label"] if schema.is_criteo else [name for name in schema.table_columns if name not in features]
    named = dict.fromkeys(label_names, columns.pop("label"))  # A table without a label stores NaN for it.
    for stored_name, names in (("dense", schema.numeric), ("sparse", schema.categorical)):
        matrix = columns.pop(stored_name, None)
        if matrix is not None:
            named |= {name: matrix.arr.get(position) for position, name in enumerate(names)}
    named |= {name: columns.pop(list_array_name(name)) for name in schema.categorical_lists}
    taken = {*columns, *KEPT_COLUMNS, *REJECTED_COLUMNS}
    return pl.DataFrame(columns | {_free_name(name, taken): column for name, column in named.items()})
