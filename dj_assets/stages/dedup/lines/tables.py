"""What the merge stores: two tables for each piece that loses lines, which `repeats` describes, and some counts."""

from dj_assets.engine.pieces import Piece

MOST_REPEATED = 20
"""How many of the most repeated lines are noted for the report."""
HELD_TABLE = "held"
STAND_INS_TABLE = "stand-ins"
"""A spread merge has these two for the lines that are very frequent, as `spreading` describes."""


def removals_table(piece: Piece) -> str:
    return piece.name


def first_copies_table(piece: Piece) -> str:
    return f"{piece.name} first copies"  # No piece has such a name, since theirs end with a number.
