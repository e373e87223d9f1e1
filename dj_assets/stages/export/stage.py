"""The last stage before a dataset is published. The dataset's `export.formats` has its settings."""

from collections.abc import Iterator

from dj_assets.engine.step import Step
from dj_assets.recipe import DatasetConfig, ExportConfig
from dj_assets.rows.schema import ALL_KINDS, TABLE_KINDS
from dj_assets.stages.base import BuildContext, Need, Phase, Stage
from dj_assets.stages.export.step import MEGATRON_NEEDS_TOKENS, ExportStep


class ExportStage(Stage[ExportConfig]):
    key = "export"
    phase = Phase.PACKAGE

    @classmethod
    def config_in(cls, dataset: DatasetConfig) -> ExportConfig | None:
        return dataset.export if dataset.shards else None

    def needs(self) -> Iterator[Need]:
        if "tsv" in self.config.formats:
            yield Need("tsv is for tables. Choose jsonl or parquet.", (self.key,), kinds=TABLE_KINDS)
        if "megatron" in self.config.formats:
            message = "megatron is for tokens. Choose tsv, jsonl or parquet."
            yield Need(message, (self.key,), kinds=ALL_KINDS - TABLE_KINDS)
            yield Need(MEGATRON_NEEDS_TOKENS, (self.key,), array="tokens")

    def build(self, context: BuildContext) -> Step:
        return ExportStep(context.recipe_file, context.dataset, context.rows, self.config.formats)
