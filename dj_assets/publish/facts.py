"""What a publish step notes about the version that it wrote."""

from typing_extensions import TypedDict

from dj_assets.energon.shard_facts import SplitCounts


class PublishFacts(TypedDict):
    version: str
    """The version's folder, relative to the output."""
    entry: str
    """What Energon opens: the folder of a dataset's version, or the YAML file in a blend's."""
    splits: SplitCounts
    pointer: str
    """The text of `<name>.yaml` while this version is the published one."""
