"""The recipe: its settings as strict, frozen models, and the reading of its file."""

from dj_assets.recipe.blend import Blend, Member
from dj_assets.recipe.dataset import DatasetConfig, ExportConfig, ShardsConfig
from dj_assets.recipe.loading import RecipeFile
from dj_assets.recipe.recipe import Recipe
from dj_assets.recipe.source import SourceConfig
from dj_assets.recipe.splits import SplitConfig

__all__ = [
    "Blend",
    "DatasetConfig",
    "ExportConfig",
    "Member",
    "Recipe",
    "RecipeFile",
    "ShardsConfig",
    "SourceConfig",
    "SplitConfig",
]
