"""What a step is given to explain what it did to one row.

A step stores one *result* for each *piece*, a part that the source is cut into. A result has the kept rows in its table
`rows`, and the rows that were set aside in `rejects`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import PieceStep
from dj_assets.store.records import Result
from dj_assets.tracing.search import StoredRow, find_by_key, find_rows


@dataclass(frozen=True)
class TracedRow:
    """The row that is being explained, as it reaches one step. The results up to that step are all up to date."""

    step: PieceStep
    step_context: StepContext
    """What the step has when it computes: the results of the steps before it, the store and the workers."""
    results: Mapping[Piece, Result]
    """The step's own results, for all pieces."""
    piece: Piece
    """The piece that has the row."""
    key: str
    """The key to look for in the step's result. If this step made the row, it is not the key of `input`."""
    previous: StoredRow | None
    """The row as the step before this one stored it. It is None at the step that reads the source."""

    @property
    def input(self) -> StoredRow:
        """The row as this step read it."""
        assert self.previous is not None
        return self.previous

    @property
    def result(self) -> Result:
        return self.results[self.piece]

    @cached_property
    def kept(self) -> StoredRow | None:
        """The row in the step's table `rows`, if it is there."""
        return find_by_key(self.step_context.output, self.result.table("rows"), self.key)

    @cached_property
    def rejected(self) -> StoredRow | None:
        """The row in the step's table `rejects`, if it is there."""
        return find_by_key(self.step_context.output, self.result.table("rejects"), self.key)

    def derived_keys(self, table: str) -> list[str]:
        """Return the keys in the step's `rows` or `rejects` of this row, and of any rows made from it."""
        pattern = f"^{pl.escape_regex(self.key)}({self.step.key_suffix_pattern})?$"
        rows = find_rows(self.step_context.output, self.result.table(table), pl.col("_key").str.contains(pattern))
        return [row.get("_key") for row in rows]
