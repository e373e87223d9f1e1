"""One run, for `dj_assets.run` and `dj-assets run` alike. It computes what is stale, and publishes it.

A step is *fresh* if the output folder has its results for the current files and settings, and otherwise *stale*. A
*pipeline* is the steps of one dataset or blend.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing

from dj_assets.api.displays import Display
from dj_assets.api.progress import RunProgress
from dj_assets.api.run_in_dagster import run_in_dagster
from dj_assets.api.run_result import RunResult, summarize_run
from dj_assets.api.run_without_dagster import run_without_dagster
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress, StepOutcome
from dj_assets.engine.runner import run_step
from dj_assets.engine.step import Step
from dj_assets.pipeline import Pipeline, build_pipelines
from dj_assets.publish.checks import checks_of, evaluate_checks
from dj_assets.recipe import RecipeFile
from dj_assets.settings import unknown_name_message
from dj_assets.slurm.source_hashes import hash_small_changes
from dj_resources.errors import UserError


class Run:
    def __init__(
        self, plan: Plan, display: Display, names: Iterable[str] | None = None, uses_slurm: bool = False
    ) -> None:
        """Find the stale steps of these datasets and blends and of those that they need, or else of all.

        With `uses_slurm`, the plan should be one that reads no source files.
        """
        self._plan = plan
        self._uses_slurm = uses_slurm
        self._progress = RunProgress(display)
        display.say(f"{plan.recipe_file.label}: looking for stale work")
        for note in plan.recipe_file.notes:
            display.warn(note)
        if lowered_memory := plan.resources.compute.describe_lowered_memory():
            display.say(lowered_memory)

        self._pipelines = _choose_pipelines(plan.recipe_file, names)
        checks = [check for pipeline in self._pipelines.values() for check in checks_of(pipeline.final)]
        self._checks = [check for check in checks if check.is_asked_for]
        steps = [step for pipeline in self._pipelines.values() for step in pipeline.steps]
        self._require_inputs(steps)
        if uses_slurm:
            hash_small_changes(plan, self._pipelines)

        self._fresh_outcomes: dict[str, StepOutcome] = {}
        self.stale_steps: list[Step] = []
        for step in steps:
            if not any(dep in self.stale_steps for dep in step.deps) and plan.is_fresh(step):
                # This only gathers results and warnings.
                self._fresh_outcomes[str(step)] = run_step(plan, step, None, Progress())
            else:
                self.stale_steps.append(step)

    def _require_inputs(self, steps: list[Step]) -> None:
        """Raise `UserError`, before any data is read, if a source has no files or a word list or model is missing."""
        for name in self._plan.recipe.datasets:
            if name in self._pipelines:
                self._plan.sources.files(name)  # This call and the next are made for the errors that they raise.
        for step in steps:
            self._plan.step_fingerprint(step)

    def execute(self, uses_dagster: bool = True) -> None:
        """Run the stale steps. One that fails stops only those that depend on it, and then `UserError` is raised."""
        uses_dagster = uses_dagster and not self._plan.recipe_file.trial
        with closing(self._plan.resources.compute.processes):
            if self._uses_slurm and self.stale_steps:
                from dj_assets.api.run_on_slurm import run_on_slurm

                run_on_slurm(self._plan, list(self._pipelines), self.stale_steps, self._progress, uses_dagster)
            elif not uses_dagster:
                run_without_dagster(self._plan, self.stale_steps, self._progress)
            else:
                run_in_dagster(self._plan, list(self._pipelines), self.stale_steps, self._progress)

    def result(self) -> RunResult:
        """Return what has been done. A run that failed or was interrupted may still have published some datasets."""
        outcomes = self._fresh_outcomes | self._progress.outcomes
        warnings = [warning for outcome in outcomes.values() for warning in outcome.warnings]
        finished_checks = [check for check in self._checks if str(self._pipelines[check.dataset].final) in outcomes]
        for check, verdict in evaluate_checks(self._plan, finished_checks, unattended=False):
            if not verdict.passed:
                warnings.append(f"{check.dataset}: the check {check.name} failed: {verdict.finding}")
        warnings += _changed_code_warnings(self._plan.recipe_file)
        return summarize_run(self._plan, self._pipelines, outcomes, warnings)


def _choose_pipelines(recipe_file: RecipeFile, names: Iterable[str] | None) -> dict[str, Pipeline]:
    pipelines = build_pipelines(recipe_file)
    if names is None:
        return pipelines
    needed = set()
    for name in names:
        if name not in pipelines:
            what = "dataset" if recipe_file.trial else "dataset or blend"  # A trial makes no blends.
            raise UserError(f"{recipe_file.label}: {unknown_name_message(what, name, pipelines)}")
        needed.add(name)
    for name in reversed(pipelines):  # Each comes after those that it needs.
        if name in needed:
            needed.update(recipe_file.recipe.needs(name))
    return {name: pipeline for name, pipeline in pipelines.items() if name in needed}


def _changed_code_warnings(recipe_file: RecipeFile) -> Iterator[str]:
    for value in recipe_file.changed_values():
        yield (
            f"{value} changed during the run, so its results are stale already. If that value is a cache or a count,"
            ' give your function the attribute dj_version = "1", which then stands in for it.'
        )
