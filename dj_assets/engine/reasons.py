"""Says in words why a step is stale, or why it had to be computed.

A step is stale if a result is missing for the current files and settings, which hashes alone decide. It has one result
for each piece (a part of a source), or one for the whole dataset. The words come from comparing the recipe and the
files with the note in which the last publication recorded what it was made from.
"""

import json
from collections.abc import Collection, Iterable, Sequence

from dj_assets.engine.partition_step import PartitionStep
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.publication_note import source_datasets, step_ingredients
from dj_assets.engine.publications import PublicationNote
from dj_assets.engine.publishing_step import PublishingStep
from dj_assets.engine.step import DatasetStep, Step
from dj_assets.recipe.changes import describe_changes
from dj_assets.store.hashing import hash_json

NAMES_SHOWN = 3
CAUSES_SHOWN = 5


def why_stale(plan: Plan, step: Step) -> str:
    """Name a change to the step itself, or else the stale steps that it waits for, or else a change upstream."""
    note = plan.publications.last_note(step.name)
    if note is None:
        return "not computed yet"
    if own_changes := _step_changes(plan, step, note):
        return _join_causes(own_changes)
    if stale_deps := [str(dep) for dep in step.deps if not plan.is_fresh(dep)]:
        return f"waits for {', '.join(stale_deps)}"
    causes = _upstream_changes(plan, step, note) + _source_changes(plan, source_datasets(step), note)
    return _join_causes(causes) or step.fallback_reason


def why_computed(plan: Plan, step: Step, pieces: Collection[Piece] = ()) -> str:
    """Name every change that reaches these pieces of a step, or a step for the whole dataset.

    Call this before a publish step runs, since that step replaces the note. Other pieces' files count only if the
    step depends on a step for the whole dataset.
    """
    note = plan.publications.last_note(step.name)
    if note is None:
        return "nothing was published before"
    causes = _upstream_changes(plan, step, note) + _step_changes(plan, step, note)

    source_pieces = [piece.unpooled for piece in pieces]
    if isinstance(step, PartitionStep) and not step.gathers_partitions:
        numbers = {piece.partition for piece in pieces}
        source_pieces = [piece.unpooled for piece in plan.pieces(step.upstream, numbers)]
    file_changes = _piece_changes(plan, source_pieces, only_files_changed=step.reads_files and not causes)
    if not file_changes:
        merged_datasets = []
        for merge in (*step.ancestors, step):
            if isinstance(merge, DatasetStep) or merge.gathers_partitions:
                merged_datasets += source_datasets(merge)
        file_changes = _source_changes(plan, merged_datasets, note)
    return _join_causes(causes + file_changes) or step.fallback_reason


def _upstream_changes(plan: Plan, step: Step, note: PublicationNote) -> list[str]:
    changes = []
    for ancestor in step.ancestors:
        prefix = "" if ancestor.name == step.name else f"{ancestor.name}: "
        changes += [prefix + change for change in _step_changes(plan, ancestor, note)]
    if isinstance(step, PublishingStep):
        current_steps = {str(current) for current in (*step.ancestors, step)}
        changes += [f"{name} has left the recipe" for name in note.get("steps", ()) if name not in current_steps]
    return changes


def _step_changes(plan: Plan, step: Step, note: PublicationNote) -> list[str]:
    """Describe the changes to one step's settings, to its code, and to the lists and models that it names."""
    if step.follows_publish:  # The note is written before such a step runs, and says nothing of it.
        return []
    unspecific_change = f"the settings or code of {step} changed"
    if "steps" not in note:  # A note in the store's format 1 has only a hash of each stage's settings.
        own_note = plan.publications.last_note(step.name)
        published_code = own_note["stages"].get(step.stage) if own_note else None
        return [] if published_code == step.code_version() else [unspecific_change]

    before = note["steps"].get(str(step))
    if before is None:
        return [f"{step} is new in the recipe"]
    now = plan.memo.get(("ingredients", step), lambda: step_ingredients(plan, step))
    changes = list(describe_changes(json.loads(before["settings"]), json.loads(now["settings"])))
    for label, digest in now["inputs"].items():
        if label in before["inputs"] and before["inputs"][label] != digest:
            changes.append(f"{label} changed")
    if not changes and before["code"] != now["code"]:
        return [unspecific_change]
    return changes


def _source_changes(plan: Plan, datasets: Iterable[str], note: PublicationNote) -> list[str]:
    """Describe how the files of these datasets differ from those of their last publications."""
    changes = []
    for dataset in dict.fromkeys(datasets):
        before = plan.publications.published_files(dataset)
        now = plan.file_hashes(dataset)
        file_changes = _describe_files(
            new=[name for name in now if name not in before],
            changed=[name for name in now if name in before and before[name] != now[name]],
            deleted=[name for name in before if name not in now],
        )
        # A dataset that this one is made from may have been published since, so that its own note shows no change.
        noted_hash = note.get("sources", {}).get(dataset)
        if not file_changes and noted_hash is not None and noted_hash != hash_json(now):
            file_changes = [f"the files of {dataset} changed"]
        changes += file_changes
    return changes


def _piece_changes(plan: Plan, pieces: Collection[Piece], only_files_changed: bool) -> list[str]:
    """Describe the changes to the files of these pieces.

    `only_files_changed` says that the pieces were read again, and that nothing but a change to a file can explain it.
    """
    new = []
    changed = []
    for piece in pieces:
        published = plan.publications.published_files(piece.dataset)
        for span in piece.spans:
            name = span.file.name
            if name not in published:
                new.append(name)
            elif span.is_whole:
                if published[name] != plan.sources.hashes(piece.dataset)[span]:
                    changed.append(name)
            elif only_files_changed:
                # The note has one hash for a whole file, and this run may have hashed only some of its ranges.
                changed.append(name)
    if new or changed:
        return _describe_files(new=new, changed=changed)

    # A piece of several small files changes when one of them is deleted.
    datasets = dict.fromkeys(piece.dataset for piece in pieces if len(piece.spans) > 1 or only_files_changed)
    return _describe_files(deleted=[name for dataset in datasets for name in _deleted_files(plan, dataset)])


def _deleted_files(plan: Plan, dataset: str) -> list[str]:
    def find() -> list[str]:
        listed = {file.name for file in plan.sources.files(dataset)}
        return [name for name in plan.publications.published_files(dataset) if name not in listed]

    return plan.memo.get(("deleted files", dataset), find)


def _describe_files(**names_by_change: Sequence[str]) -> list[str]:
    return [f"{change}: {first_few(names, NAMES_SHOWN)}" for change, names in names_by_change.items() if names]


def _join_causes(causes: Sequence[str]) -> str:
    return first_few(causes, CAUSES_SHOWN, "; ")


def first_few(items: Iterable[object], count: int, separator: str = ", ") -> str:
    """List the first distinct items and count the rest, as in "a, b and 7 more"."""
    texts = list(dict.fromkeys(map(str, items)))
    shown = separator.join(texts[:count])
    return f"{shown} and {len(texts) - count:,} more" if len(texts) > count else shown
