"""Loads a recipe, and turns each of its datasets and blends into steps, through the registry of stages.

A *stage* is a kind of work that a recipe can ask for, such as `dedup`. It adds one or more *steps* to a dataset, each
of which is one Dagster asset. A *blend* is a mixture of datasets, which are its members.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from dj_assets.blends.step import BlendExportStep, BlendPublishStep
from dj_assets.engine.origins import OriginStep
from dj_assets.engine.step import PieceStep, Step
from dj_assets.filters.field import FieldFilter
from dj_assets.publish.dataset_step import DatasetPublishStep
from dj_assets.publish.finish_step import FinishStep
from dj_assets.publish.step import FinalStep, PublishStep
from dj_assets.recipe import DatasetConfig, RecipeFile
from dj_assets.recipe.loading import RecipeSource, RecipeText, read_recipe_file
from dj_assets.stages.base import BuildContext, FieldUse, Phase, Stage
from dj_assets.stages.field_presence import FieldPresenceStep
from dj_assets.stages.ingest.step import IngestStep
from dj_assets.stages.recipe_model import RecipeWithStages
from dj_assets.stages.registry import stages_of
from dj_assets.stages.validation import find_mistakes
from dj_resources.compute import let_waiting_threads_sleep


def load_recipe(source: RecipeSource | RecipeText) -> RecipeFile:
    """Read a recipe's file or dictionary. Raise `UserError` with every mistake that shows without reading any data."""
    let_waiting_threads_sleep()  # The user's modules, which may import torch, are imported while the recipe is read.
    return read_recipe_file(source, RecipeWithStages, find_mistakes)


@dataclass(frozen=True)
class Pipeline:
    """The steps of one dataset or blend."""

    final: FinalStep
    """The step that needs all pieces: `publish`, or `finish` in a dataset that has `shards: false`."""
    last: Step
    """It is `final`, unless a step follows that to write the file that `export.file` asks for."""
    kept: PieceStep | None = None
    """The step whose rows are the dataset's after filters and dedup. Another dataset's `from` reads those rows.

    It is None for a blend.
    """

    @property
    def name(self) -> str:
        return self.final.name

    @property
    def section(self) -> str:
        """The recipe's section that it is in, `datasets` or `blends`."""
        return self.final.section

    @property
    def publish(self) -> PublishStep | None:
        """The step that publishes it, or None if it has no shards."""
        return self.final if isinstance(self.final, PublishStep) else None

    @property
    def output_rows(self) -> PieceStep:
        """The step that stores a dataset's rows as they are in the end, after any vocabulary."""
        return self.publish.shards.upstream if isinstance(self.publish, DatasetPublishStep) else self.final.upstream

    @cached_property
    def steps(self) -> list[Step]:
        """Its own steps, each after those that it depends on."""
        return [step for step in (*self.last.ancestors, self.last) if step.name == self.name]

    @cached_property
    def row_steps(self) -> list[PieceStep]:
        """Its own steps that the rows pass through, in order."""
        return [step for step in self.steps if isinstance(step, PieceStep) and step.passes_rows]

    @cached_property
    def route(self) -> list[PieceStep]:
        """All steps that a dataset's rows pass through, from the one that reads files or pools several datasets.

        Unlike `row_steps`, it includes the steps of a parent, the dataset that this one takes its rows `from`.
        """
        steps = [self.row_steps[-1] if self.row_steps else self.output_rows]
        while not isinstance(steps[0], OriginStep):
            steps.insert(0, steps[0].upstream)
        return steps


def build_pipelines(recipe_file: RecipeFile) -> dict[str, Pipeline]:
    """Return the pipeline of every dataset and blend by its name, each after those that it needs."""
    pipelines: dict[str, Pipeline] = {}
    for name in recipe_file.recipe.build_order():
        build = _build_blend if name in recipe_file.recipe.blends else _build_dataset
        pipelines[name] = build(recipe_file, name, pipelines)
    for name, dataset in recipe_file.recipe.datasets.items():
        for step in pipelines[name].final.ancestors:
            if isinstance(step, IngestStep):
                step.read_fields |= _fields_read_by(dataset)
    return pipelines


