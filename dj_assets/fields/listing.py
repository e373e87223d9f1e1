"""Lists the fields of stored rows, for a message about one that they lack."""

from collections.abc import Sequence
from difflib import get_close_matches

from dj_assets.fields.reading import field_names
from dj_assets.rows.schema import RowSchema
from dj_assets.settings import SUGGESTION_SIMILARITY, quoted
from dj_assets.store.records import Table
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder

TABLES_SAMPLED = 50
ROWS_SAMPLED = 2000
"""The names are taken from this many rows at the start of each sampled table."""
NAMES_SHOWN = 60


def describe_fields(output: Folder, tables: Sequence[Table], missing_name: str, schema: RowSchema | None = None) -> str:
    """Return one or two sentences that list the rows' fields, and suggest one for the missing name."""
    names: set[str] = set()
    for table in tables[:: len(tables) // TABLES_SAMPLED + 1]:
        rows_left = ROWS_SAMPLED
        for batch in read_table(output, table):
            names |= field_names(batch[:rows_left], schema)
            rows_left -= batch.num_rows
            if rows_left <= 0:
                break
    if not names:
        return "The rows have no fields."

    outermost_first = sorted(names, key=lambda name: (name.count("."), name))
    listing = quoted(sorted(outermost_first[:NAMES_SHOWN]))
    if len(names) > NAMES_SHOWN:
        listing += f" and {len(names) - NAMES_SHOWN:,} more"
    similar = get_close_matches(missing_name, outermost_first, n=1, cutoff=SUGGESTION_SIMILARITY)
    suggestion = f' Did you mean "{similar[0]}"?' if similar else ""
    return f"The rows have {listing}.{suggestion}"
