"""What is stored of the numbers of each piece, a part that the source is cut into."""

from typing_extensions import TypedDict

from dj_assets.stages.vocabulary.spec import VocabularySpec


class StoredMoments(TypedDict):
    """A column's `Moments`, with each sum as the text of a fraction."""

    values: int
    total: str
    total_of_squares: str


class NumberFacts(TypedDict):
    """What is noted of a piece's numbers, by column. Missing and infinite numbers are left out."""

    moments: dict[str, StoredMoments]
    """For the columns that are standardized."""
    counted: dict[str, int]
    """How many numbers the columns with quantiles have. Each such column also has a table, named by `counts_table`."""


def counts_table(spec: VocabularySpec, column: str) -> str:
    """Return the name of the table that has the count of each distinct number in a column."""
    return f"numbers_{spec.rows.numeric.index(column)}"
