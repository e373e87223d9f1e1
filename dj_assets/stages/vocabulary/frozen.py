"""Copies a frozen categorical vocabulary, which is one that was made elsewhere, into the merge step's stored result."""

from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.columns import (
    check_compatible,
    copy_lines,
    describe_new_column,
    read_lines,
    store_description,
)
from dj_assets.stages.vocabulary.description import content_hash
from dj_assets.stages.vocabulary.files import DESCRIPTION_FILE, VocabularyFiles, column_file
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.blobs import BlobWriter


def store_frozen_categories(task: TaskContext, spec: VocabularySpec, frozen: VocabularyFiles) -> None:
    """Make the task's result from a published vocabulary, or from the bare files that tensorflow-transform writes.

    Bare files have no description, so they get one from the recipe.
    """
    description = frozen.categorical_description() if DESCRIPTION_FILE in frozen.paths else None
    if description:
        check_compatible(spec, description, "from", "Name another.")
    columns = []
    for index in range(len(spec.columns)):
        name = column_file(index)
        file_hash = _store_column_file(task, spec, frozen, name)
        if description:
            column = description["columns"][index]
        else:
            line_count = sum(len(lines) for lines in read_lines(frozen, name))
            column = describe_new_column(spec, index, line_count)
        if column.get("xxh3_128", file_hash) != file_hash:
            raise spec.error(
                f"{frozen.folder.locate(name)} was edited. Restore it, or delete {DESCRIPTION_FILE}.", "from"
            )
        column["xxh3_128"] = file_hash
        columns.append(column)
    modulus = description["modulus"] if description else spec.modulus
    store_description(task, modulus, columns)


def _store_column_file(task: TaskContext, spec: VocabularySpec, frozen: VocabularyFiles, name: str) -> str:
    """Add a copy of the file to the task's result, and return the copy's hash."""
    if name not in frozen.paths:
        raise spec.error(f"{frozen.folder.locate(name)} is missing. Every column needs its file.", "from")
    with BlobWriter(task.output) as copy:
        copy_lines(frozen, name, copy)
        task.result.files[name] = copy.finish()
    return content_hash(task.result.files[name])
