"""Writes the note that says what a published version was made from: its steps' settings and its files' hashes.

Later runs compare with the note to say what has changed. `publications.py` describes its fields and reads it.
"""

import json

from dj_assets.engine.path_patterns import canonical_location
from dj_assets.engine.plan import Plan
from dj_assets.engine.publications import PublicationNote, StepIngredients, publication_note_path
from dj_assets.engine.status import record_paths
from dj_assets.engine.step import Step
from dj_assets.recipe.changes import plain_settings
from dj_assets.store.hashing import hash_json
from dj_assets.store.notes import write_note


def write_publication_note(plan: Plan, publish: Step) -> None:
    steps = [*publish.ancestors, publish]
    dataset = plan.recipe.datasets.get(publish.name)
    has_own_files = dataset is not None and dataset.source is not None
    note = PublicationNote(
        stages={step.stage: step.code_version() for step in steps if step.name == publish.name},
        steps={str(step): step_ingredients(plan, step) for step in steps},
        sources={name: hash_json(plan.sources.file_hashes(name)) for name in source_datasets(publish)},
        files=plan.sources.file_hashes(publish.name) if has_own_files else {},
        records=record_paths(plan, steps),
    )
    write_note(plan.store.output, publication_note_path(publish.name), {**note, **publisher_of(plan)})


def publisher_of(plan: Plan) -> dict[str, str]:
    """Return the note's `recipe` and `output`."""
    return {"recipe": str(plan.recipe_file.path), "output": canonical_location(plan.store.root.location)}


def step_ingredients(plan: Plan, step: Step) -> StepIngredients:
    settings = plain_settings(plan.recipe_file, step.recipe_settings(), step.models)
    named_inputs = step.named_inputs(plan.context(step))
    return StepIngredients(
        code=step.code_version(),
        settings=json.dumps(settings),
        inputs={label: hash_json(value) for label, value in named_inputs.items()},
    )


def source_datasets(step: Step) -> list[str]:
    """Return the datasets with source files that a step's results come from."""
    return [reader.name for reader in (*step.ancestors, step) if reader.reads_files]
