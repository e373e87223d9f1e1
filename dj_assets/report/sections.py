"""All that the page says about each dataset and blend."""

from dataclasses import dataclass, field
from typing import Any

from dj_assets.engine.plan import Plan
from dj_assets.engine.reasons import why_stale
from dj_assets.engine.status import StepStatus, step_status
from dj_assets.pipeline import Pipeline, build_pipelines
from dj_assets.report.coverage import Categories, Tokens, read_coverage
from dj_assets.report.duplicates import Duplicates, read_duplicates
from dj_assets.report.examples import Example, Examples
from dj_assets.report.filtering import Filters, read_filters
from dj_assets.report.funnel import Level, read_funnel
from dj_assets.report.mixture import Mixture, read_mixtures
from dj_assets.report.rejects import Reason, read_reasons
from dj_assets.stages.dedup.step import DedupStep
from dj_assets.stages.filter.step import FilterStep
from dj_assets.stages.vocabulary.step import VocabularyStep

KEPT_SHOWN = 4


@dataclass
class Section:
    name: str
    is_blend: bool
    stale: list[tuple[str, StepStatus, str]] = field(default_factory=list)
    """Stages, each with why."""
    warnings: list[str] = field(default_factory=list)
    published: dict[str, Any] | None = None
    """The facts of the publication, if that is fresh."""
    origins: tuple[str, ...] = ()
    """The datasets that it is made from."""
    funnel: list[Level] = field(default_factory=list)
    reasons: dict[str, list[Reason]] = field(default_factory=dict)
    """By stage."""
    filters: Filters | None = None
    duplicates: Duplicates | None = None
    coverage: Categories | Tokens | None = None
    kept: list[Example] = field(default_factory=list)
    mixtures: dict[str, Mixture] = field(default_factory=dict)


def read_sections(plan: Plan) -> list[Section]:
    """In the order of the recipe."""
    recipe, pipelines, examples = plan.recipe, build_pipelines(plan.recipe_file), Examples(plan)
    sections = [Section(name, name in recipe.blends) for name in (*recipe.datasets, *recipe.blends)]
    for section in sections:
        _read_standing(plan, pipelines[section.name], section)
        if section.is_blend:
            section.mixtures = read_mixtures(plan, pipelines[section.name].publish)
        else:
            _read_rows(plan, pipelines[section.name], section, examples)
    examples.fetch()
    return sections


def _read_standing(plan: Plan, pipeline: Pipeline, section: Section) -> None:
    for step in pipeline.steps:
        if (now := step_status(plan, step)).stale:
            section.stale.append((step.stage, now, why_stale(plan, step)))
        else:
            section.warnings += step.warnings(
                plan.context(step), [plan.require_result(step, unit) for unit in plan.results(step)]
            )
    if published := plan.result(pipeline.publish):
        section.published = dict(published.facts)


def _read_rows(plan: Plan, pipeline: Pipeline, section: Section, examples: Examples) -> None:
    assert pipeline.kept is not None
    route = pipeline.route
    sifting = [step for step in route[: route.index(pipeline.kept) + 1] if step.name == section.name]
    section.funnel, section.origins = read_funnel(plan, sifting), plan.recipe.datasets[section.name].from_
    if parent := plan.recipe.datasets[section.name].parent:
        handed = read_funnel(plan, [pipeline.row_steps[0].upstream])[-1]
        section.funnel.insert(0, Level(parent, "pool", handed.rows, 0, handed.pieces, handed.stale))
    for step in pipeline.row_steps:
        if isinstance(step, FilterStep):
            section.filters = read_filters(plan, step, examples)
        elif isinstance(step, DedupStep):
            section.duplicates = read_duplicates(plan, step, examples)
        elif isinstance(step, VocabularyStep):
            section.coverage = read_coverage(plan, step)
        elif step in sifting and (reasons := read_reasons(plan, step, examples)):
            section.reasons[step.stage] = reasons
    if plan.recipe.source(section.name).kind != "table":
        section.kept = examples.spread(pipeline.kept, KEPT_SHOWN)
