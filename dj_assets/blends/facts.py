"""The facts of a blend's steps: the small JSON values that are stored with their results."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from dj_assets.energon.shard_facts import Shard
from dj_assets.publish.facts import PublishFacts
from dj_assets.settings import KeyPath

BlendMode = Literal["single", "blend", "blend_epochized"]
"""How the data loader draws a split: from a single member, by weights without end, or by repetitions in an epoch."""
BlendWarning = tuple[str, KeyPath]
"""A message, and the place in the recipe that it is about."""


class BlendExportFacts(TypedDict):
    shards: list[Shard]
    """The shards of one piece (a part of a source) that are in the splits that the blend draws from."""


class MemberSummary(TypedDict):
    """One dataset or join in a split of a blend. Its counts are of the samples that the blend may draw from it."""

    dataset: str
    """Its name or path. For a join, this is the names or paths of the joined datasets, with ` + ` between them."""
    split: str
    sample_type: str | None
    """None for a join whose samples are made by a function of the trainer's."""
    share: float
    """Its share of the samples that are drawn."""
    group: NotRequired[str]
    """The group of the dataset that it is limited to, if any."""
    repetitions: NotRequired[float]
    """How often each of its samples comes in an epoch, if the blend has epochs."""
    in_an_epoch: NotRequired[int]
    """How many samples it gives in an epoch, if the blend has epochs."""
    samples: int
    rows: NotRequired[int]
    tokens: NotRequired[int]
    bytes: NotRequired[int]
    notes: list[str]
    """Remarks for the reader, such as how many samples were left out."""
    exported: NotRequired[int]
    """How many rows it gave to the JSON Lines or Parquet files, if the blend has those."""


class SplitSummary(TypedDict):
    """One split of a blend, as the version's `mixture.json` describes it."""

    mode: BlendMode
    unit: str
    """What the recipe's weights are shares of: `samples`, `tokens` or `bytes`."""
    members: list[MemberSummary]


class BlendFacts(PublishFacts):
    mixture: dict[str, list[MemberSummary]]
    """The members of each split."""
    warnings: list[BlendWarning]
