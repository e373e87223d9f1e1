"""Reads the rows that a vocabulary has encoded, and tells which split each is in."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

import pyarrow as pa

from dj_assets.engine.splits import splitter_for
from dj_assets.panels.panel import PanelContext
from dj_assets.store.tables import read_table

T = TypeVar("T")


def read_by_split(context: PanelContext, *columns: str) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yield the step's up-to-date rows in batches that each lie in one split, with the name of that split."""
    for piece, result in context.results.items():
        splitter = splitter_for(context.step.recipe, piece)
        # A row's split follows from its file's id, `_file`, and its hash, `_draw`.
        for batch in read_table(context.step_context.output, result.table(), "_file", "_draw", *columns):
            yield from splitter.split(batch)


def in_recipe_order(context: PanelContext, by_split: Mapping[str, T]) -> dict[str, T]:
    splits = context.step.recipe.splits(context.step.name)
    return {split: by_split[split] for split in splits if split in by_split}
