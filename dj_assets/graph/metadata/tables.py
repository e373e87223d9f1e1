"""Builds the tables in an asset's metadata."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from dj_assets.graph.metadata.escaping import escape_unstorable


def metadata_table(rows: Sequence[Mapping[str, Any]]) -> dg.TableMetadataValue:
    """Return a table of texts and whole numbers, shown in full. The first row, which must exist, gives the columns."""
    columns = [dg.TableColumn(name, "int" if isinstance(cell, int) else "string") for name, cell in rows[0].items()]
    return dg.MetadataValue.table([_as_record(row) for row in rows], dg.TableSchema(columns))


def _as_record(row: Mapping[str, Any]) -> dg.TableRecord:
    cells = {name: cell if isinstance(cell, int) else escape_unstorable(cell) for name, cell in row.items()}
    return dg.TableRecord(cells)
