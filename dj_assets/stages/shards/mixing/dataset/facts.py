"""The small values that the steps store, and the names of their tables."""

from collections.abc import Sequence
from typing import NamedTuple

from typing_extensions import TypedDict

from dj_assets.stages.shards.mixing.facts import LabelFacts, Stream

MEASURES = "measures"
"""The table with the place and the measure of each row in a run."""


class RunTable(TypedDict):
    """Consecutive rows of a run. A run has several tables, so that a host need not read all of it."""

    name: str
    first_place: Sequence[int]
    last_place: Sequence[int]


class RunFacts(LabelFacts):
    tables: list[RunTable]


class Cut(NamedTuple):
    """Where a shard starts. Stored, it is a list."""

    stream: int = 0
    order: int = 0
    """The hash of the key of the shard's first row."""
    skipped_tokens: int = 0
    """How many tokens of that row are in earlier shards, if tokens are packed."""
    sample_index: int = 0
    """How many samples the stream has before this."""

    @property
    def place(self) -> tuple[int, int]:
        return self.stream, self.order


class Share(TypedDict):
    start: Cut
    end: Cut | None
    """Where the next share starts, if there is one."""
    samples: int


class SharePlanFacts(TypedDict):
    layout: Sequence[str]
    streams: dict[str, Stream]
    digest: str
    """A hash of all rows."""
    hosts: dict[str, Share]
    """By the piece's name."""
