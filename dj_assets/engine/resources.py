"""The resources that a run is given, by Dagster or by the command line."""

from collections.abc import Mapping
from dataclasses import dataclass

from dj_resources.compute import Compute
from dj_resources.models import LanguageModel
from dj_resources.storage import Storage


@dataclass(frozen=True)
class Resources:
    storage: Storage
    compute: Compute
    models: Mapping[str, LanguageModel]
    """The language models, by their names in the recipe."""
