"""What the summary step notes about the field that one piece's rows are ranked by."""

from typing_extensions import TypedDict


class SummaryFacts(TypedDict):
    unranked: int
    """How many rows lack the field, or have a value in it that cannot be ranked."""
    example: str | None
    """The first such value."""
