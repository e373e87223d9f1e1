"""Example rows for the UI: a step's first rows, their columns, and a few of the rows that it rejected.

Each table reads only the first batches of a result, so its cost does not grow with the data.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import dagster as dg

from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.graph.metadata.escaping import escape_unstorable
from dj_assets.graph.metadata.row_locations import places_of
from dj_assets.graph.metadata.tables import metadata_table
from dj_assets.store.records import Result

if TYPE_CHECKING:
    import pyarrow as pa

ROWS_SHOWN = 3
EXAMPLES_PER_REASON = 3
REASONS_SHOWN = 12
REJECT_BATCHES_SEARCHED = 4
CELL_CHARS = 160
LIST_ITEMS_SHOWN = 16

LOCATION_COLUMN = "place"
"""The column that we add for a row's file and line."""
FIRST_COLUMNS_OF_REJECTS = (LOCATION_COLUMN, "_reason", "_signal", "_duplicate_of", "text", "_raw", "_reply")
HIDDEN_COLUMNS = ("_file", "_line", "_draw", "_passage", "_document", "_model", "_prompt")
EMPTY_VALUES = (None, "", b"", "{}")
FLOAT_TYPE_NAMES = {"float": "float32", "double": "float64"}
COLUMN_MEANINGS = {
    "_key": "The sample's key",
    "_file": "The hash of its file's name",
    "_draw": "The hash that shares of splits go by",
    "_fields": "The source's other fields, as JSON",
    "text": "The document, or the question with its answer",
    "_chat": "A conversation, as JSON, if the row is one",
    "_media": "The bytes of its images and other parts, if it has any",
    "query": "The question",
    "response": "The answer",
    "_passage": "What the model was shown",
    "_document": "The key of the document that was asked about",
    "_model": "The model that wrote the pair",
    "_prompt": "The version of the prompt",
    "tokens": "The text's token ids",
    "label": "The target",
    "dense": "The numeric columns",
    "sparse": "The categorical columns, as ids after the vocabulary",
}

Row = dict[str, Any]


def first_rows(plan: Plan, step: PieceStep, results: Mapping[Piece, Result]) -> dg.TableMetadataValue | None:
    """Return the first rows of these results, or None if they have no rows."""
    for piece, batch in _read_batches(plan, results, "rows"):
        rows = batch[:ROWS_SHOWN].to_pylist()
        return _rows_table(_with_locations(plan, step, piece, rows))
    return None


def column_schema(plan: Plan, results: Mapping[Piece, Result]) -> dg.TableSchema | None:
    """Return the name, the type and the meaning of each column of these results, or None if they have no rows."""
    for _, batch in _read_batches(plan, results, "rows"):
        columns = [
            dg.TableColumn(field.name, _type_name(field.type), COLUMN_MEANINGS.get(field.name))
            for field in batch.schema
        ]
        return dg.TableSchema(columns)
    return None


def rejected_examples(plan: Plan, step: PieceStep, results: Mapping[Piece, Result]) -> dg.TableMetadataValue:
    """Return a few rejected rows for each reason that occurs among the first rejects. There has to be a reject."""
    examples_by_reason: dict[str, list[Row]] = {}
    counts = Counter[str]()
    for piece, batch in islice(_read_batches(plan, results, "rejects"), REJECT_BATCHES_SEARCHED):
        for row in _with_locations(plan, step, piece, _pick_examples(batch, counts)):
            examples_by_reason.setdefault(row["_reason"], []).append(_with_value_in_signal(row))
    rows = [row for examples in examples_by_reason.values() for row in examples]
    return _rows_table(rows, FIRST_COLUMNS_OF_REJECTS)


def _read_batches(plan: Plan, results: Mapping[Piece, Result], table: str) -> Iterator[tuple[Piece, pa.RecordBatch]]:
    from dj_assets.store.tables import read_table

    for piece, result in results.items():
        for batch in read_table(plan.store.output, result.table(table)):
            yield piece, batch


def _pick_examples(rejects: pa.RecordBatch, counts: Counter[str]) -> list[Row]:
    """Return the rejects whose reasons still need examples, and add them to the `counts` of examples by reason."""
    import polars as pl

    reasons = pl.DataFrame({"reason": pl.Series(rejects["_reason"])}).with_row_index()
    candidates = reasons.group_by("reason", maintain_order=True).head(EXAMPLES_PER_REASON)
    examples = []
    for reason, index in candidates.iter_rows():
        is_reason_shown = reason in counts or len(counts) < REASONS_SHOWN
        if is_reason_shown and counts[reason] < EXAMPLES_PER_REASON:
            counts[reason] += 1
            examples += rejects[index : index + 1].to_pylist()
    return examples


def _with_locations(plan: Plan, step: PieceStep, piece: Piece, rows: Sequence[Row]) -> list[Row]:
    locations = places_of(plan, step, piece, rows)
    return [{LOCATION_COLUMN: location} | row for location, row in zip(locations, rows, strict=True)]


def _with_value_in_signal(reject: Row) -> Row:
    """Join the name of the signal that a row was rejected for with its value, as in `chars 2`, to save a column."""
    if "_value" in reject:
        value = json.loads(reject.pop("_value"))
        reject["_signal"] += f" {_format_cell(value)}"
    return reject


def _type_name(arrow_type: pa.DataType) -> str:
    """Return a name such as `string`, `int32[]` for a list, or `float32[13]` for a list of fixed size."""
    if hasattr(arrow_type, "value_type"):
        size = getattr(arrow_type, "list_size", "")
        return f"{_type_name(arrow_type.value_type)}[{size}]"
    name = str(arrow_type).removeprefix("large_")
    return FLOAT_TYPE_NAMES.get(name, name)


def _rows_table(rows: Sequence[Row], first_columns: Sequence[str] = ()) -> dg.TableMetadataValue:
    columns = _columns_worth_showing(rows)
    leading_columns = [name for name in first_columns if name in columns]
    columns = leading_columns + [name for name in columns if name not in leading_columns]
    return metadata_table([_format_row(row, columns) for row in rows])


def _columns_worth_showing(rows: Sequence[Row]) -> list[str]:
    columns = []
    for name in rows[0]:
        has_values = any(row.get(name) not in EMPTY_VALUES for row in rows)
        if has_values and name not in HIDDEN_COLUMNS:
            columns.append(name)
    if "text" not in columns:
        return columns
    if "_reason" in columns:
        return [name for name in columns if name != "_fields"]  # The reason and the text need the width.
    if "query" in columns:
        columns.remove("text")  # It repeats the question and the answer.
    return columns


def _format_row(row: Row, columns: Sequence[str]) -> dict[str, str]:
    # A location is never cut short, because its end has the line number.
    return {name: row[name] if name == LOCATION_COLUMN else _format_cell(row.get(name)) for name in columns}


def _format_cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        items = " ".join(_format_cell(item) for item in value[:LIST_ITEMS_SHOWN])
        return f"{items} …" if len(value) > LIST_ITEMS_SHOWN else items
    text = str(value)
    if len(text) > CELL_CHARS:
        text = f"{text[:CELL_CHARS]}…"
    return escape_unstorable(text)
