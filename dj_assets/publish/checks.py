"""Checks of a whole dataset, made just before it is published. They read the steps' stored counts, and no rows.

Dagster shows each as an asset check of the dataset's publish step, or of `finish` if it has no shards. Rows that a step
has set aside are counted as `rejected`.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from dj_assets.energon.shard_facts import split_counts
from dj_assets.engine.errors import StaleInput
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.publish.source_warnings import describe_unmatched_patterns
from dj_assets.publish.step import FinalStep, PublishStep
from dj_assets.recipe.automation import CHECKS_OF_VERSIONS, CheckName
from dj_assets.settings import quoted
from dj_assets.store.notes import read_note
from dj_resources.errors import UserError


class CheckResult(NamedTuple):
    passed: bool
    finding: str
    """What was found, in words."""
    figures: dict[str, float | int]


class Check(ABC):
    """One check of one dataset. A subclass's docstring describes it in Dagster's UI."""

    name: ClassVar[CheckName]
    bound: ClassVar[str | None] = None
    """The name of the setting under `checks` that holds its bound, or None if it has no bound."""

    def __init__(self, final: FinalStep) -> None:
        self.final_step = final
        self.dataset = final.name
        self.settings = final.dataset.checks
        own_steps = [step for step in final.ancestors if step.name == final.name]
        self._row_steps = [step for step in own_steps if isinstance(step, PieceStep) and step.passes_rows]

    @property
    def blocks(self) -> bool:
        """Whether a failure stops the publication."""
        return self.name in self.settings.blocking

    @property
    def is_asked_for(self) -> bool:
        """Whether the recipe lists this check as blocking, or sets its bound."""
        return self.name in self.settings.blocking or self.bound in self.settings.model_fields_set

    @abstractmethod
    def evaluate(self, plan: Plan, unattended: bool) -> CheckResult:
        """Make the check. `unattended` says that a sensor or a schedule started the run.

        Raise `StaleInput` if a result that the check reads has not been computed yet.
        """

    def _compare_with_bound(self, share: float, finding: str, counts: dict[str, int]) -> CheckResult:
        assert self.bound is not None
        bound = getattr(self.settings, self.bound)
        is_within = share > bound if self.bound.startswith("min") else share < bound
        return CheckResult(
            passed=is_within or math.isclose(share, bound),
            finding=f"{finding}, and {self.bound} is {bound:g}.",
            figures={self.name: round(share, 6), **counts},
        )

    def _split_counts(self, plan: Plan) -> dict[str, Counter[str]]:
        return split_counts(plan.require_all(self.final_step.upstream).values())


class RejectedShare(Check):
    """The share of the rows that ingest, the filters and dedup set aside between them."""

    name = "rejected_share"
    bound = "max_rejected_share"

    def evaluate(self, plan: Plan, unattended: bool) -> CheckResult:
        # The stages' shares are multiplied, because a stage in between may make several rows of one.
        kept_share = 1.0
        counts = {}
        for step in self._row_steps:
            if step.makes_new_rows or not step.rejects_are_losses:
                continue
            results = plan.require_all(step).values()
            kept = sum(result.rows for result in results)
            if rejected := sum(result.rejected for result in results):
                kept_share *= kept / (kept + rejected)
                counts[f"rejected_by_{step.stage}"] = rejected
        share = 1 - kept_share
        return self._compare_with_bound(share, f"{share:.1%} of the rows were set aside", counts)


class StageCheck(Check):
    """A check of a share that one of the dataset's steps measures. It applies only where there is such a step."""

    requirement: ClassVar[str]
    """What a dataset must have for it, in the words of an error."""

    @property
    def measuring_step(self) -> PieceStep | None:
        return next((step for step in self._row_steps if step.quality_check == self.name), None)

    def evaluate(self, plan: Plan, unattended: bool) -> CheckResult:
        steps = [step for step in self._row_steps if step.quality_check == self.name]
        measures = [step.measure_quality(list(plan.require_all(step).values())) for step in steps]
        measure = min(measures, key=lambda each: each.share)  # Only the yield can have several steps.
        return self._compare_with_bound(measure.share, measure.finding, measure.counts)


class QaYield(StageCheck):
    """The share of the model's replies and pairs that could be used."""

    name = "qa_yield"
    bound = "min_qa_yield"
    requirement = "qa or generate"


