"""Checks a whole recipe: its names exist, nothing is made from itself, and each stage gets rows that it can use."""

from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError
from typing import Any

from dj_assets.recipe import Recipe
from dj_assets.recipe.blend_validation import (
    incompatible_settings,
    members_without_shards,
    unknown_names,
    unknown_splits,
)
from dj_assets.rows.schema import ALL_CHAT_FIELDS, RowSchema, is_within, pooled_schema
from dj_assets.settings import KeyPath, RecipeError, unknown_name_message
from dj_assets.stages.base import (
    DatasetReference,
    ModelReference,
    Phase,
    Stage,
    ValidationContext,
    unknown_column_message,
)
from dj_assets.stages.registry import stages_of
from dj_resources.models.base import PROCESSOR_PARAMETER
from dj_resources.models.sampler import LOGITS_PROCESSORS

OTHER_ASSET_NAMES = (
    *("source", "ingest", "pool", "vocabulary_summary", "vocabulary_statistics", "vocabulary_merge", "vocabulary"),
    *("vocabulary_template", "shards_pack", "shards_merge", "shards_shuffle", "shards_split", "shards_plan"),
    *("shards", "export", "publish", "finish", "file", "verify"),
)
"""The assets that a dataset may have besides those of its `steps`."""
SPREAD_ASSET_NAMES = tuple(f"vocabulary_{part}" for part in ("split", "sum", "rank", "numbers", "quantiles"))
"""The further ones that it may have under `spread_merges`."""


def find_mistakes(recipe: Recipe) -> list[RecipeError]:
    """Return the mistakes of the first round of checks that finds any.

    Names are checked first, because the later rounds look them up.
    """
    name_mistakes = [*_clashing_names(recipe), *_unknown_references(recipe), *unknown_names(recipe)]
    if name_mistakes:
        return name_mistakes
    try:
        order = recipe.build_order()
    except CycleError as error:
        # graphlib lists each name before the one that is made from it.
        cycle = error.args[1][::-1]
        message = f"it is made from itself: {' → '.join(cycle)}. Remove one of these references."
        return [RecipeError(message, _section(recipe, cycle[0]), cycle[0])]

    mistakes = []
    kept_rows: dict[str, RowSchema] = {}
    for name in order:
        if name in recipe.datasets:
            mistakes += [_in_dataset(name, mistake) for mistake in _check_stages(recipe, name, kept_rows)]
    blend_mistakes = [*members_without_shards(recipe), *unknown_splits(recipe)] or list(incompatible_settings(recipe))
    return mistakes + blend_mistakes


def _section(recipe: Recipe, name: str) -> str:
    return "blends" if name in recipe.blends else "datasets"


def _in_dataset(name: str, mistake: RecipeError) -> RecipeError:
    """Return the mistake with its place given from the top of the recipe, and not from the dataset."""
    return RecipeError(str(mistake), "datasets", name, *mistake.at)


def _in_stage(stage: Stage[Any], mistakes: Iterable[RecipeError]) -> list[RecipeError]:
    """Return the mistakes with their places given from the dataset, and not from the stage's key."""
    return [RecipeError(str(mistake), *stage.locate(mistake.at)) for mistake in mistakes]


def _clashing_step_names(stages: Sequence[Stage[Any]], spreads_merges: bool) -> Iterator[RecipeError]:
    taken = set(OTHER_ASSET_NAMES)
    if spreads_merges:
        taken.update(SPREAD_ASSET_NAMES)
    for stage in stages:
        if stage.item is None:
            continue
        names = {stage.item.name + suffix for suffix in ("", *stage.asset_suffixes)}
        if spreads_merges:
            names |= {stage.item.name + suffix for suffix in stage.spread_suffixes}
        names |= {f"{stage.item.name}_against_{reference.name}" for reference in stage.dataset_references()}
        if clashing := names & taken:
            message = f'another asset of this dataset is called "{min(clashing)}". Give this step another name.'
            yield RecipeError(message, *stage.locate(("name",)))
        taken |= names


def _clashing_names(recipe: Recipe) -> Iterator[RecipeError]:
    """Names become file names, and some file systems ignore case."""
    names_by_lowercase: dict[str, str] = {}
    for name in (*recipe.datasets, *recipe.blends):
        if other := names_by_lowercase.get(name.lower()):
            yield RecipeError(
                f'its files would be those of "{other}". Choose another name.', _section(recipe, name), name
            )
        names_by_lowercase[name.lower()] = name


