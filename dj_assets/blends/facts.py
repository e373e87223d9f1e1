"""What a blend's steps note about their results."""

from typing import Any

from typing_extensions import TypedDict

from dj_assets.energon.shard_facts import Shard
from dj_assets.publish.facts import PublishFacts
from dj_assets.settings import Place


class BlendExportFacts(TypedDict):
    shards: list[Shard]
    """The piece's shards in the splits that the blend draws from."""


class BlendFacts(PublishFacts):
    mixture: dict[str, list[dict[str, Any]]]
    """The members of each split, as the version's `mixture.json` describes them."""
    warnings: list[tuple[str, Place]]
    """Each warning, with the place in the recipe that it is about."""
