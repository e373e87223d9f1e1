"""The steps of `dedup: semantic` that embed each piece, a part that the source is cut into, and compare all pieces."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from dj_assets.engine.content_cache import ContentCache, cache_records
from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece, Unit
from dj_assets.stages.dedup.config import Semantic
from dj_assets.stages.dedup.facts import PartialSignatureFacts
from dj_assets.stages.dedup.step import DedupMergeStep, DedupSummaryStep
from dj_assets.store.records import Result
from dj_resources.errors import UserError
from dj_resources.models.embedding import TextEmbedder
from dj_resources.models.hub import model_revision
from dj_resources.models.vision import ImageEmbedder

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext

BYTES_PER_EMBEDDED_ROW = 1024
"""A batch is cut into slices as if each row took this much, since a short text's vector is many times its size."""


class EmbeddingStep(DedupSummaryStep):
    """Embeds each row's text or images. Content that it has embedded before is not embedded again."""

    facts_type = PartialSignatureFacts
    asset_kinds = ("pytorch",)
    config: Semantic

    @property
    def runs_torch(self) -> bool:
        return True

    def fingerprint_settings(self) -> Any:
        # The model counts by its revision, and the threshold only decides.
        name, settings = super().fingerprint_settings()
        return [name, settings | {"threshold": None, "model": None, "revision": None}]

    def external_inputs(self, context: StepContext) -> str:
        location = self.recipe_file.locate_model(self.config.model_name)
        requested = self.config.revision
        with self._locating_model_errors():
            return context.memoize(("revision", location, requested), lambda: model_revision(location, requested))

    def named_inputs(self, context: StepContext) -> dict[str, Any]:
        return {"the model that embeds": self.external_inputs(context)}

    @contextmanager
    def _locating_model_errors(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise self.error(str(error), *self.place, self.config.name, "model") from None

    def _load_model(self, context: StepContext) -> TextEmbedder | ImageEmbedder:
        config = self.config
        location = self.recipe_file.locate_model(config.model_name)
        revision = self.external_inputs(context)

        def load() -> TextEmbedder | ImageEmbedder:
            with self._locating_model_errors():
                if config.of == "text":
                    return TextEmbedder(location, revision, config.tokens, context.compute)
                return ImageEmbedder(location, revision, context.compute)

        return context.memoize(("embedder", location, revision, config.of, config.tokens), load)

    def _cache_name(self, context: StepContext) -> Any:
        settings = [self.config.of, self.config.tokens, self.config.field, self.config.parts]
        return ["embeddings", self.version, self.name, self.is_against, self.external_inputs(context), settings]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.engine.long_texts import with_room_for_texts
        from dj_assets.stages.dedup.semantic.embedding import RowEmbedder
        from dj_assets.stages.dedup.summarizing import write_summaries

        schema = self.input_schema(piece)
        batches = self.batches(task, piece) if schema.is_table else self.text_batches(task, piece)
        max_rows = max(task.compute.batch_bytes // BYTES_PER_EMBEDDED_ROW, 1)
        slices = (
            batch.slice(start, max_rows)
            for batch in with_room_for_texts(task, batches, piece, "dedup")
            for start in range(0, batch.num_rows, max_rows)
        )
        cache = ContentCache(task, piece, self._cache_name(task.context))
        embedder = RowEmbedder(self.config, schema, cache, lambda: self._load_model(task.context), task.compute)
        write_summaries(task, task.map(embedder.summarize, slices))
        cache.point_to(task.finish().table())

    def extra_records(self, context: StepContext, unit: Unit) -> list[str]:
        return cache_records(self._cache_name(context), unit) if unit else []

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        if self.config.of == "image":
            return self.describe_lack_of_images(results)
        count = sum(result.facts_as(PartialSignatureFacts)["unknown_to_model"] for result in results)
        if count == 0:
            return []
        return [
            f'{self.name}: {count:,} of the rows of "{self.upstream.name}" are compared with no other, because the'
            " model does not know their script. Set model to a multilingual one."
        ]


class EmbeddingAgainstStep(EmbeddingStep):
    """Embeds the rows that another dataset kept."""

    is_against = True


class SemanticMergeStep(DedupMergeStep):
    """Finds each row that is close to an earlier one that is kept, across all partitions."""

    asset_kinds = ("faiss",)
    config: Semantic

    def fingerprint_settings(self) -> Any:
        return [self.config.name, super().fingerprint_settings(), self.config.threshold]

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.dedup.numbering import Numbering
        from dj_assets.stages.dedup.semantic.merge import merge_embeddings

        if self._ranks:
            self._require_ranks(task.context, self._ranks)
        numbering = Numbering(task.context, self.summaries)
        merge_embeddings(task, numbering, self._ranks, self.config.threshold, has_against=len(self.summaries) > 1)

    def extra_records(self, context: StepContext, unit: Unit) -> list[str]:
        return []
