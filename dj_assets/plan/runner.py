"""Runs any step: skips what is in the store, spreads the rest over the workers, and commits each result."""

from dj_assets.plan.pieces import Partitions
from dj_assets.plan.plan import Plan, Unit
from dj_assets.plan.progress import Outcome, Progress
from dj_assets.plan.step import Merge, PieceStep, Step
from dj_resources.errors import UserError


def run_step(plan: Plan, step: Step, partitions: Partitions | None, progress: Progress) -> Outcome:
    """Bring a step up to date in some partitions, or in all. Where inputs are stale it does the rest, then fails."""
    try:
        with plan.working():
            outcome = _bring_up_to_date(plan, step, partitions, progress)
    except Exception as error:
        progress.failed(step, error)
        raise
    progress.finished(step, outcome)
    return outcome


def _bring_up_to_date(plan: Plan, step: Step, partitions: Partitions | None, progress: Progress) -> Outcome:
    plan.look_again()
    if partitions is None or plan.covers(step, partitions):
        for check in step.checks:
            if plan.fingerprint(check) and not plan.result(check):
                _compute(plan, check, [None], Progress())
            plan.look_again()
    stale = [unit for unit, result in plan.results(step, partitions).items() if result is None]
    ready = [unit for unit in stale if plan.fingerprint(step, unit)]
    progress.started(step, len(ready))
    heard = _compute(plan, step, ready, progress) if ready else []
    if len(ready) < len(stale):
        raise UserError(_name_stale_inputs(plan, step, partitions))
    results = {unit: plan.need(step, unit) for unit in plan.results(step, partitions)}
    return Outcome(results, set(ready), heard + step.warnings(plan, list(results.values())), plan.spent(step))


def _compute(plan: Plan, step: Step, units: list[Unit], progress: Progress) -> list[str]:
    """Gives the warnings that the jobs raised."""
    from dj_assets.plan.job import Job

    if isinstance(step, PieceStep):
        with Job(plan, progress, plan.compute.memory) as whole:
            plan.compute.each(lambda pieces: step.prepare(whole, pieces), [[unit for unit in units if unit]])
    memory = plan.compute.memory // min(len(units), plan.compute.workers)

    def task(unit: Unit) -> list[str]:
        with Job(plan, progress, memory) as job:
            step.compute_unit(job, unit)
            plan.commit(step, unit, job.finish())
        progress.advanced()
        return job.warnings

    # Largest first, so that the last to finish is a small one.
    ordered = sorted(units, key=lambda unit: sum(span.start - span.end for span in unit.spans) if unit else 0)
    return [warning for warnings in plan.compute.each(task, ordered) for warning in warnings]


def _name_stale_inputs(plan: Plan, step: Step, partitions: Partitions | None) -> str:
    names = []
    for above in step.ancestors:
        stale = [unit for unit, result in plan.results(above, partitions).items() if result is None]
        if stale:
            keys = sorted({unit.partition for unit in stale if unit})
            where = (
                "" if isinstance(above, Merge) else f" (partition{'s' * (len(keys) > 1)} {', '.join(map(str, keys))})"
            )
            names.append(f"{above}{where}")
    return f"{step} has stale inputs: {'; '.join(names)}. Materialize those first, or use `dj-assets run`."
