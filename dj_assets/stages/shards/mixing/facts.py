"""The small values that the first step of either form of mixing stores, and the streams that they name."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from typing_extensions import TypedDict

from dj_assets.rows.layout import mixed_rows_error
from dj_assets.store.hashing import hash_json


class Stream(NamedTuple):
    split: str
    group: str | None

    @property
    def id(self) -> int:
        """What its rows have in the column `_stream`. It follows from the names, so all tasks agree on it."""
        return int(hash_json(list(self))[:16], 16)


class StreamSize(TypedDict):
    """What a stream's rows in one piece would take in shards. A block or a sequence that is not full counts in part."""

    bytes: float
    samples: float


class LabelFacts(TypedDict):
    streams: dict[str, Stream]
    """The streams that have rows, by their ids. Stored, each is a list."""
    layouts: dict[str, Sequence[str]]
    """The rows' columns in words, under the name of a piece that has them. It has one entry, unless no row came."""
    omits_media: bool


def streams_in(all_facts: Iterable[LabelFacts]) -> dict[str, Stream]:
    return {key: Stream(*names) for facts in all_facts for key, names in facts["streams"].items()}


def common_layout(all_facts: Iterable[LabelFacts]) -> Sequence[str]:
    """Return the columns that all rows have, in words. Raise `UserError` if they differ."""
    place_by_layout = {tuple(layout): place for facts in all_facts for place, layout in facts["layouts"].items()}
    if len(place_by_layout) > 1:
        raise mixed_rows_error({place: layout for layout, place in place_by_layout.items()})
    return next(iter(place_by_layout), ())
