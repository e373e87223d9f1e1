"""The content of `vocabulary.json`, which describes a vocabulary to the stages and to the user's training code.

The file is published, so its keys are written in the order in which they are declared here.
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
    xxh3_128: NotRequired[str]
    """The hash of the file. A description that a user wrote may lack it."""


class CategoricalDescription(TypedDict):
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


def description_bytes(description: CategoricalDescription | TokenizerDescription) -> bytes:
    return (json.dumps({"format": FORMAT, **description}, indent=2) + "\n").encode()


def content_hash(blob: Blob) -> str:
    """Return the `xxh3_128` of a stored file. Stored files are named by that hash, so nothing is read."""
    return PurePath(blob.path).name
