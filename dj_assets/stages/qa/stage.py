"""The stage of a dataset's `qa`."""

from dj_assets.engine.step import Step
from dj_assets.rows.schema import PAIR_COLUMNS, RowSchema
from dj_assets.stages.base import BuildContext, ModelReference, Need, Setting, Stage, needs_text
from dj_assets.stages.qa.config import QaConfig
from dj_assets.stages.qa.step import QaStep


class QaStage(Stage[QaConfig]):
    key = "qa"
    in_steps = True
    setting = Setting(QaConfig | None, "Has a language model write questions and answers about each document.")

    def needs(self) -> list[Need]:
        return [needs_text(self.key)]

    def gives(self, rows: RowSchema) -> RowSchema:
        return rows.as_text().with_columns(*PAIR_COLUMNS)

    def model_references(self) -> list[ModelReference]:
        return [ModelReference(self.config.model, (self.key, "model"), self.config.parameters)]

    def build(self, context: BuildContext) -> Step:
        return QaStep(context.recipe_file, context.dataset, context.rows, self.config)
