"""Runs any step: skips what is in the store, spreads the rest over the workers, and commits each result."""

from collections.abc import Sequence

from dj_assets.engine.pieces import Partitions, Piece
from dj_assets.engine.plan import Plan, Unit
from dj_assets.engine.progress import Progress, StepOutcome
from dj_assets.engine.reasons import first_few
from dj_assets.engine.status import partitions_of
from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_resources.errors import UserError

ERRORS_SHOWN = 10
PARTITIONS_SHOWN = 20


class IncompleteStep(UserError):
    """A step did what it could, and some of its results are still stale."""

    def __init__(self, message: str, outcome: StepOutcome, broken: Sequence[Piece] = ()) -> None:
        super().__init__(message)
        self.outcome = outcome
        """The results that are fresh, and which of them were computed."""
        self.broken = broken
        """The pieces that failed. If there are none, the step's inputs were stale."""


def run_step(plan: Plan, step: Step, partitions: Partitions | None, progress: Progress) -> StepOutcome:
    """Brings a step up to date in some partitions, or in all.

    Where inputs are stale, or a source file is broken, it does the rest and then raises `IncompleteStep`.
    """
    try:
        with plan.working():
            outcome = _bring_up_to_date(plan, step, partitions, progress)
    except Exception as error:
        progress.failed(step, error)
        raise
    progress.finished(step, outcome)
    return outcome


def _bring_up_to_date(plan: Plan, step: Step, partitions: Partitions | None, progress: Progress) -> StepOutcome:
    plan.invalidate()
    if partitions is None or plan.covers(step, partitions):
        for check in step.checks:
            if plan.fingerprint(check) and not plan.result(check):
                _compute(plan, check, [None], Progress())
            plan.invalidate()
    stale = [unit for unit, result in plan.results(step, partitions).items() if result is None]
    ready = [unit for unit in stale if plan.fingerprint(step, unit)]
    if not stale:
        step.reused(plan)
    progress.started(step, len(ready))
    warnings, errors = _compute(plan, step, ready, progress) if ready else ([], {})
    results = {unit: result for unit, result in plan.results(step, partitions).items() if result}
    if errors:
        message = first_few((errors[piece] for piece in ready if piece in errors), ERRORS_SHOWN, "\n")
        raise IncompleteStep(message, StepOutcome(results, results.keys() & ready), list(errors))
    if len(ready) < len(stale):
        raise IncompleteStep(_name_stale_inputs(plan, step, partitions), StepOutcome(results, set(ready)))
    return StepOutcome(results, set(ready), warnings + step.warnings(plan, list(results.values())), plan.spent(step))


def _compute(plan: Plan, step: Step, units: list[Unit], progress: Progress) -> tuple[list[str], dict[Piece, UserError]]:
    """Gives the warnings that the jobs raised, and the error of each piece that failed by itself."""
    from dj_assets.engine.task import TaskContext

    if isinstance(step, PieceStep):
        with TaskContext(plan, progress, plan.compute.memory) as whole:
            plan.compute.each(lambda pieces: step.prepare(whole, pieces), [[unit for unit in units if unit]])
    memory = plan.compute.memory // min(len(units), plan.compute.workers)
    errors: dict[Piece, UserError] = {}
    failed_lanes: set[int | str] = set()

    def run_one(unit: Unit) -> list[str]:
        if unit and unit.lane in failed_lanes:  # So that a mistake in the recipe is not met again in every file.
            return []
        with TaskContext(plan, progress, memory) as task:
            try:
                step.compute_unit(task, unit)
            except UserError as error:
                if not (unit and step.reads_files):
                    raise
                errors[unit] = error
                failed_lanes.add(unit.lane)
                return []
            plan.commit(step, unit, task.finish())
        progress.advanced()
        return task.warnings

    # Largest first, so that the last to finish is a small one.
    ordered = sorted(units, key=lambda unit: sum(span.start - span.end for span in unit.spans) if unit else 0)
    return [warning for warnings in plan.compute.each(run_one, ordered) for warning in warnings], errors


def _name_stale_inputs(plan: Plan, step: Step, partitions: Partitions | None) -> str:
    names = []
    for above in step.ancestors:
        stale = [unit for unit, result in plan.results(above, partitions).items() if result is None]
        if stale and isinstance(above, DatasetStep):
            names.append(str(above))
        elif stale:
            keys = partitions_of(above, filter(None, stale))
            noun = "partitions" if len(keys) > 1 else "partition"
            names.append(f"{above} ({noun} {first_few(keys, PARTITIONS_SHOWN)})")
    return f"{step} has stale inputs: {'; '.join(names)}. Materialize those first, or use `dj-assets run`."
