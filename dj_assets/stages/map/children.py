"""Writes the rows that a map makes. Each has its parent's file, split and media, and a key made from its parent's."""

import polars as pl
import pyarrow as pa

from dj_assets.engine.derived_rows import DerivedRowWriter
from dj_assets.engine.task import TaskContext
from dj_assets.rows.joined_texts import as_one_text
from dj_assets.stages.map.facts import CHILD_SUFFIX, CHILD_SUFFIX_PATTERN, MapFacts
from dj_assets.store.records import Table


class ChildWriter:
    def __init__(self, task: TaskContext, parent_table: Table) -> None:
        self._rows = DerivedRowWriter(task, parent_table)
        self._facts = MapFacts(children=0, lookalikes=0)
        task.result.facts = self._facts

    def start_batch(self, parents: pa.RecordBatch) -> None:
        """Call this for every batch of the parents' table, in order."""
        self._rows.start_batch(parents)

    def write(self, parents: pa.RecordBatch, made: pl.DataFrame) -> None:
        """Write the rows that were made from the current batch, or some of them.

        `made` has the new values of some columns, each row's `parent` as an index into the batch, and its `number`
        among that parent's children. That is null for a row that keeps its parent's key.
        """
        if made.is_empty():
            return
        columns = made.drop("parent", "number").with_columns(self._identifying_columns(parents, made))
        self._rows.write(parents, made["parent"], columns)

    def finish(self) -> None:
        self._rows.finish()

    def _identifying_columns(self, parents: pa.RecordBatch, made: pl.DataFrame) -> list[pl.Series]:
        def of_parents(name: str) -> pl.Series:
            return pl.Series(name, parents[name]).gather(made["parent"])

        parent_keys = of_parents("_key")
        is_child = made["number"].is_not_null()
        self._facts["children"] += int(is_child.sum())
        self._facts["lookalikes"] += int(parent_keys.filter(~is_child).str.contains(f"{CHILD_SUFFIX_PATTERN}$").sum())

        columns = [parent_keys + (CHILD_SUFFIX + made["number"].cast(pl.String)).fill_null("")]
        if "_document" not in parents.schema.names:
            columns.append(parent_keys.alias("_document"))
        if "_texts" in parents.schema.names:
            columns.append(as_one_text(of_parents("_texts"), of_parents("text"), made["text"]))
        return columns
