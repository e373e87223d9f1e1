"""Formats tables and paths for people. Users' text is never read as markup, and cannot move the cursor."""

import os
import shutil
from collections.abc import Collection, Sequence

from rich.cells import cell_len, set_cell_size

from dj_resources.control_codes import printable
from dj_resources.storage import is_url

COLUMN_GAP = "  "
FALLBACK_TERMINAL_WIDTH = 160
MIN_SHRINKABLE_WIDTH = 12
"""A column of this many characters or fewer is not narrowed further, even if the table does not fit."""
BOLD = "\x1b[1m"
RESET = "\x1b[0m"


def short_path(location: str) -> str:
    """Return a path relative to the working directory if it lies below that, and any other location as it is."""
    if is_url(location):
        return location
    relative = os.path.relpath(location)
    return location if relative.startswith("..") else relative


def format_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str | int]],
    shrink: Collection[str] = (),
    bold: bool = False,
    cut_at_start: Collection[str] = (),
) -> str:
    """Return a table whose numbers are aligned right.

    The columns in `shrink` are cut to fit the terminal. Those that are also in `cut_at_start`, as suits a path, keep
    their end.
    """
    columns = range(len(header))
    header_cells = [printable(name) for name in header]
    body = [[_format_cell(value) for value in row] for row in rows]

    widths = [max(map(cell_len, cells)) for cells in zip(header_cells, *body, strict=True)]
    widths = _shrink_to_terminal(widths, [column for column in columns if header[column] in shrink])
    align_right = [any(isinstance(row[column], int) for row in rows) for column in columns]
    keeps_end = [name in cut_at_start for name in header]

    def format_line(cells: list[str]) -> str:
        return COLUMN_GAP.join(map(_fit_cell, cells, widths, align_right, keeps_end)).rstrip()

    header_line = format_line(header_cells)
    return "\n".join([f"{BOLD}{header_line}{RESET}" if bold else header_line, *map(format_line, body)])


def _format_cell(value: str | int) -> str:
    return f"{value:,}" if isinstance(value, int) else printable(value)


def _shrink_to_terminal(widths: Sequence[int], shrinkable_columns: Sequence[int]) -> list[int]:
    """Return the widths with the widest of the shrinkable columns narrowed, again and again, until the table fits."""
    widths = list(widths)
    terminal_width = shutil.get_terminal_size((FALLBACK_TERMINAL_WIDTH, 0)).columns
    available = terminal_width - len(COLUMN_GAP) * (len(widths) - 1)
    while shrinkable_columns and sum(widths) > available:
        widest = max(shrinkable_columns, key=lambda column: widths[column])
        if widths[widest] <= MIN_SHRINKABLE_WIDTH:
            break
        # At most an eighth goes at a time, so that several wide columns share the loss.
        excess = sum(widths) - available
        widths[widest] -= min(excess, widths[widest] // 8)
    return widths


def _fit_cell(cell: str, width: int, align_right: bool, keeps_end: bool) -> str:
    if cell_len(cell) > width and keeps_end:
        return "…" + set_cell_size(cell[::-1], width - 1)[::-1]
    if cell_len(cell) > width:
        return set_cell_size(cell, width - 1) + "…"
    return cell.rjust(width) if align_right else set_cell_size(cell, width)
