"""The names of the two tables that the merge step has for each piece that loses lines. `repeats` describes them."""

from dj_assets.engine.pieces import Piece


def removals_table(piece: Piece) -> str:
    return piece.name


def first_copies_table(piece: Piece) -> str:
    return f"{piece.name} first copies"  # No piece has such a name, since theirs end with a number.
