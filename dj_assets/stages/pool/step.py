"""The step that pools datasets. A pool has one piece for each piece of each member."""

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
        """`members` has the step with each member's kept rows, by the member's name."""
        super().__init__(recipe_file, name, *members.values())
        self._members = members

    def input_of(self, piece: Piece) -> tuple[PieceStep, Piece]:
        assert piece.member is not None
        return self._members[piece.member.dataset], piece.member.piece

    def _member_origin(self, context: StepContext, piece: Piece) -> Result:
        """Return the result that has the line numbers of the member's rows."""
        member_step, member_piece = self.input_of(piece)
        return context.results.require(origin_of(member_step), member_piece)

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        origin = self._member_origin(context, piece)
        lines = [origin.table().digest, origin.table("origins").digest, origin.facts_as(OriginFacts)["lines"]]
        return [piece.name, super().fingerprint_inputs(context, piece), lines]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.pool.renaming import write_pooled_rows

        origin = self._member_origin(task.context, piece)
        write_pooled_rows(task, piece, self.batches(task, piece), origin)
        task.result.facts = OriginFacts(lines=origin.facts_as(OriginFacts)["lines"], pooled=True)
