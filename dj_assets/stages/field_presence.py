"""Stops a run at a stage that reads a field which no row has, as it does when the field's name is misspelt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.step import DatasetStep, PieceStep
from dj_assets.recipe import RecipeFile
from dj_assets.stages.base import FieldUse
from dj_assets.store.records import Table

if TYPE_CHECKING:
    import pyarrow as pa

    from dj_assets.engine.task import TaskContext


class FieldPresenceStep(DatasetStep):
    """Fails unless each of some fields is in at least one row. It usually reads no more than the first batch."""

    stage = "field_presence"

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, uses: Sequence[FieldUse]) -> None:
        super().__init__(recipe_file, name, rows)
        self._uses = uses
        self.table_columns = rows.source_schema.column_names

    def fingerprint_settings(self) -> Any:
        return sorted({use.name for use in self._uses})

    def fingerprint_inputs(self, context: StepContext) -> Any:
        return [table.digest for table in self._tables(context)]

    def _tables(self, context: StepContext) -> list[Table]:
        return [result.table() for result in context.results.require_all(self.upstream).values() if result.rows]

    def _batches(self, task: TaskContext) -> Iterator[pa.RecordBatch]:
        for table in self._tables(task.context):
            yield from task.read(table)

    def compute(self, task: TaskContext) -> None:
        from dj_assets.fields.listing import describe_fields
        from dj_assets.fields.reading import read_field

        tables = self._tables(task.context)
        if not tables:
            return
        schema = self.upstream.source_schema
        missing = list(self._uses)
        for batch in self._batches(task):
            missing = [use for use in missing if read_field(batch, use.name, schema).count() == 0]
            if not missing:
                return
        name, place = missing[0]
        raise self.error(f'no row has the field "{name}". {describe_fields(task.output, tables, name, schema)}', *place)
