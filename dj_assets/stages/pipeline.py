"""Turns a recipe into steps."""

from dataclasses import dataclass
from graphlib import TopologicalSorter

from dj_assets.plan.step import Merge, PieceStep, Step
from dj_assets.recipe import RecipeFile
from dj_assets.stages.dedup.step import Dedup, DedupAgainst, DedupMerge, DedupSummary
from dj_assets.stages.export.blend import BlendExport, BlendPublish
from dj_assets.stages.export.file import ExportFile
from dj_assets.stages.export.publish import Publish
from dj_assets.stages.export.step import DatasetPublish, Export
from dj_assets.stages.filter.step import Filtering
from dj_assets.stages.ingest.step import Ingest, NamedColumns, Origin, UniqueIds
from dj_assets.stages.pool import Pool
from dj_assets.stages.qa.step import Qa
from dj_assets.stages.shards.step import Shards
from dj_assets.stages.vocabulary.step import Vocabulary, VocabularyMerge, VocabularySummary


@dataclass(frozen=True)
class Pipeline:
    """The steps of one dataset or blend."""

    publish: Publish
    last: Step
    kept: PieceStep | None = None
    """The last step before the vocabulary, whose rows `from` takes."""
    vocabulary: VocabularyMerge | None = None

    @property
    def steps(self) -> list[Step]:
        return [step for step in (*self.last.ancestors, self.last) if step.name == self.publish.name]

    @property
    def row_steps(self) -> list[PieceStep]:
        """The steps that the rows themselves pass through."""
        return [step for step in self.steps if isinstance(step, Origin | Qa | Filtering | Dedup | Vocabulary | Shards)]

    @property
    def route(self) -> list[PieceStep]:
        """The same from ingest or a pool on, through the datasets that this one is made from."""
        steps = self.row_steps[-1:]
        while not isinstance(steps[0], Origin):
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
            publish = BlendPublish(file, name, BlendExport(file, name, members), members)
            pipelines[name] = Pipeline(publish, publish)
        else:
            pipelines[name] = _dataset(file, name, pipelines)
    return pipelines


def _dataset(file: RecipeFile, name: str, earlier: dict[str, Pipeline]) -> Pipeline:
    dataset = file.recipe.datasets[name]
    checks: tuple[Merge, ...]
    if dataset.from_:
        members = [kept for member in dataset.from_ if (kept := earlier[member].kept)]
        rows = Pool(file, name, *members) if dataset.pooled else members[0]
        checks = tuple(dict.fromkeys(check for member in dataset.from_ for check in earlier[member].publish.checks))
    else:
        rows, source = Ingest(file, name), file.recipe.source(name)
        wanted = {UniqueIds: source.id, NamedColumns: source.columns}
        checks = tuple(check(file, name, rows) for check, applies in wanted.items() if applies)
    if dataset.qa:
        rows = Qa(file, name, rows)
    if dataset.filter:
        rows = Filtering(file, name, rows)
    if dataset.dedup:
        others = [DedupAgainst(file, name, kept) for other in dataset.against if (kept := earlier[other].kept)]
        rows = Dedup(file, name, rows, DedupMerge(file, name, DedupSummary(file, name, rows), others))
    kept, vocabulary = rows, None
    if dataset.vocabulary:
        if lender := file.recipe.lender(name):
            vocabulary = earlier[lender].vocabulary
            assert vocabulary is not None
        elif dataset.vocabulary.is_fitted:
            vocabulary = VocabularyMerge(file, name, VocabularySummary(file, name, rows))
        else:
            vocabulary = VocabularyMerge(file, name)
        rows = Vocabulary(file, name, rows, vocabulary)
    export = Export(file, name, Shards(file, name, rows))
    publish = DatasetPublish(file, name, export, vocabulary)
    pipeline = Pipeline(
        publish, ExportFile(file, name, kept, publish) if dataset.export.file else publish, kept, vocabulary
    )
    for step in pipeline.steps:
        step.checks = checks
    return pipeline
