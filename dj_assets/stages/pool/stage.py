"""The stage of a dataset's `from`, where that names several datasets."""

from collections.abc import Iterator

from dj_assets.engine.step import Step
from dj_assets.recipe import DatasetConfig
from dj_assets.settings import RecipeError
from dj_assets.stages.base import BuildContext, Stage, ValidationContext
from dj_assets.stages.pool.step import PoolStep


class PoolStage(Stage[tuple[str, ...]]):
    """Puts the rows of several datasets together. Its settings are the names of those datasets, the *members*.

    A dataset that is made from just one other does not use this stage.
    """

    key = "from"

    @classmethod
    def config_in(cls, dataset: DatasetConfig) -> tuple[str, ...] | None:
        return dataset.pooled or None

    def find_mistakes(self, context: ValidationContext) -> Iterator[RecipeError]:
        first, *others = self.config
        for other in others:
            if not context.kept_rows[first].can_pool_with(context.kept_rows[other]):
                yield RecipeError(f'"{other}" has another kind of rows than "{first}". Blend them instead.', self.key)

    def build(self, context: BuildContext) -> Step:
        return PoolStep(context.recipe_file, context.dataset, {member: context.kept[member] for member in self.config})
