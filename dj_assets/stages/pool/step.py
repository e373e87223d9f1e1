"""The step that pools datasets: it puts together the rows of several others, which are the pool's *members*.

A pool has one piece (a part that a source is cut into) for each piece of each member. It takes a member's *kept* rows,
which are those that are left after its filters and dedup. A row's *key* is the name that identifies it.

A dataset's *origin* is its first step. That stores two tables for each piece: `rows`, and `origins` with the source
line of each row. Its *facts*, the small values beside the tables, include a count of the lines that were read.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.origins import OriginFacts, OriginStep, origin_of
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import PieceStep
from dj_assets.recipe import RecipeFile
from dj_assets.store.records import Result

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext


class PoolStep(OriginStep):
    """Puts together the rows that several datasets kept. Each key gains its dataset's name, so that none repeats."""

    stage = "pool"
    facts_type = OriginFacts
    recipe_keys = ("from_",)
    asset_kinds = ("polars",)

    def __init__(self, recipe_file: RecipeFile, name: str, members: Mapping[str, PieceStep]) -> None:
        """`members` maps each member's name to the step that gives its kept rows."""
        super().__init__(recipe_file, name, *members.values())
        self._members = members

    def input_of(self, piece: Piece) -> tuple[PieceStep, Piece]:
        """Return the member's step, and the member's piece, whose rows a piece of the pool takes."""
        assert piece.member is not None
        return self._members[piece.member.dataset], piece.member.piece

    def _member_origin(self, context: StepContext, piece: Piece) -> Result:
        """Return what the member's origin stored for this piece, which has the line numbers of the rows."""
        member_step, member_piece = self.input_of(piece)
        return context.results.require(origin_of(member_step), member_piece)

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        origin = self._member_origin(context, piece)
        # A row's line is found by its key, which is in one of these two tables, so both count.
        line_count = origin.facts_as(OriginFacts)["lines"]
        line_number_inputs = [origin.table().digest, origin.table("origins").digest, line_count]
        return [piece.name, super().fingerprint_inputs(context, piece), line_number_inputs]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.pool.renaming import write_pooled_rows

        origin = self._member_origin(task.context, piece)
        write_pooled_rows(task, piece, self.batches(task, piece), origin)
        # `pooled` tells readers of `origins` that this table names each row's document itself, in `_document`.
        task.result.facts = OriginFacts(lines=origin.facts_as(OriginFacts)["lines"], pooled=True)
