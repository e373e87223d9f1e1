"""Tests that need a whole source at once, and not just one of the pieces that it is cut into.

They are steps, so their results are stored, but they are not assets in Dagster.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.step import DatasetStep
from dj_assets.settings import unknown_name_message
from dj_assets.stages.ingest.facts import IngestFacts

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext


class UniqueIdsStep(DatasetStep):
    """Fails if two rows have the same `source.id`."""

    stage = "unique_ids"

    def fingerprint_inputs(self, context: StepContext) -> Any:
        # In a source with ids, the table `origins` has each row's key, file and line.
        return [result.table("origins").digest for result in context.results.require_all(self.upstream).values()]

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.ingest.repeated_ids import find_repeated_id

        results = task.context.results.require_all(self.upstream)
        if repeated := find_repeated_id(task, results, task.context.sources.files(self.name)):
            message = f'"{repeated.id}" is the id at both {repeated.first_line} and {repeated.second_line}.'
            advice = "Make the ids unique, or remove this setting to key rows by position."
            raise self.error(f"{message} {advice}", "source", "id")


class NamedColumnsStep(DatasetStep):
    """Fails if one of a table's columns is in no file. Such a column would otherwise just be missing in every row."""

    stage = "named_columns"

    def fingerprint_settings(self) -> tuple[str, ...]:
        return self.recipe.source(self.name).columns

    def fingerprint_inputs(self, context: StepContext) -> list[str]:
        """Return the named columns that some file has."""
        results = context.results.require_all(self.upstream).values()
        return sorted({name for result in results for name in result.facts_as(IngestFacts)["fields"]})

    def compute(self, task: TaskContext) -> None:
        present_columns = self.fingerprint_inputs(task.context)
        for name in self.fingerprint_settings():
            if name not in present_columns:
                raise self.error(unknown_name_message("column", name, present_columns), "source")
