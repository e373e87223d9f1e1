"""What the summary step notes beside the signatures of each piece, a part that the source is cut into."""

from typing_extensions import TypedDict


class SignatureFacts(TypedDict):
    files: list[tuple[int, int]]
    """The id of each file that has rows in the piece, and its number of rows, in the order of the rows."""