class UnknownRate(StageCheck):
    """The share of the categorical values that are not in the vocabulary. Missing ones do not count."""

    name = "unknown_rate"
    bound = "max_unknown_rate"
    requirement = "a vocabulary of categories"


class EmptySplits(Check):
    """Every split has rows."""

    name = "empty_splits"

    def evaluate(self, plan: Plan, unattended: bool) -> CheckResult:
        counts = self._split_counts(plan)
        samples = {split: counts.get(split, Counter())["samples"] for split in plan.recipe.splits(self.dataset)}
        figures: dict[str, float | int] = {f"samples_in_{split}": count for split, count in samples.items()}
        empty_splits = [split for split, count in samples.items() if count == 0]
        if not empty_splits:
            return CheckResult(True, "No split is empty.", figures)
        verb = "has" if len(empty_splits) == 1 else "have"
        sentences = [f"{quoted(empty_splits)} {verb} no rows."]
        for split in empty_splits:
            sentences += describe_unmatched_patterns(plan.context(self.final_step), self.dataset, split)
        return CheckResult(False, " ".join(sentences), figures)


class Shrink(Check):
    """A run that no one started may not lose more than a share of the published rows."""

    name = "shrink"
    bound = "max_shrink"

    @property
    def blocks(self) -> bool:
        return True

    def evaluate(self, plan: Plan, unattended: bool) -> CheckResult:
        version = plan.publications.replaced_version(self.dataset)
        published = read_note(plan.store.output, f"{version}/counts.json") if version else None
        rows = sum(counts["rows"] for counts in self._split_counts(plan).values())
        if published is None:
            return CheckResult(True, "There is no earlier version to compare with.", {"rows": rows})

        rows_before = sum(counts["rows"] for counts in published["splits"].values())
        finding = f"it goes from {rows_before:,} rows to {rows:,}"
        lost_share = 0.0
        if rows < rows_before:
            lost_share = (rows_before - rows) / rows_before
            finding += f", which is {lost_share:.1%} fewer"
        result = self._compare_with_bound(lost_share, finding, {"rows_before": rows_before, "rows": rows})
        if result.passed:
            return result
        if unattended:
            return result._replace(finding=f"{result.finding} If that is meant, start a run by hand.")
        return result._replace(passed=True, finding=f"{result.finding} This run was started by hand.")


def checks_of(final: FinalStep) -> list[Check]:
    """Return the checks that apply to a dataset. Raise `UserError` if the recipe asks for one that does not.

    A blend has none. It cannot be published before its members are.
    """
    if final.name in final.recipe.blends:
        return []
    checks: list[Check] = []
    for check_class in (RejectedShare, QaYield, UnknownRate, EmptySplits, Shrink):
        if check_class.name in CHECKS_OF_VERSIONS and not isinstance(final, PublishStep):
            continue
        check = check_class(final)
        if not isinstance(check, StageCheck) or check.measuring_step:
            checks.append(check)
        elif check.is_asked_for:
            raise final.error(f"{check.name} checks a dataset that has {check.requirement}. Remove it.", "checks")
    return checks


def evaluate_checks(plan: Plan, checks: Sequence[Check], unattended: bool) -> list[tuple[Check, CheckResult]]:
    """Return each check with its result. The list is empty while the dataset is stale, since publishing then fails."""
    plan.invalidate()
    try:
        return [(check, check.evaluate(plan, unattended)) for check in checks]
    except StaleInput:
        return []


def require_blocking_checks(plan: Plan, final: FinalStep) -> None:
    """Raise `UserError` if a check stops a run that a person started from publishing the dataset."""
    evaluated = evaluate_checks(plan, [check for check in checks_of(final) if check.blocks], unattended=False)
    if failures := [(check, result) for check, result in evaluated if not result.passed]:
        raise blocked_error(failures)


def blocked_error(failures: Sequence[tuple[Check, CheckResult]]) -> UserError:
    lines = []
    for check, result in failures:
        outcome = "is not published." if isinstance(check.final_step, PublishStep) else "is not finished."
        lines.append(f"{check.dataset} {outcome} Its check {check.name} failed: {result.finding}")
    return UserError("\n".join(lines))
