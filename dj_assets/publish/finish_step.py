"""The final step of a dataset that has `shards: false`, which stands where other datasets have their publish step.

It writes no version and no pointer. It leaves the note of what the dataset was made from, which `status` compares with
to say why a step is stale, and which keeps the dataset's results from garbage collection.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from typing_extensions import TypedDict

from dj_assets.engine.context import StepContext
from dj_assets.engine.publications import publication_note_path
from dj_assets.publish.source_warnings import source_warnings, unmatched_file_warnings
from dj_assets.publish.step import FinalStep
from dj_assets.store.notes import read_note
from dj_assets.store.pointer import pointer_path, published_version
from dj_assets.store.records import Result, record_path
from dj_resources.storage import Folder

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext


class FinishFacts(TypedDict):
    record: str
    """The path of the result's own record, which the note lists while it describes this result."""


class FinishStep(FinalStep):
    """Counts and checks the rows of a dataset without shards, once all its pieces are done. It publishes nothing."""

    stage = "finish"
    section = "datasets"
    facts_type = FinishFacts
    fallback_reason = "its rows changed, or it last ran with other files or settings"
    overtaken_message = (
        "the files or the recipe changed during the run, so it was not finished: that could undo a newer run."
    )

    def fingerprint_settings(self) -> Any:
        return self.name

    def fingerprint_inputs(self, context: StepContext) -> Any:
        results = context.results.require_all(self.upstream).values()
        for precondition in self.preconditions:
            context.results.require(precondition)
        # The settings count even where they leave the rows as they were, so that the note always has the latest.
        settings = [step.code_version() for step in self.ancestors]
        return [[result.table().digest for result in results], settings]

    def is_still_valid(self, context: StepContext, result: Result) -> bool:
        """Return whether the dataset's note was written for this result."""
        note = read_note(context.output, publication_note_path(self.name)) or {}
        return result.facts_as(FinishFacts)["record"] in note.get("records", ())

    def compute(self, task: TaskContext) -> None:
        assert task.fingerprint is not None
        task.result.rows = sum(result.rows for result in task.context.results.require_all(self.upstream).values())
        task.result.facts = FinishFacts(record=record_path(self.kind, task.fingerprint))

    def version_of(self, result: Result) -> None:
        return None

    def point_readers_at(self, output: Folder, result: Result) -> None:
        """Do nothing. A pointer from when the dataset had shards stays, since a training job may have it open."""

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        warnings = source_warnings(context, self.name)
        for split in self.recipe.splits(self.name):
            warnings += unmatched_file_warnings(context, self.name, split)
        if not results[0].rows:
            warnings.append(f"{self.name}: no rows are left.")
        if not self.recipe_file.trial and published_version(context.output, self.name):
            pointer = context.output.locate(pointer_path(self.name))
            warnings.append(
                f"{self.name}: {pointer} is from when it had shards, and is no longer kept up to date."
                " Delete that file to let gc free its versions."
            )
        return warnings
