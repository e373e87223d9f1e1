"""The model that a recipe is validated with: `Recipe`, with each stage's key added to its datasets."""

from typing import Any

from pydantic import Field, create_model

from dj_assets.recipe import DatasetConfig, Recipe
from dj_assets.recipe.dataset import DatasetOrigin
from dj_assets.stages.registry import STAGES, stages_of
from dj_assets.values import Name


def _stage_fields() -> dict[str, Any]:
    fields = {}
    for stage in STAGES:
        if setting := stage.setting:
            fields[stage.key] = (setting.annotation, Field(setting.default, description=setting.description))
    return fields


StageKeys = create_model("StageKeys", __base__=DatasetOrigin, **_stage_fields())


# With the bases in this order, the keys are listed as the rows meet them: `source` or `from`, the stages, the output.
class DatasetWithStages(DatasetConfig, StageKeys):  # type: ignore[misc, valid-type]
    __doc__ = DatasetConfig.__doc__

    def referenced_datasets(self) -> list[str]:
        names = super().referenced_datasets()
        for stage in stages_of(self):
            names += [reference.name for reference in stage.dataset_references()]
        return names


class RecipeWithStages(Recipe):
    __doc__ = Recipe.__doc__

    datasets: dict[Name, DatasetWithStages] = Field(default_factory=dict)  # type: ignore[assignment]
