"""The small values that the steps store. The split step has a table for each stream, named by the stream's id."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from dj_assets.stages.shards.mixing.facts import LabelFacts, Stream, StreamSize


class SplitFacts(LabelFacts):
    sizes: dict[str, StreamSize]
    """By the stream's id."""


class Bundle(TypedDict):
    stream: Stream
    first_piece: int
    """Its position among all the dataset's pieces."""
    last_piece: int
    digest: str
    """A hash of its rows."""


class BundlePlanFacts(TypedDict):
    layout: Sequence[str]
    hosts: dict[str, list[Bundle]]
    """By the piece's name."""
