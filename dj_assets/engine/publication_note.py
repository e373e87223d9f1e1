"""The note that a publication leaves of what it was made from. Later runs compare with it to say what has changed."""

import json
from collections import defaultdict
from typing import Any

from dj_assets.engine.plan import Plan, code_version, publication_path
from dj_assets.engine.status import record_paths
from dj_assets.engine.step import Step
from dj_assets.recipe.changes import plain_settings
from dj_assets.store.hashing import hash_json
from dj_assets.store.notes import write_note


def write_publication_note(plan: Plan, publish: Step) -> None:
    steps = [*publish.ancestors, publish]
    dataset = plan.file.recipe.datasets.get(publish.name)
    note = {
        "stages": {step.stage: code_version(step) for step in steps if step.name == publish.name},
        "steps": {str(step): ingredients(plan, step) for step in steps},
        "sources": {name: hash_json(file_hashes(plan, name)) for name in source_datasets(publish)},
        "files": file_hashes(plan, publish.name) if dataset and dataset.source else {},
        "records": record_paths(plan, steps),
    }
    write_note(plan.output, publication_path(publish.name), note)


def ingredients(plan: Plan, step: Step) -> dict[str, Any]:
    """What a step is made with, apart from rows. The settings are JSON text, which keeps their order."""
    settings = plain_settings(plan.file, step.name, step.sections, step.models)
    inputs = {label: hash_json(value) for label, value in step.named_inputs(plan).items()}
    return {"code": code_version(step), "settings": json.dumps(settings), "inputs": inputs}


def source_datasets(step: Step) -> list[str]:
    """The datasets with files of their own that a step's result comes from."""
    return [each.name for each in (*step.ancestors, step) if each.reads_files]


def file_hashes(plan: Plan, dataset: str) -> dict[str, str]:
    """A hash of the content of each source file, by its name."""

    def collect() -> dict[str, str]:
        ranges = defaultdict(list)
        for piece in plan.pieces(dataset):
            for span in piece.spans:
                ranges[span.file.name].append(plan.hashes(dataset)[span])
        return {name: digests[0] if len(digests) == 1 else hash_json(digests) for name, digests in ranges.items()}

    return plan.memoize(("file hashes", dataset), collect)
