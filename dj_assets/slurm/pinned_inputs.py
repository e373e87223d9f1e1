"""Makes every task of a run see the inputs that the submitter saw when the run began, however much later it starts."""

import json
from collections.abc import Iterable

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import Step
from dj_assets.io.source_file import SourceFile
from dj_assets.slurm.messages import Assignment
from dj_assets.slurm.run_folder import RunFolder
from dj_assets.store.hashing import hash_json
from dj_resources.errors import UserError
from dj_resources.signed_urls import without_signatures
from dj_resources.storage import Entry


def with_ancestors(steps: Iterable[Step]) -> list[Step]:
    return list(dict.fromkeys(other for step in steps for other in (*step.ancestors, step)))


def _source_datasets(steps: Iterable[Step]) -> list[str]:
    return list(dict.fromkeys(step.name for step in with_ancestors(steps) if step.reads_files))


def save_listings(plan: Plan, steps: Iterable[Step], folder: RunFolder) -> None:
    """Write down the source files that these steps depend on, without the signature that a URL may have."""
    for dataset in _source_datasets(steps):
        files = [
            [file.name, file.id, file.label, file.entry._replace(path=without_signatures(file.entry.path))]
            for file in plan.sources.files(dataset)
        ]
        folder.listing(dataset).write_text(json.dumps(files))


def restore_listings(plan: Plan, steps: Iterable[Step], folder: RunFolder) -> None:
    """Make a plan use the saved listings.

    A file that has arrived since is left out. One that has changed or gone keeps the size and stamp that it had, so its
    stored results still count, and reading it fails as it would in a run on one machine.
    """
    for dataset in _source_datasets(steps):
        present_files = {file.name: file for file in plan.sources.files(dataset)}
        any_folder = next(iter(present_files.values())).folder
        files = []
        for name, file_id, label, entry_values in json.loads(folder.listing(dataset).read_text()):
            entry = Entry(*entry_values)
            if present := present_files.get(name):
                entry = entry._replace(path=present.entry.path)
            files.append(SourceFile(name, file_id, label, present.folder if present else any_folder, entry))
        plan.sources.restrict_files(dataset, files)


def step_fingerprints(plan: Plan, steps: Iterable[Step]) -> dict[str, str]:
    return {str(step): plan.step_fingerprint(step) for step in with_ancestors(steps)}


def output_hash(plan: Plan) -> str:
    return hash_json(plan.store.root.location)


def require_same_inputs(plan: Plan, steps: Iterable[Step], assignment: Assignment) -> None:
    """Raise `UserError` if a task would store results that the submitter is not waiting for."""
    if output_hash(plan) != assignment.output_hash:
        raise UserError("The task finds another output than the run did. Set the variables in output before the run.")
    for name, fingerprint in step_fingerprints(plan, steps).items():
        if fingerprint != assignment.fingerprints.get(name):
            raise UserError(
                f"{name}: its code, lists, model or variables are not those that the run began with. If one was edited,"
                " run again. Otherwise the node sees other files or libraries than the login node."
            )
