"""The stage of a dataset's `dedup`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dj_assets.engine.step import PieceStep, Step
from dj_assets.media.extras import describe_missing, is_installed
from dj_assets.rows.schema import RowKind, RowSchema
from dj_assets.settings import RecipeError
from dj_assets.stages.base import (
    BuildContext,
    DatasetReference,
    FieldUse,
    Need,
    Setting,
    Stage,
    ValidationContext,
    needs_text,
)
from dj_assets.stages.dedup.config import DedupConfig, DedupSetting, DocumentConfig, Image, Lines, Semantic
from dj_assets.stages.dedup.images.step import ImageAgainstStep, ImageSummaryStep
from dj_assets.stages.dedup.lines.merge_step import LineMergeStep
from dj_assets.stages.dedup.lines.spread_steps import SpreadLineMergeStep
from dj_assets.stages.dedup.lines.step import LineAgainstStep, LineDedupStep, LineSummaryStep
from dj_assets.stages.dedup.semantic.step import EmbeddingAgainstStep, EmbeddingStep, SemanticMergeStep
from dj_assets.stages.dedup.spread_steps import SpreadDedupMergeStep
from dj_assets.stages.dedup.step import DedupAgainstStep, DedupMergeStep, DedupStep, DedupSummaryStep
from dj_assets.stages.field_presence import FieldPresenceStep

SUMMARY_CLASSES: dict[str, tuple[type[DedupSummaryStep], type[DedupSummaryStep]]] = {
    Image.name: (ImageSummaryStep, ImageAgainstStep),
    Semantic.name: (EmbeddingStep, EmbeddingAgainstStep),
}
"""The steps that summarize a dataset's own rows and those of `against`, for the methods that have their own."""


class DedupStage(Stage[DedupConfig]):
    key = "dedup"
    in_steps = True
    asset_suffixes = ("_summary", "_ranks", "_merge")
    spread_suffixes = ("_split", "_match", "_collect")
    setting = Setting(DedupSetting, "Drops duplicates, by a method that is written `name` or `name: {settings}`.")

    @property
    def _against(self) -> list[str]:
        return list(dict.fromkeys(self.config.against))

    @property
    def _compares_a_field(self) -> bool:
        """Whether a field takes the place of the text, so that a table's rows can be compared too."""
        return isinstance(self.config, DocumentConfig) and self.config.field is not None

    def needs(self) -> list[Need]:
        need = needs_text(self.key, or_table=self._compares_a_field)
        if self._compares_a_field or isinstance(self.config, Lines):
            return [need]
        message = "dedup works on text, and these rows have none. For a table, name a column under its setting field."
        return [replace(need, message=message)]

    def gives(self, rows: RowSchema) -> RowSchema:
        return rows.as_text()

    def field_uses(self) -> list[FieldUse]:
        return [FieldUse(name, (self.key, self.config.name, *place)) for name, place in self.config.named_fields()]

    def dataset_references(self) -> list[DatasetReference]:
        return [DatasetReference(other, (self.key,)) for other in self._against]

    def find_mistakes(self, context: ValidationContext) -> Iterator[RecipeError]:
        for extra in self.config.extras:
            if not is_installed(extra):
                yield RecipeError(describe_missing(extra), self.key, self.config.name)
        if isinstance(self.config, Lines) and context.rows.has_pairs:
            yield RecipeError("lines leaves question-answer pairs whole. Use exact or near.", self.key)
        for other in self._against:
            other_rows = context.kept_rows[other]
            if other_rows.kind is not RowKind.TEXT and not (other_rows.is_table and self._compares_a_field):
                yield RecipeError(f'"{other}" has no text to compare with. Remove it from against.', self.key)
                continue
            for name, place in self.config.compared_fields():
                if not other_rows.may_have_field(name):
                    message = f'"{other}" has no field "{name}". Compare with it in a dedup step of its own.'
                    yield RecipeError(message, self.key, self.config.name, *place)

    def build(self, context: BuildContext) -> Step:
        if isinstance(self.config, Lines):
            return self._build_for_lines(context, self.config)
        assert isinstance(self.config, DocumentConfig)
        return self._build_for_documents(context, self.config)

    def _build_for_documents(self, context: BuildContext, config: DocumentConfig) -> Step:
        recipe_file = context.recipe_file
        name = context.dataset
        summary_class, against_class = SUMMARY_CLASSES.get(config.name, (DedupSummaryStep, DedupAgainstStep))
        summary = summary_class(recipe_file, name, context.rows, config)
        against = [against_class(recipe_file, name, context.kept[other], config) for other in self._against]
        self._require_compared_fields(against)
        merge_class = SpreadDedupMergeStep if recipe_file.recipe.spread_merges else DedupMergeStep
        if isinstance(config, Semantic):
            merge_class = SemanticMergeStep
        return DedupStep(recipe_file, name, context.rows, merge_class(recipe_file, name, summary, against))

    def _build_for_lines(self, context: BuildContext, config: Lines) -> Step:
        recipe_file = context.recipe_file
        name = context.dataset
        summary = LineSummaryStep(recipe_file, name, context.rows, config)
        against = [LineAgainstStep(recipe_file, name, context.kept[other], config) for other in self._against]
        self._require_compared_fields(against)
        merge_class = SpreadLineMergeStep if recipe_file.recipe.spread_merges else LineMergeStep
        return LineDedupStep(recipe_file, name, context.rows, merge_class(recipe_file, name, summary, against))

    def _require_compared_fields(self, against: Sequence[PieceStep]) -> None:
        """Make a run fail if a dataset of `against` lacks a field that is compared, as it would then match nothing."""
        place = self.locate((self.key, self.config.name, "against"))
        uses = [FieldUse(name, place) for name, _ in self.config.compared_fields()]
        if uses:
            for step in against:
                step.preconditions = (FieldPresenceStep(step.recipe_file, step.name, step.upstream, uses),)
