"""A few rows for the UI, as tables, whose cells it shows as plain text. Each table costs one batch of reading."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import dagster as dg
import pyarrow as pa

from dj_assets.store.records import Table
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder

ROWS = 3
CELL_CHARS = 160
LIST_ITEMS = 16
BATCHES_SEARCHED = 4
HIDDEN = ("_file", "_draw", "_passage", "_document", "_model", "_prompt")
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


def batches(folder: Folder, tables: Iterable[Table]) -> Iterator[pa.RecordBatch]:
    return (batch for table in tables for batch in read_table(folder, table))


def first_batch(folder: Folder, tables: Iterable[Table]) -> pa.RecordBatch | None:
    """Cut to the rows that are shown."""
    return next((batch[:ROWS] for batch in batches(folder, tables)), None)


def column_schema(schema: pa.Schema) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(f.name, _type(f.type), MEANINGS.get(f.name)) for f in schema])


def _type(kind: pa.DataType) -> str:
    if hasattr(kind, "value_type"):
        return f"{_type(kind.value_type)}[{getattr(kind, 'list_size', '')}]"
    return {"float": "float32", "double": "float64"}.get(str(kind), str(kind).removeprefix("large_"))


def rejects_by_reason(folder: Folder, tables: Iterable[Table]) -> list[Row]:
    """Examples of each reason that the first rejects have."""
    import polars as pl

    found: dict[str, list[Row]] = {}
    for batch in islice(batches(folder, tables), BATCHES_SEARCHED):
        reasons = pl.DataFrame({"reason": pl.Series(batch["_reason"])}).with_row_index()
        for reason, index in reasons.group_by("reason", maintain_order=True).head(ROWS).iter_rows():
            if len(examples := found.setdefault(reason, [])) < ROWS:
                examples += batch[index : index + 1].to_pylist()
    rows = [row for examples in list(found.values())[: ROWS * 4] for row in examples]
    for row in (row for row in rows if "_value" in row):
        row["_signal"] += f" {_cell(json.loads(row.pop('_value')))}"
    return rows


def as_table(rows: Sequence[Row], first: Sequence[str] = ()) -> dg.TableMetadataValue:
    present = [name for name in rows[0] if name not in HIDDEN and any(row.get(name) not in EMPTY for row in rows)]
    if {"query", "text"} <= set(present) and "_reason" not in present:
        present.remove("text")  # It repeats the pair.
    if "_reason" in present and "_fields" in present and "text" in present:
        present.remove("_fields")  # The reason and the text need the width.
    names = list(dict.fromkeys([*(name for name in first if name in present), *present]))
    records = [dg.TableRecord({name: _cell(row.get(name)) for name in names}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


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
