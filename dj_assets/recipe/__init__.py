"""The recipe: its settings as strict, frozen models, and the reading of its file."""

from dj_assets.recipe.blend import Blend, Member
from dj_assets.recipe.dataset import Dataset, Export, Shards
from dj_assets.recipe.loading import RecipeFile, load_recipe
from dj_assets.recipe.qa import Qa
from dj_assets.recipe.recipe import Recipe
from dj_assets.recipe.source import Source
from dj_assets.recipe.splits import Split
from dj_assets.recipe.vocabulary import Vocabulary

__all__ = [
    "Blend",
    "Dataset",
    "Export",
    "Member",
    "Qa",
    "Recipe",
    "RecipeFile",
    "Shards",
    "Source",
    "Split",
    "Vocabulary",
    "load_recipe",
]
