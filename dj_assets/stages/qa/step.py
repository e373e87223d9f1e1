from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from dj_assets.engine.step import PieceStep
from dj_assets.recipe import RecipeFile
from dj_assets.stages.qa.generator import QaGenerator
from dj_assets.stages.qa.passages import Tokens
from dj_assets.stages.qa.prompt import Prompt
from dj_assets.stages.qa.requests import ask_all
from dj_assets.store.hashing import hash_name
from dj_resources.errors import UserError
from dj_resources.models.hub import tokenizer_of

if TYPE_CHECKING:
    from dj_assets.engine.pieces import Piece
    from dj_assets.engine.plan import Plan
    from dj_assets.engine.task import TaskContext
    from dj_assets.store.records import Result


class QaStep(PieceStep):
    """Cuts each document into passages, and asks a model for questions and answers. No reply is asked for twice."""

    stage = "qa"
    sections = ("qa",)

    def __init__(self, file: RecipeFile, name: str, rows: PieceStep) -> None:
        super().__init__(file, name, rows)
        assert self.dataset.qa is not None
        self.qa, self.models = self.dataset.qa, (self.dataset.qa.model,)

    def settings(self) -> Any:
        return self.qa.dump() | {"model": None, "min_yield": None}

    def supplies(self, plan: Plan) -> Any:
        model, tokenizer = plan.models[self.qa.model], self._named_tokenizer(plan)
        return [
            model.name,
            model.identity(),
            Prompt(self.qa, model).version,
            tokenizer and hash_name(tokenizer.to_str()),
        ]

    def named_inputs(self, plan: Plan) -> dict[str, Any]:
        return {f"the model {self.qa.model}": plan.models[self.qa.model].identity()}

    def _named_tokenizer(self, plan: Plan) -> Any:
        name = self.file.recipe.models[self.qa.model].tokenizer
        return name and plan.memoize(("tokenizer", name), lambda: tokenizer_of(self.file.locate_model(name)))

    def interview(self, plan: Plan) -> QaGenerator:
        def make() -> QaGenerator:
            tokenizer = self._named_tokenizer(plan) or plan.models[self.qa.model].tokenizer()
            return QaGenerator(self.qa, plan.replies(self.qa.model), Tokens(tokenizer))

        return plan.memoize(("interview", self), make)

    def prepare(self, task: TaskContext, pieces: Sequence[Piece]) -> None:
        def texts() -> Iterator[str]:
            for batch in (batch for piece in pieces for batch in self.text_batches(task, piece)):
                yield from batch["text"].to_pylist()

        interview = self.interview(task.plan)
        try:
            if interview.replies.budget:
                from dj_assets.stages.qa.estimate import estimate

                interview.replies.check_budget(estimate(task.plan, self, pieces))
            ask_all(interview, texts, task.progress, str(self))
        except UserError as error:
            raise UserError(f"{self}: {error}") from None

    def compute(self, task: TaskContext, piece: Piece) -> None:
        import polars as pl

        from dj_assets.columnar.arrays import to_batch, to_frame
        from dj_assets.rows.serialize import PAIR_TEXT

        inherited = {"_key": pl.String, "_file": pl.UInt64, "_draw": pl.UInt64, "_document": pl.String}
        common = inherited | dict.fromkeys(("query", "response", "_model", "_prompt"), pl.String)
        pairs = common | dict.fromkeys(("_passage", "_fields"), pl.String)
        rejects = common | dict.fromkeys(("text", "_reason", "_reply"), pl.String)
        interview = self.interview(task.plan)
        for batch in self.text_batches(task, piece):
            rows = [row for document in to_frame(batch).iter_rows(named=True) for row in interview.rows(document)]
            kept = pl.DataFrame([row for row in rows if "_reason" not in row], pairs)
            task.write(to_batch(kept.with_columns(text=PAIR_TEXT)))
            task.write(to_batch(pl.DataFrame([row for row in rows if "_reason" in row], rejects)), "rejects")

    def warnings(self, plan: Plan, results: list[Result]) -> list[str]:
        count = sum(result.rejected for result in results)
        what = "1 unusable reply or pair" if count == 1 else f"{count:,} unusable replies or pairs"
        return [f"{self.name}: {what} set aside. See: {self.show_command} --stage qa --rejected"] if count else []