def _unknown_references(recipe: Recipe) -> Iterator[RecipeError]:
    for name, dataset in recipe.datasets.items():
        mistakes: list[RecipeError] = []
        for parent in dataset.from_:
            mistakes += _check_dataset_reference(recipe, DatasetReference(parent, ("from",)))
        for stage in stages_of(dataset):
            for model_reference in stage.model_references():
                mistakes += _in_stage(stage, _check_model_reference(recipe, model_reference))
            for dataset_reference in stage.dataset_references():
                mistakes += _in_stage(stage, _check_dataset_reference(recipe, dataset_reference))
        mistakes += _clashing_step_names(stages_of(dataset), recipe.spread_merges)
        yield from (_in_dataset(name, mistake) for mistake in mistakes)


def _check_dataset_reference(recipe: Recipe, reference: DatasetReference) -> Iterator[RecipeError]:
    if reference.name not in recipe.datasets:
        message = unknown_name_message("dataset", reference.name, recipe.datasets)
        yield RecipeError(f"{message} {reference.advice}".rstrip(), *reference.place)


def _check_model_reference(recipe: Recipe, reference: ModelReference) -> Iterator[RecipeError]:
    if reference.name not in recipe.models:
        message = unknown_name_message("model", reference.name, recipe.models)
        yield RecipeError(f"{message} Models are declared under models.", *reference.place)
        return
    if not recipe.models[reference.name].local:
        return
    for parameter in reference.parameters:
        if parameter not in (*LOGITS_PROCESSORS, PROCESSOR_PARAMETER):
            message = unknown_name_message("parameter of a local model", parameter, LOGITS_PROCESSORS)
            yield RecipeError(message, *reference.place[:-1], "parameters", parameter)


def _check_stages(recipe: Recipe, name: str, kept_rows: dict[str, RowSchema]) -> list[RecipeError]:
    """Follow the schema of the rows through a dataset's stages, and add what the dataset keeps to `kept_rows`."""
    dataset = recipe.datasets[name]
    if dataset.source:
        rows = dataset.source.row_schema
    else:
        rows = pooled_schema([kept_rows[parent] for parent in dataset.from_])
    kept_rows[name] = rows

    mistakes: list[RecipeError] = []
    stages = stages_of(dataset)
    for position, stage in enumerate(stages):
        unmet_needs: dict[KeyPath, str] = {}
        for need in stage.needs():
            if not need.is_met_by(rows):
                unmet_needs.setdefault(need.place, need.message)  # One message for each setting is enough.
        if unmet_needs:
            # The next stages are checked as if this one were removed, so that one mistake does not show as several.
            mistakes += [RecipeError(message, *stage.locate(place)) for place, message in unmet_needs.items()]
            continue
        mistakes += _in_stage(stage, _unknown_fields(stage, rows, stages[position + 1 :]))
        mistakes += _in_stage(stage, stage.find_mistakes(ValidationContext(recipe, name, rows, kept_rows)))
        rows = stage.gives(rows)
        if stage.phase is Phase.CURATE:
            kept_rows[name] = rows
    return mistakes


def _unknown_fields(stage: Stage[Any], rows: RowSchema, later_stages: Sequence[Stage[Any]]) -> Iterator[RecipeError]:
    annotated_later = [field for later in later_stages for field in later.annotated_fields()]
    for name, place in stage.field_uses():
        if any(is_within(name, field) for field in annotated_later) and not rows.fields.is_known(name):
            cause = f'"{name}" is made by a later step. Move this step below that one.'
            yield RecipeError(f"{cause} If the source has such a field too, give the new one another name.", *place)
        elif any(is_within(name, field) for field in rows.fields.removed):
            yield RecipeError(f'an earlier step has dropped or renamed "{name}". Move this step above it.', *place)
        elif rows.is_table and not rows.may_have_field(name):
            yield RecipeError(unknown_column_message(name, rows), *place)
        elif not rows.may_have_field(name):
            known = {*rows.fields.known, *rows.columns & {"text"}} - ALL_CHAT_FIELDS
            yield RecipeError(unknown_name_message("field", name, sorted(known)), *place)
