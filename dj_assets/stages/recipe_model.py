"""The model that a recipe is validated with: `Recipe`, with each stage's key and `steps` added to its datasets."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, create_model, model_validator

from dj_assets.recipe import DatasetConfig, Recipe
from dj_assets.recipe.dataset import DatasetOrigin
from dj_assets.rules.config import FilterSetting
from dj_assets.settings import RecipeError, Settings, unknown_name_message
from dj_assets.stages.base import Stage
from dj_assets.stages.registry import STAGES, STEP_STAGES, stages_of
from dj_assets.values import Name

STEP_EXAMPLE = "- filter: [gopher_quality]"


def _stage_fields(stages: Iterable[type[Stage[Any]]]) -> dict[str, Any]:
    fields = {}
    for stage in stages:
        if setting := stage.setting:
            fields[stage.key] = (setting.annotation, Field(setting.default, description=setting.description))
    return fields


StepKeys = create_model("StepKeys", __base__=Settings, **_stage_fields(STEP_STAGES.values()))


class StepConfig(StepKeys):  # type: ignore[misc, valid-type]
    """One item of a dataset's `steps`. It has exactly one of these keys, and may have a `name` beside it."""

    name: Name | None = None
    """The step's asset is called this. By default it is called by its kind, as in `filter` and then `filter_2`."""

    @property
    def kind(self) -> str:
        return next(key for key in STEP_STAGES if getattr(self, key))

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise RecipeError(f"write a kind of step with its settings, as {STEP_EXAMPLE}")
        for key in data:
            if key in DatasetWithStages.model_fields and key not in cls.model_fields:
                raise RecipeError(f"{key} is not one of the steps. Move it out of the list, to beside steps.", key)
            if key not in cls.model_fields:
                raise RecipeError(unknown_name_message("kind of step", key, STEP_STAGES), key)
        kinds = [key for key in data if key in STEP_STAGES]
        if len(kinds) > 1:
            raise RecipeError(f'this is in one step with {kinds[0]}. Start a new step with "- ".', kinds[1])
        if not kinds:
            raise RecipeError(f"this step does nothing. Add one of {', '.join(STEP_STAGES)}.")
        if not data[kinds[0]]:
            raise RecipeError("this is empty. Fill it in, or remove the step.", kinds[0])
        return data


def _require_list(steps: Any) -> Any:
    if isinstance(steps, dict):
        raise RecipeError(f'the steps are a list. Start each with "- ", as {STEP_EXAMPLE}')
    return steps


def _dataset_fields() -> dict[str, Any]:
    """Return the keys of the stages in the order of the rows, with `steps` after those that it stands in for."""
    stages = [stage for stage in STAGES if not stage.only_in_steps]
    description = "The steps that the rows pass through, in this order. Any kind of step may come more than once."
    steps = (Annotated[tuple[StepConfig, ...], BeforeValidator(_require_list)], Field((), description=description))
    return _stage_fields(stage for stage in stages if stage.in_steps) | {"steps": steps} | _stage_fields(stages)


StageKeys = create_model("StageKeys", __base__=DatasetOrigin, **_dataset_fields())


# With the bases in this order, the keys are listed as the rows meet them: `source` or `from`, the stages, the output.
class DatasetWithStages(DatasetConfig, StageKeys):  # type: ignore[misc, valid-type]
    __doc__ = DatasetConfig.__doc__

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        for key, stage in STEP_STAGES.items():
            if stage.only_in_steps and isinstance(data, dict) and key in data:
                raise RecipeError(f"this is a step. List it under steps, as steps: [{key}: ...]", key)
        return super().expand_short_form(data)

    @model_validator(mode="after")
    def _check_one_way_to_write_steps(self) -> Self:
        for key in STEP_STAGES:
            if self.steps and getattr(self, key, None):
                raise RecipeError("this cannot stand beside steps. Move it into that list, where it should run.", key)
        return self

    def referenced_datasets(self) -> list[str]:
        names = super().referenced_datasets()
        for stage in stages_of(self):
            names += [reference.name for reference in stage.dataset_references()]
        return names


class RecipeWithStages(Recipe):
    __doc__ = Recipe.__doc__

    filters: dict[Name, FilterSetting] = Field(default_factory=dict)
    """These are lists of cleaners and filters. In any dataset's `filter`, a list's name stands for its rules."""
    datasets: dict[Name, DatasetWithStages] = Field(default_factory=dict)  # type: ignore[assignment]
