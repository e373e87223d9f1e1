"""Tables and code blocks in Markdown, which stay intact whatever characters the user's names have."""

import re
from collections.abc import Iterable, Sequence

Cell = str | int | None

SPECIAL_CHARACTER = re.compile(r"[\\`*\[\]<>|&~$!]|(?<![^\W_])_|_(?![^\W_])")
"""A character that Markdown may read as formatting. An underscore between two letters or digits is not one."""
NUMBER_OR_EMPTY = re.compile(r"[\d,.%]*$")
SHORTEST_FENCE = 3


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Return a table in which the columns of numbers are aligned right."""
    text_rows = [list(map(_cell_text, row)) for row in rows]
    alignments = []
    for column in range(len(header)):
        is_numeric = all(NUMBER_OR_EMPTY.match(row[column]) for row in text_rows)
        alignments.append("---:" if is_numeric else "---")
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, alignments, *text_rows))


def _cell_text(cell: Cell) -> str:
    if isinstance(cell, int):
        return f"{cell:,}"
    return escape_markdown(cell or "")


def escape_markdown(text: str) -> str:
    """Return the text on one line, and so that Markdown shows it as it is."""
    one_line = " ".join(text.splitlines())
    return SPECIAL_CHARACTER.sub(r"\\\g<0>", one_line)


def code_block(language: str, text: str) -> str:
    """Return a code block whose fence is longer than any series of backticks in the text."""
    most_backticks = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(SHORTEST_FENCE, most_backticks + 1)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
