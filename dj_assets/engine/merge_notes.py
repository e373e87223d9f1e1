"""Lets a Job that works on a few partitions use a merge's result without looking at all the other partitions.

A *merge* is a step for the whole dataset. Its fingerprint follows from the results of every piece before it. So when a
merge has run, it leaves a note with its result, and with a hash of the files and settings that it ran on. A Job that
sees the same files and settings takes the result from the note.

Only such Jobs go by a note. A publish works out every fingerprint itself, so no note can change what is published.
"""

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.recipe.changes import plain_settings
from dj_assets.store.hashing import hash_json
from dj_assets.store.manifests import merge_note_path
from dj_assets.store.notes import read_note, write_note
from dj_assets.store.records import record_path, result_of


def write_merge_note(plan: Plan, merge: DatasetStep) -> None:
    """Note the result of a fresh merge, unless a Job could find it just as quickly, or could not rely on the note."""
    steps = (*merge.ancestors, merge)
    piece_steps = [step for step in steps if isinstance(step, PieceStep)]
    if all(len(plan.pieces(step)) <= plan.recipe.partitions for step in piece_steps):
        return
    for step in steps:
        if any(result and step.has_unlisted_inputs(result) for result in plan.results(step).values()):
            return
    inputs = _hash_inputs(plan, merge)
    note = {"inputs": inputs, "fingerprint": plan.fingerprint(merge)}
    path = merge_note_path(merge.name, merge.stage)
    if inputs and not note.items() <= (read_note(plan.store.output, path) or {}).items():
        write_note(plan.store.output, path, note)


def assume_noted_merges(plan: Plan, step: Step) -> None:
    """Make the plan take the merges before a step from their notes, wherever those still hold."""
    for merge in step.ancestors:
        if not isinstance(merge, DatasetStep) or plan.is_known_fresh(merge):
            continue
        note = read_note(plan.store.output, merge_note_path(merge.name, merge.stage))
        if note is None or note["inputs"] != _hash_inputs(plan, merge):
            continue
        # The result's files go unchecked, because there can be one for each piece of every partition.
        if record := read_note(plan.store.output, record_path(merge.kind, note["fingerprint"])):
            plan.assume(merge, note["fingerprint"], result_of(record))


def _hash_inputs(plan: Plan, merge: DatasetStep) -> str | None:
    """Hash all that a merge's result follows from. Return None if a file could change without getting a new stamp."""
    inputs: list[object] = [plan.recipe.partitions]
    for step in (*merge.ancestors, merge):
        settings = plain_settings(plan.recipe_file, step.recipe_settings(), step.models)
        inputs.append([str(step), plan.step_fingerprint(step), settings])
        if isinstance(step, DatasetStep) and not step.deps:  # It reads files of its own, such as a tokenizer.
            inputs.append(plan.fingerprint(step))
        if step.reads_files:
            entries = [(file.name, file.entry) for file in plan.sources.files(step.name)]
            if not all(entry.settled for _, entry in entries):
                return None
            inputs.append([(name, entry.path, entry.stamp) for name, entry in entries])
            inputs.append(step.dataset.partition_by)
    return hash_json(inputs)
