"""The counts that the QA step stores with each result."""

from typing_extensions import TypedDict


class QaFacts(TypedDict, total=False):
    """A count of zero is left out."""

    ended_early: int
    """The replies that the server cut off short of `max_tokens`."""
