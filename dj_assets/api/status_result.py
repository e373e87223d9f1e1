"""Which steps are stale and why, for `dj_assets.status` and `dj-assets status` alike.

A step stores one result for each piece of the source, or one for the whole dataset. A result is *fresh* if it is stored
for the current files and settings, and otherwise *stale*.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from dj_assets.api.by_name import EntriesByName
from dj_assets.api.text_output import format_table, short_path
from dj_assets.engine.plan import Plan
from dj_assets.engine.reasons import why_stale
from dj_assets.engine.replies import Usage
from dj_assets.engine.status import step_status
from dj_assets.engine.step import PieceStep, Step
from dj_assets.pipeline import build_pipelines
from dj_assets.store.pointer import published_version


@dataclass(frozen=True)
class StepStatus:
    stale: int
    """How many of its results a run would compute."""
    fresh: int
    partitions: tuple[int | str, ...]
    """The numbers or names of the partitions that have a stale result."""
    reason: str | None = None
    """Why it is stale, if it is."""
    estimate: Usage | None = None
    """The most requests and tokens that it would spend on a language model, if it is stale and can estimate them."""
    _has_stale_input: bool = field(default=False, repr=False, compare=False)
    """Whether the estimate goes by rows that are stale themselves."""
    _may_retry: bool = field(default=False, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        description: dict[str, Any] = {
            "stale": self.stale,
            "fresh": self.fresh,
            "partitions": list(self.partitions),
            "reason": self.reason,
        }
        if self.estimate is not None:
            description["estimate"] = self.estimate._asdict()
        return description


@dataclass(frozen=True)
class DatasetStatus:
    """The status of one dataset or blend."""

    stale: bool
    path: str | None
    """The folder of the version that is published now, if there is one."""
    steps: Mapping[str, StepStatus]

    def to_dict(self) -> dict[str, Any]:
        steps = {name: step.to_dict() for name, step in self.steps.items()}
        return {"stale": self.stale, "path": self.path and short_path(self.path), "stages": steps}


@dataclass(frozen=True, repr=False)
class RecipeStatus(EntriesByName[DatasetStatus]):
    """What `dj_assets.status` returns. `status["web"]` gives a dataset or a blend by its name."""

    _substitute_warnings: tuple[str, ...] = field(default=(), compare=False)
    """Warnings of the models that are missing. A run that can download one computes again what rests on it."""

    @property
    def stale(self) -> bool:
        """Whether a run would compute anything."""
        return any(dataset.stale for dataset in self._all.values())

    def to_dict(self) -> dict[str, Any]:
        """Return what `dj-assets status --json` prints."""
        return {
            "stale": self.stale,
            "datasets": {name: dataset.to_dict() for name, dataset in self.datasets.items()},
            "blends": {name: blend.to_dict() for name, blend in self.blends.items()},
        }

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self, bold: bool = False) -> str:
        """Return what `dj-assets status` prints. With `bold`, it has a terminal's codes for the table's header."""
        if not self.stale:
            return "\n".join(["Everything is up to date.", *self._substitute_warnings])
        rows: list[list[str | int]] = []
        for name, dataset in self._all.items():
            for position, (step_name, step) in enumerate(dataset.steps.items()):
                partitions = ",".join(map(str, step.partitions))
                name_cell = name if position == 0 else ""
                rows.append([name_cell, step_name, step.stale, step.fresh, partitions, step.reason or ""])
        table = format_table(["name", "stage", "stale", "fresh", "partitions", "why"], rows, ["partitions"], bold)
        estimates = "\n".join(self._estimates())
        return f"{table}\n\n{estimates}" if estimates else table

    def _estimates(self) -> Iterator[str]:
        for name, dataset in self._all.items():
            for step_name, step in dataset.steps.items():
                if step.estimate is None:
                    continue
                caveat = (
                    ", judging by rows that stale stages above it may drop or change" if step._has_stale_input else ""
                )
                retries = " before any retries" if step._may_retry else ""
                yield f"{name}/{step_name} would spend about {step.estimate} at most{retries}{caveat}."


def find_status(plan: Plan) -> RecipeStatus:
    sections: dict[str, dict[str, DatasetStatus]] = {"datasets": {}, "blends": {}}
    warnings: set[str] = set()
    for name, pipeline in build_pipelines(plan.recipe_file).items():
        steps = {step.stage: _find_step_status(plan, step) for step in pipeline.steps}
        warnings.update(*(plan.context(step).substitute_warnings for step in pipeline.steps))
        version = published_version(plan.store.output, name) if pipeline.publish else None
        path = plan.store.output.locate(version) if version else None
        sections[pipeline.section][name] = DatasetStatus(any(step.stale for step in steps.values()), path, steps)
    return RecipeStatus(sections["datasets"], sections["blends"], tuple(sorted(warnings)))


def _find_step_status(plan: Plan, step: Step) -> StepStatus:
    counts = step_status(plan, step)
    partitions = tuple(counts.partitions)
    if not counts.stale:
        return StepStatus(counts.stale, counts.fresh, partitions)
    reason = why_stale(plan, step)
    if not (isinstance(step, PieceStep) and step.estimates_usage):
        return StepStatus(counts.stale, counts.fresh, partitions, reason)

    from dj_assets.engine.estimate import estimate_usage

    upstream_reads_files = not step.upstream.deps  # If that step is stale, the estimate reads the files itself.
    has_stale_input = not upstream_reads_files and not plan.is_fresh(step.upstream)
    estimate = estimate_usage(plan, step)
    return StepStatus(counts.stale, counts.fresh, partitions, reason, estimate, has_stale_input, step.may_retry)
