"""Checks of a whole dataset, made before it is published. They read the results' counts, and no rows."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, TypeVar

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep, StaleInput
from dj_assets.pipeline import Pipeline
from dj_assets.recipe.operation import CheckName
from dj_assets.settings import quoted
from dj_assets.stages.export.step import split_counts
from dj_assets.stages.qa.step import QaStep
from dj_assets.stages.vocabulary.step import VocabularyStep
from dj_assets.store.notes import read_note
from dj_assets.store.pointer import published_version
from dj_resources.errors import UserError

S = TypeVar("S", bound=PieceStep)


class CheckResult(NamedTuple):
    passed: bool
    finding: str
    figures: dict[str, float | int]


class Check(ABC):
    """A subclass's docstring describes it in the UI."""

    name: ClassVar[CheckName]
    bound: ClassVar[str | None] = None
    """Its setting under `checks`."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.dataset = pipeline, pipeline.publish.name
        self.settings = pipeline.publish.dataset.checks

    @property
    def applies(self) -> bool:
        return True

    @property
    def blocks(self) -> bool:
        return self.name in self.settings.blocking

    @property
    def is_asked_for(self) -> bool:
        return self.name in self.settings.blocking or self.bound in self.settings.model_fields_set

    @abstractmethod
    def judge(self, plan: Plan, unattended: bool) -> CheckResult:
        """Raises `StaleInput` if the results that it reads are."""

    def _step(self, kind: type[S]) -> S | None:
        return next((step for step in self.pipeline.steps if isinstance(step, kind)), None)

    def _bounded(self, share: float, finding: str, **counts: int) -> CheckResult:
        assert self.bound is not None
        bound = getattr(self.settings, self.bound)
        passed = math.isclose(share, bound) or (share > bound if self.bound.startswith("min") else share < bound)
        return CheckResult(passed, f"{finding}, and {self.bound} is {bound:g}.", {self.name: round(share, 6), **counts})


def _flow(plan: Plan, step: PieceStep) -> tuple[int, int]:
    results = plan.require_all(step).values()
    return sum(result.rows for result in results), sum(result.rejected for result in results)


class RejectedShare(Check):
    """The share of the rows that ingest, the filters and dedup set aside between them."""

    name, bound = "rejected_share", "max_rejected_share"

    def judge(self, plan: Plan, unattended: bool) -> CheckResult:
        flows = {step.stage: _flow(plan, step) for step in self.pipeline.row_steps if not isinstance(step, QaStep)}
        # A product, because QA in between makes several rows of one.
        share = 1 - math.prod(kept / (kept + rejected) for kept, rejected in flows.values() if rejected)
        counts = {f"rejected_by_{stage}": rejected for stage, (_, rejected) in flows.items() if rejected}
        return self._bounded(share, f"{share:.1%} of the rows were set aside", **counts)


class QaYield(Check):
    """The share of the model's replies and pairs that could be used."""

    name, bound = "qa_yield", "min_qa_yield"

    @property
    def applies(self) -> bool:
        return bool(self._step(QaStep))

    def judge(self, plan: Plan, unattended: bool) -> CheckResult:
        step = self._step(QaStep)
        assert step is not None
        pairs, unusable = _flow(plan, step)
        share = pairs / (pairs + unusable) if unusable else 1.0
        return self._bounded(share, f"{share:.1%} of the model's output was usable", pairs=pairs, unusable=unusable)


class UnknownRate(Check):
    """The share of the categorical values that are not in the vocabulary. Missing ones do not count."""

    name, bound = "unknown_rate", "max_unknown_rate"

    @property
    def applies(self) -> bool:
        step = self._step(VocabularyStep)
        return bool(step and step.columns)

    def judge(self, plan: Plan, unattended: bool) -> CheckResult:
        step = self._step(VocabularyStep)
        assert step is not None
        counts = sum((Counter(result.facts) for result in plan.require_all(step).values()), Counter[str]())
        values, unknown = counts["values"], counts["unknown"]
        share = unknown / (values or 1)
        return self._bounded(share, f"{share:.1%} of the values are unknown", values=values, unknown=unknown)


class EmptySplits(Check):
    """Every split has rows."""

    name = "empty_splits"

    def judge(self, plan: Plan, unattended: bool) -> CheckResult:
        counts = split_counts(plan.require_all(self.pipeline.publish.upstream).values())
        samples = {split: counts.get(split, Counter())["samples"] for split in plan.file.recipe.splits(self.dataset)}
        empty = [split for split, count in samples.items() if not count]
        finding = f"{quoted(empty)} {'have' if len(empty) > 1 else 'has'} no rows." if empty else "No split is empty."
        return CheckResult(not empty, finding, {f"samples_in_{split}": count for split, count in samples.items()})


class Shrink(Check):
    """A run that no one started may not lose more than a share of the published rows."""

    name, bound = "shrink", "max_shrink"

    @property
    def blocks(self) -> bool:
        return True

    def judge(self, plan: Plan, unattended: bool) -> CheckResult:
        version = published_version(plan.output, self.dataset)
        published = read_note(plan.output, f"{version}/counts.json") if version else None
        counts = split_counts(plan.require_all(self.pipeline.publish.upstream).values())
        now = sum(split["rows"] for split in counts.values())
        if published is None:
            return CheckResult(True, "There is no earlier version to compare with.", {"rows": now})
        before = sum(split["rows"] for split in published["splits"].values())
        share = max(before - now, 0) / (before or 1)
        change = f"it goes from {before:,} rows to {now:,}" + f", which is {share:.1%} fewer" * bool(share)
        passed, finding, figures = self._bounded(share, change, rows_before=before, rows=now)
        if not passed:
            finding += " If that is meant, start a run by hand." if unattended else " This run was started by hand."
        return CheckResult(passed or not unattended, finding, figures)


def checks_of(pipeline: Pipeline) -> list[Check]:
    """None for a blend, which cannot be published before its members are."""
    file, name = pipeline.publish.file, pipeline.publish.name
    if name not in file.recipe.datasets:
        return []
    checks = [kind(pipeline) for kind in (RejectedShare, QaYield, UnknownRate, EmptySplits, Shrink)]
    for check in checks:
        if check.is_asked_for and not check.applies:
            needs = "qa" if isinstance(check, QaYield) else "a vocabulary of categories"
            raise file.error(f"{check.name} checks a dataset that has {needs}. Remove it.", "datasets", name, "checks")
    return [check for check in checks if check.applies]


def evaluate_checks(plan: Plan, checks: Sequence[Check], unattended: bool) -> list[tuple[Check, CheckResult]]:
    """No verdicts while the dataset is stale, which its publish then fails on."""
    plan.invalidate()
    try:
        return [(check, check.judge(plan, unattended)) for check in checks]
    except StaleInput:
        return []


def blocked_error(failed: Sequence[tuple[Check, CheckResult]]) -> UserError:
    lines = (f"{check.dataset} is not published. Its check {check.name} failed: {v.finding}" for check, v in failed)
    return UserError("\n".join(lines))
