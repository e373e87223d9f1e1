"""The facts, or small stored values, about the shards of one piece. A piece is a part of a source.

The description that the data loader Energon needs is written from these facts, so publishing opens no shard.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NotRequired

from typing_extensions import TypedDict

from dj_assets.store.records import Result

SplitCounts = Mapping[str, Mapping[str, int]]
"""For each split, its numbers of `rows` and `samples`, and where it has any, of `bytes` and `tokens`.

Packs of conversations also count their `padding`, in tokens.
"""
GroupCounts = Mapping[str, SplitCounts]
"""For each group of `shards.group_by`, its counts in the splits in which it has rows."""


class Shard(TypedDict):
    split: str
    path: str
    """The tar file, relative to the output folder."""
    samples: int
    index: str
    """The name of a table, stored with these facts, that says where each sample is in the tar."""
    group: NotRequired[str]
    """The value of `shards.group_by` that all its rows have, if the dataset has that setting."""


class ShardFacts(TypedDict):
    """The shards of one piece, and what they hold. The keys that are not required are missing if it has no rows."""

    shards: list[Shard]
    splits: SplitCounts
    groups: NotRequired[GroupCounts]
    layout: NotRequired[Sequence[str]]
    """The columns that the samples were made from. All pieces of a dataset must have the same."""
    parts: NotRequired[list[str]]
    """The extensions of the parts that every sample has, such as `txt` and `json`."""
    media: NotRequired[list[str]]
    """The extensions of the media parts, if any sample has some."""
    forms: NotRequired[list[str]]
    """The kinds of sample, such as `caption`, if any sample has media."""
    has_many_turns: NotRequired[bool]
    """Whether a conversation is more than a question and its answer. It is set if a form is in `CHAT_FORMS`."""
    has_inferred_media: NotRequired[bool]
    """Set if samples have media, and the recipe names the field of none of them."""
    omits_media: NotRequired[bool]
    """Set if such media were left out, because the rows were joined into samples."""
    exports_chats: NotRequired[bool]
    """Set by the export step if the piece's Parquet or JSON Lines files have conversations or generated pairs."""


def split_counts(results: Iterable[Result]) -> dict[str, Counter[str]]:
    """Add up the counts of each split over results that have `ShardFacts`. Both levels of keys are sorted."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        for split, counts in result.facts_as(ShardFacts)["splits"].items():
            split_totals = totals[split]
            for name, count in counts.items():  # This is three times as fast as `Counter.update`.
                split_totals[name] += count
    return {split: Counter(dict(sorted(totals[split].items()))) for split in sorted(totals)}


def pack_fill(counts: Mapping[str, int]) -> float | None:
    """Return the share of real tokens in a split's packs of conversations, or None if it has no such packs."""
    if "padding" not in counts:
        return None
    return counts["tokens"] / (counts["tokens"] + counts["padding"])
