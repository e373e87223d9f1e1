"""The content of `vocabulary.json`, which describes a vocabulary to the stages and to the user's training code.

The file is published, so its keys are always written in one order.
"""

import json
from pathlib import PurePath
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from dj_assets.store.notes import FORMAT
from dj_assets.store.records import Blob


class ColumnDescription(TypedDict):
    """One categorical column. A value's id is its line in the column's file, counted from zero."""

    name: str
    file: str
    values: int
    """How many values the file has."""
    unknown: int
    """The id of any value that is not in the file. It may be -1."""
    missing: int | None
    """The id of a missing value. It is None in Criteo's format, where a missing value counts as 0."""
    size: int
    """How many ids there are from zero up, with those for unknown and missing values."""
    array: NotRequired[str]
    """For a column of lists, the array that has its ids. The other columns are in `sparse`."""
    xxh3_128: NotRequired[str]
    """The hash of the file. A description that a user wrote may lack it."""


class StandardizedColumn(TypedDict):
    """A numeric column in which x becomes (x - mean) / scale, or 0 if it is missing or infinite."""

    name: str
    log: bool
    """Whether x is first replaced with log(max(x, 0) + 1). The statistics are then those of the logarithms."""
    count: int
    """How many numbers the statistics come from."""
    mean: float
    std: float
    scale: float
    """The standard deviation, or 1 if that is 0."""


class BucketedColumn(TypedDict):
    """A numeric column in which a number's id is how many of the boundaries are at or below it."""

    name: str
    quantiles: int | None
    """How many buckets the recipe asked for, or None if it listed the boundaries."""
    boundaries: list[float]
    missing: int
    """The id of a missing number."""
    size: int
    """How many ids there are, with that for missing numbers."""


class NumberDescription(TypedDict, total=False):
    standardized: list[StandardizedColumn]
    bucketed: list[BucketedColumn]
    """These are in the order of the columns of the array `buckets`."""


class CategoricalDescription(NumberDescription):
    kind: Literal["categorical"]
    modulus: int | None
    """Values in the format of Criteo's click logs are taken modulo this number. It is None for other tables."""
    columns: list[ColumnDescription]


class TokenizerDescription(TypedDict):
    kind: Literal["tokenizer"]
    size: int
    """One more than the highest id."""
    dtype: str
    """The NumPy type in which the ids are stored."""
    eos: int | None
    """The id of the token that ends a document, if the tokenizer has one."""
    xxh3_128: str
    """The hash of `tokenizer.json`."""


class MergeFacts(TypedDict, total=False):
    """What is noted beside a stored vocabulary, so that its description need not be read."""

    has_numbers: bool
    """Whether it has statistics for numeric columns."""


def description_bytes(description: CategoricalDescription | TokenizerDescription) -> bytes:
    return (json.dumps({"format": FORMAT, **description}, indent=2) + "\n").encode()


def content_hash(blob: Blob) -> str:
    """Return the `xxh3_128` of a stored file. Stored files are named by that hash, so nothing is read."""
    return PurePath(blob.path).name
