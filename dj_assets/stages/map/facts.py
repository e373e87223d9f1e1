"""What a map notes about the keys of its rows. A *child* is a row that has its parent's key with a suffix."""

from typing_extensions import TypedDict

CHILD_SUFFIX = "-m"
"""A child's key is its parent's, then this, then its number among that parent's children."""
CHILD_SUFFIX_PATTERN = rf"{CHILD_SUFFIX}\d+"


class MapFacts(TypedDict):
    children: int
    lookalikes: int
    """How many rows kept a key that ends as a child's does. Only such a key can be the same as a child's."""
