"""Why a step is stale, or had to be computed. It compares with the note that the last publication left."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan, code_version
from dj_assets.engine.publication_note import file_hashes, ingredients, source_datasets
from dj_assets.engine.step import DatasetStep, Step
from dj_assets.recipe.changes import describe_changes
from dj_assets.store.hashing import hash_json

NAMES_SHOWN = 3
CAUSES_SHOWN = 5


def why_stale(plan: Plan, step: Step) -> str:
    """A change to the step itself, or else the stale steps that it waits for, or else a change above it."""
    last = plan.last_publication(step.name)
    if last is None:
        return "not computed yet"
    if own := _changes_to(plan, step, last):
        return _joined(own)
    if waiting := [str(dep) for dep in step.deps if not plan.is_fresh(dep)]:
        return f"waits for {', '.join(waiting)}"
    return (
        _joined([*_changes_above(plan, step, last), *_source_changes(plan, source_datasets(step), last)])
        or step.fallback_reason
    )


def why_computed(plan: Plan, step: Step, pieces: Collection[Piece] = ()) -> str:
    """Every change that reaches these pieces of a step, or a merge.

    For a publish, ask beforehand: it replaces the note. Above any merge, no other pieces are looked at.
    """
    last = plan.last_publication(step.name)
    if last is None:
        return "nothing was published before"
    causes = [*_changes_above(plan, step, last), *_changes_to(plan, step, last)]
    files = _piece_changes(plan, [piece.unpooled for piece in pieces], is_reader=step.reads_files and not causes)
    merges = [each for each in (*step.ancestors, step) if isinstance(each, DatasetStep)]
    files = files or _source_changes(plan, [name for merge in merges for name in source_datasets(merge)], last)
    return _joined([*causes, *files]) or step.fallback_reason


def _changes_above(plan: Plan, step: Step, last: dict[str, Any]) -> list[str]:
    changes = []
    for above in step.ancestors:
        prefix = "" if above.name == step.name else f"{above.name}: "
        changes += [prefix + change for change in _changes_to(plan, above, last)]
    names = {str(each) for each in (*step.ancestors, step)}
    if step.stage == "publish":
        changes += [f"{name} has left the recipe" for name in last.get("steps", ()) if name not in names]
    return changes


def _changes_to(plan: Plan, step: Step, last: dict[str, Any]) -> list[str]:
    """The changes to one step's settings, to its code, and to the lists and models that it names."""
    if step.follows_publish:
        return []
    if "steps" not in last:  # The note is an earlier release's, which kept only a hash of each stage's settings.
        stages = (plan.last_publication(step.name) or {}).get("stages", {})
        return [] if stages.get(step.stage) == code_version(step) else [f"the settings or code of {step} changed"]
    before = last["steps"].get(str(step))
    if before is None:
        return [f"{step} is new in the recipe"]
    now = plan.memoize(("ingredients", step), lambda: ingredients(plan, step))
    changes = list(describe_changes(json.loads(before["settings"]), json.loads(now["settings"])))
    changes += [
        f"{label} changed" for label, digest in now["inputs"].items() if before["inputs"].get(label, digest) != digest
    ]
    if not changes and before["code"] != now["code"]:
        return [f"the settings or code of {step} changed"]
    return changes


def _source_changes(plan: Plan, datasets: Iterable[str], last: dict[str, Any]) -> list[str]:
    changes = []
    for name in dict.fromkeys(datasets):
        before = plan.published_files(name)
        now = file_hashes(plan, name)
        found = _listed(
            new=[file for file in now if file not in before],
            changed=[file for file in now if before.get(file, now[file]) != now[file]],
            deleted=[file for file in before if file not in now],
        )
        # A dataset that this one is made from may have been published since, with a new note.
        if not found and name in last.get("sources", ()) and last["sources"][name] != hash_json(now):
            found = [f"the files of {name} changed"]
        changes += found
    return changes


def _piece_changes(plan: Plan, pieces: Collection[Piece], is_reader: bool) -> list[str]:
    """`is_reader` says that only a change to the files can explain why these pieces were read."""
    new, changed = [], []
    for piece in pieces:
        before = plan.published_files(piece.dataset)
        for span in piece.spans:
            if span.file.name not in before:
                new.append(span.file.name)
            elif span.is_whole:
                if before[span.file.name] != plan.hashes(piece.dataset)[span]:
                    changed.append(span.file.name)
            elif is_reader:  # The note has one hash for all of a file's ranges, of which other partitions have some.
                changed.append(span.file.name)
    if new or changed:
        return _listed(new=new, changed=changed)
    packed = dict.fromkeys(piece.dataset for piece in pieces if len(piece.spans) > 1 or is_reader)
    return _listed(deleted=[name for dataset in packed for name in _deleted(plan, dataset)])


def _deleted(plan: Plan, dataset: str) -> list[str]:
    def find() -> list[str]:
        now = {file.name for file in plan.files(dataset)}
        return [name for name in plan.published_files(dataset) if name not in now]

    return plan.memoize(("deleted", dataset), find)


def _listed(**files: Sequence[str]) -> list[str]:
    return [f"{verb}: {first_few(names, NAMES_SHOWN)}" for verb, names in files.items() if names]


def _joined(causes: Sequence[str]) -> str:
    return first_few(causes, CAUSES_SHOWN, "; ")


def first_few(items: Iterable[object], count: int, separator: str = ", ") -> str:
    """Such as `a, b and 7 more`. Repeats are left out."""
    texts = list(dict.fromkeys(map(str, items)))
    more = f" and {len(texts) - count:,} more" if len(texts) > count else ""
    return separator.join(texts[:count]) + more
