"""Example rows for the UI: a step's first rows, their columns, and a few of the rows that it set aside.

A step has a result for each piece of the source, with the tables `rows` and `rejects`. The rows that were set aside are
the rejects. Only the first batches are read, so the cost does not grow with the data.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import dagster as dg

from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.row_locations import locate_rows
from dj_assets.engine.step import PieceStep
from dj_assets.graph.metadata.escaping import escape_unstorable
from dj_assets.graph.metadata.tables import metadata_table
from dj_assets.rows.columns import SOURCE_COLUMNS, Column
from dj_assets.rows.schema import PAIR_COLUMNS
from dj_assets.store.records import Result

if TYPE_CHECKING:
    import pyarrow as pa

ROWS_SHOWN = 3
EXAMPLES_PER_REASON = 3
REASONS_SHOWN = 12
REJECT_BATCHES_SEARCHED = 4
MAX_CELL_CHARS = 160
LIST_ITEMS_SHOWN = 16
MAX_TEXT_BYTES = 1 << 20
"""How much of a string is read. It is far more than a cell shows, so that keys and reasons stay whole."""

LOCATION_COLUMN = "place"
"""The column that we add for a row's file and line."""
EMPTY_VALUES = (None, "", b"", "{}")
FLOAT_TYPE_NAMES = {"float": "float32", "double": "float64"}

Row = dict[str, Any]


def first_rows(plan: Plan, step: PieceStep, results: Mapping[Piece, Result]) -> dg.TableMetadataValue | None:
    """Return the first rows of these results, or None if they have no rows."""
    for piece, batch in _read_batches(plan, results, "rows"):
        rows = _python_rows(batch[:ROWS_SHOWN])
        located_rows = zip(locate_rows(plan.context(step), plan.result, step, piece, rows), rows, strict=True)
        return _rows_table(step, [{LOCATION_COLUMN: location} | row for location, row in located_rows])
    return None


def column_schema(plan: Plan, step: PieceStep, results: Mapping[Piece, Result]) -> dg.TableSchema | None:
    """Return the name, the type and the meaning of each column of these results, or None if they have no rows."""
    meanings = {column.name: column.meaning for column in _known_columns(step)}
    for _, batch in _read_batches(plan, results, "rows"):
        columns = [
            dg.TableColumn(field.name, _type_name(field.type), meanings.get(field.name)) for field in batch.schema
        ]
        return dg.TableSchema(columns)
    return None


def rejected_examples(plan: Plan, step: PieceStep, results: Mapping[Piece, Result]) -> dg.TableMetadataValue:
    """Return a few rejected rows for each reason that occurs among the first rejects. The results must have one."""
    examples_by_reason: dict[str, list[Row]] = {}
    counts = Counter[str]()
    for piece, batch in islice(_read_batches(plan, results, "rejects"), REJECT_BATCHES_SEARCHED):
        rejects = _pick_examples(batch, counts)
        for location, reject in zip(
            locate_rows(plan.context(step), plan.result, step, piece, rejects), rejects, strict=True
        ):
            reason = reject["_reason"]
            example = {LOCATION_COLUMN: location, "_reason": reason} | step.present_reject(reject)
            examples_by_reason.setdefault(reason, []).append(example)
    rows = [row for examples in examples_by_reason.values() for row in examples]
    return _rows_table(step, rows)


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
            examples += _python_rows(rejects[index : index + 1])
    return examples


def _python_rows(batch: pa.RecordBatch) -> list[Row]:
    columns = {name: map(_python_value, batch[name]) for name in batch.schema.names}
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _python_value(scalar: pa.Scalar) -> Any:
    """Return a value without copying all of a large one: the start of a text or a list, or a view of bytes."""
    import pyarrow as pa

    if scalar.is_valid and isinstance(scalar, pa.StringScalar):
        return scalar.as_buffer()[:MAX_TEXT_BYTES].to_pybytes().decode(errors="ignore")
    if scalar.is_valid and isinstance(scalar, pa.BinaryScalar):
        return memoryview(scalar.as_buffer())
    if scalar.is_valid and isinstance(scalar, pa.ListScalar):
        return scalar.values[: LIST_ITEMS_SHOWN + 1].to_pylist()
    return scalar.as_py()


def _known_columns(step: PieceStep) -> list[Column]:
    """Return the columns that a step's rows may have: those of a source, and those that it or an earlier step adds."""
    columns = list(SOURCE_COLUMNS)
    for earlier in (*step.ancestors, step):
        if isinstance(earlier, PieceStep):
            columns += earlier.added_columns
    return columns


def _type_name(arrow_type: pa.DataType) -> str:
    """Return a name such as `string`, `int32[]` for a list, or `float32[13]` for a list of fixed size."""
    if hasattr(arrow_type, "value_type"):
        size = getattr(arrow_type, "list_size", "")
        return f"{_type_name(arrow_type.value_type)}[{size}]"
    name = str(arrow_type).removeprefix("large_")
    return FLOAT_TYPE_NAMES.get(name, name)


def _rows_table(step: PieceStep, rows: Sequence[Row]) -> dg.TableMetadataValue:
    columns = _columns_worth_showing(step, rows)
    return metadata_table([_format_row(row, columns) for row in rows])


def _columns_worth_showing(step: PieceStep, rows: Sequence[Row]) -> list[str]:
    columns = [name for name in rows[0] if any(row.get(name) not in EMPTY_VALUES for row in rows)]
    hidden = {column.name for column in _known_columns(step) if not column.is_in_examples}
    if "_reason" in columns:
        if "text" in columns:
            hidden.add("_fields")  # It has the source's other fields. The reason and the text need the width.
    elif PAIR_COLUMNS.issubset(columns):
        hidden.add("text")  # In generated question-answer pairs, it only repeats the question and the answer.
    return [name for name in columns if name not in hidden]


def _format_row(row: Row, columns: Sequence[str]) -> dict[str, str]:
    # A location is never cut short, because its end has the line number.
    return {name: row[name] if name == LOCATION_COLUMN else _format_cell(row.get(name)) for name in columns}


def _format_cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, memoryview):
        return f"{len(value):,} bytes"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        items = " ".join(_format_cell(item) for item in value[:LIST_ITEMS_SHOWN])
        return f"{items} …" if len(value) > LIST_ITEMS_SHOWN else items
    text = str(value)
    if len(text) > MAX_CELL_CHARS:
        text = f"{text[:MAX_CELL_CHARS]}…"
    return escape_unstorable(text)