def _fields_read_by(dataset: DatasetConfig) -> set[str]:
    """Return the fields that a dataset's stages read, even those that the rows may lack."""
    names = {use.name for stage in stages_of(dataset) for use in stage.field_uses()}
    return names | {rule.field for rule in dataset.rules if isinstance(rule, FieldFilter)}


def _build_blend(recipe_file: RecipeFile, name: str, built: dict[str, Pipeline]) -> Pipeline:
    # Validation has made sure that every member has shards.
    members = [publish for member in recipe_file.recipe.needs(name) if (publish := built[member].publish)]
    export = BlendExportStep(recipe_file, name, members)
    publish = BlendPublishStep(recipe_file, name, export, members, partial(_reload_final_step, recipe_file, name))
    return Pipeline(publish, publish)


def _build_dataset(recipe_file: RecipeFile, name: str, built: dict[str, Pipeline]) -> Pipeline:
    dataset = recipe_file.recipe.datasets[name]
    needed = {other: built[other] for other in recipe_file.recipe.needs(name)}
    kept_steps = {other: pipeline.kept for other, pipeline in needed.items() if pipeline.kept}
    steps_of_needed = {other: pipeline.steps for other, pipeline in needed.items()}

    def add_stages(phase: Phase, previous: Step | None) -> Step:
        for stage in stages_of(dataset):
            if stage.phase is phase:
                previous = _build_stage(stage, BuildContext(recipe_file, name, previous, kept_steps, steps_of_needed))
        assert previous is not None
        return previous

    kept = add_stages(Phase.CURATE, kept_steps[dataset.parent] if dataset.parent else None)
    assert isinstance(kept, PieceStep)
    kept_steps[name] = kept
    packaged = add_stages(Phase.PACKAGE, kept)
    assert isinstance(packaged, PieceStep)
    final_class = DatasetPublishStep if dataset.shards else FinishStep
    final = final_class(recipe_file, name, packaged, reload=partial(_reload_final_step, recipe_file, name))
    pipeline = Pipeline(final, add_stages(Phase.AFTER_PUBLISH, final), kept)

    # Preconditions fail if the dataset as a whole is invalid. Whichever step runs first once the source is read tests
    # them, so every step has those of the steps before it.
    for step in pipeline.steps:
        inherited = [test for dep in step.deps for test in (*dep.preconditions, *dep.postconditions)]
        step.preconditions = tuple(dict.fromkeys([*inherited, *step.preconditions]))
    return pipeline


def _build_stage(stage: Stage[Any], context: BuildContext) -> Step:
    """Add a stage's steps, tell them where the recipe has their settings, and return the last."""
    last = stage.build(context)
    if isinstance(last, PieceStep):
        last.transform_schema = stage.gives
    earlier = (*context.previous.ancestors, context.previous) if context.previous else ()
    steps = [step for step in (*last.ancestors, last) if step.name == context.dataset and step not in earlier]
    for step in steps:
        step.place = stage.locate((stage.key,))
        if stage.in_steps:
            step.table_columns = step.upstream.source_schema.column_names
        if stage.item:
            step.list_as(stage.key, stage.item.name, stage.config)
    if uses := [FieldUse(name, stage.locate(place)) for name, place in stage.field_uses()]:
        presence = FieldPresenceStep(context.recipe_file, context.dataset, context.rows, uses)
        for step in steps:
            step.preconditions += (presence,)
    return last


def _reload_final_step(recipe_file: RecipeFile, name: str) -> FinalStep | None:
    """Return the final step as the recipe on disk has it now, or None if the recipe has lost that name."""
    pipeline = build_pipelines(load_recipe(recipe_file.path)).get(name)
    return pipeline.final if pipeline else None
