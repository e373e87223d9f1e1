"""Warns when a run replaces a version that another recipe published under the same name.

A recipe has no identity apart from its path, which changes when it is moved, checked out again or sent to a cluster.
So this can only be a warning, and a new path alone does not cause it.
"""

import json
import os
from typing import cast

from dj_assets.engine.context import StepContext
from dj_assets.engine.path_patterns import canonical_location
from dj_assets.engine.plan import Plan
from dj_assets.engine.publication_note import publisher_of
from dj_assets.engine.publications import PublicationNote, publication_note_path
from dj_assets.engine.step import Step
from dj_assets.recipe.changes import plain_settings
from dj_assets.store.notes import read_note, write_note
from dj_assets.store.pointer import pointer_path, published_version


def other_recipe_warnings(context: StepContext, publish: Step, new_version: str) -> list[str]:
    """Return a warning if `new_version` is about to replace the work of what seems to be another recipe."""
    if context.recipe_file.trial:
        return []
    output = context.output
    note = cast(PublicationNote | None, read_note(output, publication_note_path(publish.name)))
    if note is None or note.get("output") != canonical_location(output.location):
        return []  # A copied or moved output starts a life of its own.
    if not _is_from_another_recipe(note, publish):
        return []
    old_version = published_version(output, publish.name)
    if old_version in (None, new_version):
        return []
    return [
        f"{publish.name}: {output.locate(pointer_path(publish.name))} was last published by {note['recipe']}, and this"
        f" run replaces it. Unless that is an earlier copy of this recipe, change the name or the output in one of the"
        f" two. Its version, {old_version}, stays until gc deletes it."
    ]


def needs_new_recipe_path(plan: Plan, name: str) -> bool:
    """Return whether the note of the last publication names no recipe that is still there, as after a move."""
    note = plan.publications.last_note(name)
    if note is None:
        return False
    return note.get("output") != canonical_location(plan.store.root.location) or not os.path.exists(note["recipe"])


def note_recipe_path(plan: Plan, name: str) -> None:
    """Note that the published version is this recipe's. The caller must hold the lease."""
    path = publication_note_path(name)
    if note := read_note(plan.store.output, path):
        note.pop("check", None)
        write_note(plan.store.output, path, note | publisher_of(plan))


def _is_from_another_recipe(note: PublicationNote, publish: Step) -> bool:
    own_path = publish.recipe_file.path
    if os.path.realpath(note["recipe"]) == os.path.realpath(own_path):
        return False
    if os.path.exists(note["recipe"]):
        return True

    # That file has been moved, or is on another machine. The same recipe is likely to keep its name and its sources.
    steps = [*publish.ancestors, publish]
    changed_steps = [step for step in steps if _settings_differ(note, step)]
    has_other_name = os.path.basename(note["recipe"]) != own_path.name
    if has_other_name:
        return bool(changed_steps) or len(steps) != len(note["steps"])
    return any(step.reads_files for step in changed_steps)


def _settings_differ(note: PublicationNote, step: Step) -> bool:
    earlier = note["steps"].get(str(step))
    settings = plain_settings(step.recipe_file, step.recipe_settings(), step.models)
    return earlier is None or earlier["settings"] != json.dumps(settings)
