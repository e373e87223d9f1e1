"""The stage of a dataset's `export.file`."""

from collections.abc import Iterator

from dj_assets.engine.step import Step
from dj_assets.recipe import DatasetConfig, ExportConfig
from dj_assets.rows.schema import RowKind
from dj_assets.settings import RecipeError
from dj_assets.stages.base import BuildContext, Need, Phase, Stage, ValidationContext
from dj_assets.stages.export_file.step import ExportFileStep

ONLY_UNSPLIT_TEXT = "one file is for text that is not split. Use export.formats."


class ExportFileStage(Stage[ExportConfig]):
    """Writes the file only after publishing, so that a run that was overtaken by a newer one does not overwrite it."""

    key = "export"
    phase = Phase.AFTER_PUBLISH

    @classmethod
    def config_in(cls, dataset: DatasetConfig) -> ExportConfig | None:
        return dataset.export if dataset.export.file else None

    def needs(self) -> list[Need]:
        return [Need(ONLY_UNSPLIT_TEXT, (self.key, "file"), kinds=frozenset({RowKind.TEXT}))]

    def find_mistakes(self, context: ValidationContext) -> Iterator[RecipeError]:
        if len(context.recipe.splits(context.dataset)) > 1:
            yield RecipeError(ONLY_UNSPLIT_TEXT, self.key, "file")

    def build(self, context: BuildContext) -> Step:
        assert context.previous is not None
        kept = context.kept[context.dataset]
        return ExportFileStep(context.recipe_file, context.dataset, kept, context.previous, self.config)
