"""The stage of a dataset's `source`."""

from dj_assets.engine.step import DatasetStep, Step
from dj_assets.recipe import SourceConfig
from dj_assets.stages.base import BuildContext, Stage
from dj_assets.stages.ingest.preconditions import NamedColumnsStep, UniqueIdsStep
from dj_assets.stages.ingest.step import IngestStep


class IngestStage(Stage[SourceConfig]):
    """Reads files into rows. What the rows hold follows from the settings, in `SourceConfig.row_schema`."""

    key = "source"

    def build(self, context: BuildContext) -> Step:
        ingest = IngestStep(context.recipe_file, context.dataset, self.config)
        preconditions: list[DatasetStep] = []
        if self.config.id:
            preconditions.append(UniqueIdsStep(context.recipe_file, context.dataset, ingest))
        if self.config.columns:
            preconditions.append(NamedColumnsStep(context.recipe_file, context.dataset, ingest))
        ingest.preconditions = tuple(preconditions)
        return ingest
