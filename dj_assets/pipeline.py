"""Turns a recipe into steps."""

from dataclasses import dataclass
from graphlib import TopologicalSorter

from dj_assets.blends.step import BlendExportStep, BlendPublishStep
from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.publish.step import PublishStep
from dj_assets.recipe import RecipeFile
from dj_assets.stages.dedup.step import DedupAgainstStep, DedupMergeStep, DedupStep, DedupSummaryStep
from dj_assets.stages.export.step import DatasetPublishStep, ExportStep
from dj_assets.stages.export_file.step import ExportFileStep
from dj_assets.stages.filter.step import FilterStep
from dj_assets.stages.ingest.step import IngestStep, NamedColumnsCheck, OriginStep, UniqueIdsCheck
from dj_assets.stages.pool.step import PoolStep
from dj_assets.stages.qa.step import QaStep
from dj_assets.stages.shards.step import ShardsStep
from dj_assets.stages.vocabulary.step import VocabularyMergeStep, VocabularyStep, VocabularySummaryStep


@dataclass(frozen=True)
class Pipeline:
    """The steps of one dataset or blend."""

    publish: PublishStep
    last: Step
    kept: PieceStep | None = None
    """The last step before the vocabulary, whose rows `from` takes."""
    vocabulary: VocabularyMergeStep | None = None

    @property
    def steps(self) -> list[Step]:
        return [step for step in (*self.last.ancestors, self.last) if step.name == self.publish.name]

    @property
    def row_steps(self) -> list[PieceStep]:
        """The steps that the rows themselves pass through."""
        return [
            step
            for step in self.steps
            if isinstance(step, OriginStep | QaStep | FilterStep | DedupStep | VocabularyStep | ShardsStep)
        ]

    @property
    def route(self) -> list[PieceStep]:
        """The same from ingest or a pool on, through the datasets that this one is made from."""
        steps = self.row_steps[-1:]
        while not isinstance(steps[0], OriginStep):
            steps.insert(0, steps[0].upstream)
        return steps


def build_pipelines(file: RecipeFile) -> dict[str, Pipeline]:
    """Every dataset and blend, each after those that it needs."""
    recipe = file.recipe
    pipelines: dict[str, Pipeline] = {}
    order = TopologicalSorter({name: recipe.needs(name) for name in (*recipe.datasets, *recipe.blends)})
    for name in order.static_order():
        if name in recipe.blends:
            members = [pipelines[member].publish for member in recipe.needs(name)]
            publish = BlendPublishStep(file, name, BlendExportStep(file, name, members), members)
            pipelines[name] = Pipeline(publish, publish)
        else:
            pipelines[name] = _dataset(file, name, pipelines)
    return pipelines


def _dataset(file: RecipeFile, name: str, earlier: dict[str, Pipeline]) -> Pipeline:
    dataset = file.recipe.datasets[name]
    checks: tuple[DatasetStep, ...]
    if dataset.from_:
        members = [kept for member in dataset.from_ if (kept := earlier[member].kept)]
        rows = PoolStep(file, name, *members) if dataset.pooled else members[0]
        checks = tuple(dict.fromkeys(check for member in dataset.from_ for check in earlier[member].publish.checks))
    else:
        rows, source = IngestStep(file, name), file.recipe.source(name)
        wanted = {UniqueIdsCheck: source.id, NamedColumnsCheck: source.columns}
        checks = tuple(check(file, name, rows) for check, applies in wanted.items() if applies)
    if dataset.qa:
        rows = QaStep(file, name, rows)
    if dataset.filter:
        rows = FilterStep(file, name, rows)
    if dataset.dedup:
        others = [DedupAgainstStep(file, name, kept) for other in dataset.against if (kept := earlier[other].kept)]
        rows = DedupStep(file, name, rows, DedupMergeStep(file, name, DedupSummaryStep(file, name, rows), others))
    kept, vocabulary = rows, None
    if dataset.vocabulary:
        if lender := file.recipe.lender(name):
            vocabulary = earlier[lender].vocabulary
            assert vocabulary is not None
        elif dataset.vocabulary.is_fitted:
            vocabulary = VocabularyMergeStep(file, name, VocabularySummaryStep(file, name, rows))
        else:
            vocabulary = VocabularyMergeStep(file, name)
        rows = VocabularyStep(file, name, rows, vocabulary)
    export = ExportStep(file, name, ShardsStep(file, name, rows))
    publish = DatasetPublishStep(file, name, export, vocabulary)
    pipeline = Pipeline(
        publish, ExportFileStep(file, name, kept, publish) if dataset.export.file else publish, kept, vocabulary
    )
    for step in pipeline.steps:
        step.checks = checks
    return pipeline
