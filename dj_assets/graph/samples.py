"""A few rows for the UI, as tables, whose cells it shows as plain text. Each table costs one batch of reading."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import dagster as dg

from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.graph.places import places_of
from dj_assets.store.records import Result

if TYPE_CHECKING:
    import pyarrow as pa

ROWS = 3
CELL_CHARS = 160
LIST_ITEMS = 16
BATCHES_SEARCHED = 4
REASONS_SHOWN = 12
PLACE = "place"
WHY_FIRST = (PLACE, "_reason", "_signal", "_duplicate_of", "text", "_raw", "_reply")
HIDDEN = ("_file", "_line", "_draw", "_passage", "_document", "_model", "_prompt")
EMPTY = (None, "", b"", "{}")
MEANINGS = {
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


def _batches(plan: Plan, results: Mapping[Piece, Result], table: str) -> Iterator[tuple[Piece, pa.RecordBatch]]:
    from dj_assets.store.tables import read_table

    for piece, result in results.items():
        for batch in read_table(plan.store.output, result.table(table)):
            yield piece, batch


def _with_places(plan: Plan, step: PieceStep, piece: Piece, rows: Sequence[Row]) -> list[Row]:
    return [{PLACE: place} | row for place, row in zip(places_of(plan, step, piece, rows), rows, strict=True)]


def first_rows(plan: Plan, step: PieceStep, results: Mapping[Piece, Result]) -> dg.TableMetadataValue | None:
    for piece, batch in _batches(plan, results, "rows"):
        return _as_table(_with_places(plan, step, piece, batch[:ROWS].to_pylist()))
    return None


def column_schema(plan: Plan, results: Mapping[Piece, Result]) -> dg.TableSchema | None:
    for _, batch in _batches(plan, results, "rows"):
        return dg.TableSchema([dg.TableColumn(f.name, _type(f.type), MEANINGS.get(f.name)) for f in batch.schema])
    return None


def _type(kind: pa.DataType) -> str:
    if hasattr(kind, "value_type"):
        return f"{_type(kind.value_type)}[{getattr(kind, 'list_size', '')}]"
    return {"float": "float32", "double": "float64"}.get(str(kind), str(kind).removeprefix("large_"))


def rejects_by_reason(plan: Plan, step: PieceStep, results: Mapping[Piece, Result]) -> dg.TableMetadataValue:
    """Examples of each reason that the first rejects have. There has to be one."""
    import polars as pl

    found: dict[str, list[Row]] = {}
    for piece, batch in islice(_batches(plan, results, "rejects"), BATCHES_SEARCHED):
        reasons = pl.DataFrame({"reason": pl.Series(batch["_reason"])}).with_row_index()
        counts = {reason: len(examples) for reason, examples in found.items()}
        chosen = []
        for reason, index in reasons.group_by("reason", maintain_order=True).head(ROWS).iter_rows():
            if counts.get(reason, 0) < ROWS and (reason in counts or len(counts) < REASONS_SHOWN):
                counts[reason] = counts.get(reason, 0) + 1
                chosen += batch[index : index + 1].to_pylist()
        for row in _with_places(plan, step, piece, chosen):
            found.setdefault(row["_reason"], []).append(row)
    rows = [row for examples in found.values() for row in examples]
    for row in (row for row in rows if "_value" in row):
        row["_signal"] += f" {_cell(json.loads(row.pop('_value')))}"
    return _as_table(rows, WHY_FIRST)


def table_of(rows: Sequence[Mapping[str, Any]]) -> dg.TableMetadataValue:
    """Of texts and whole numbers, which are shown in full."""
    columns = [dg.TableColumn(name, "int" if isinstance(cell, int) else "string") for name, cell in rows[0].items()]
    records = [
        dg.TableRecord({name: cell if isinstance(cell, int) else plain(cell) for name, cell in row.items()})
        for row in rows
    ]
    return dg.MetadataValue.table(records, dg.TableSchema(columns))


def _as_table(rows: Sequence[Row], first: Sequence[str] = ()) -> dg.TableMetadataValue:
    present = [name for name in rows[0] if name not in HIDDEN and any(row.get(name) not in EMPTY for row in rows)]
    if {"query", "text"} <= set(present) and "_reason" not in present:
        present.remove("text")  # It repeats the pair.
    if "_reason" in present and "_fields" in present and "text" in present:
        present.remove("_fields")  # The reason and the text need the width.
    names = list(dict.fromkeys([*(name for name in first if name in present), *present]))
    return table_of([{name: row[name] if name == PLACE else _cell(row.get(name)) for name in names} for row in rows])


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_cell, value[:LIST_ITEMS])) + " …" * (len(value) > LIST_ITEMS)
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    text = "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    return plain(text[:CELL_CHARS]) + "…" * (len(text) > CELL_CHARS)


def plain(text: str) -> str:
    """Without what a database or the UI's JSON cannot hold."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
