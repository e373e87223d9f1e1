"""What the steps of dedup note beside their tables. A piece is a part that the source is cut into."""

from typing_extensions import TypedDict

UNREADABLE = "unreadable"
"""The table of a summary that lists the rows whose images cannot be read."""


class SignatureFacts(TypedDict):
    files: list[tuple[int, int]]
    """The id of each file that has rows in the piece, and its number of rows, in the order of the rows. For the method
    `lines`, it is the number of lines."""


class PartialSignatureFacts(SignatureFacts):
    compared: int
    """How many rows have something to compare."""
    with_several_images: int
    unknown_to_model: int
    """How many rows have a text in a script that the model does not know."""


class RankFacts(TypedDict):
    with_value: int
    """How many of the piece's rows have a number or a date in the field that `keep` names."""
    unranked: int
    """How many have another value in it."""
    example: str | None
    """The first such value."""


PieceSize = tuple[str | None, int]
"""The id of a piece, or None once it has been edited or deleted, and its number of documents."""


class IndexFacts(TypedDict):
    digest: str
    """A hash of the ids of the pieces that the index has. Unlike its segments, it does not depend on the history."""
    segments: list[list[PieceSize]]
    """The pieces of each segment."""


class MatchFacts(TypedDict):
    pieces: list[PieceSize]
    """The pieces that were compared, in the order in which their documents are numbered."""


class DuplicateTableFacts(TypedDict):
    checksums: dict[str, int]
    """A hash of what each table of duplicates was made from, by the table's name."""


class LineSignatureFacts(SignatureFacts):
    rows_left_whole: int
    """How many rows are chats or pairs, or have media. They lose no lines."""


class LineMergeFacts(TypedDict):
    repeated_lines: int
    """How many distinct lines have had copies removed."""
    most_repeated: list[tuple[int, int]]
    """For the most repeated of those, the number of the first copy and how many copies were removed."""


class LineRemovalFacts(TypedDict):
    rows_shortened: int
    """How many of the piece's rows have lost lines and are kept."""
    bytes_removed: int
    """How much shorter the texts are, counting all of a row that was set aside."""
