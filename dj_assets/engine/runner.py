"""Runs any step: it skips the results that are stored, spreads the rest over the workers, and stores each.

A step has one result for each unit, which is a piece (a part of a source) or None for the whole dataset. A result is
fresh if it is stored for the current files and settings, and stale otherwise. A partition is a group of pieces.
"""

from collections.abc import Sequence
from functools import partial

from dj_assets.engine.merge_notes import assume_noted_merges, write_merge_note
from dj_assets.engine.pieces import Partitions, Piece, Unit
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress, StepOutcome
from dj_assets.engine.publishing_step import PublishingStep
from dj_assets.engine.reasons import first_few
from dj_assets.engine.shared_memory import SharedMemory
from dj_assets.engine.status import partitions_of
from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_resources.compute import Cancelled
from dj_resources.errors import UserError
from dj_resources.processes.errors import ProcessCrash

ERRORS_SHOWN = 10
PARTITIONS_SHOWN = 20
SMALL_PIECE_BYTES = 1 << 16
"""The rows of a piece up to this size take less time than the Python code around them."""


class IncompleteStep(UserError):
    """A step computed what it could, and some of its results are still stale."""

    def __init__(self, message: str, outcome: StepOutcome, broken: Sequence[Piece] = ()) -> None:
        super().__init__(message)
        self.outcome = outcome
        """The results that are fresh, and which of them were computed."""
        self.broken = broken
        """The pieces that failed. If there are none, the cause is that some of the step's inputs are stale."""


def run_step(plan: Plan, step: Step, partitions: Partitions | None, progress: Progress) -> StepOutcome:
    """Bring a step up to date in these partitions, or else in all.

    If some of its inputs are stale, or a source file is broken, compute the rest and then raise `IncompleteStep`.
    """
    try:
        with plan.writing():
            outcome = _bring_up_to_date(plan, step, partitions, progress)
    except Cancelled:  # The run is being interrupted, and the step has not failed.
        raise
    except Exception as error:
        progress.failed(step, error)
        raise
    progress.finished(step, outcome)
    return outcome


def has_ready_work(plan: Plan, step: Step, partitions: Partitions | None) -> bool:
    """Return whether the step has a stale result whose inputs are fresh."""
    _look_again(plan, step, partitions)
    if isinstance(step, DatasetStep):
        # The test below would fail here: the step may have no fingerprint until it has run its own preconditions.
        return all(plan.is_fresh(dep) for dep in step.deps) and not plan.is_fresh(step)
    return any(plan.fingerprint(step, unit) for unit in _stale_units(plan, step, partitions))


def find_stale_units(plan: Plan, step: Step, partitions: Partitions | None) -> list[Unit]:
    """Return what is stale now in these partitions, and look at the others only if that cannot be avoided."""
    _look_again(plan, step, partitions)
    return _stale_units(plan, step, partitions)


def _look_again(plan: Plan, step: Step, partitions: Partitions | None) -> None:
    plan.invalidate()
    if partitions is not None and not plan.covers(step, partitions):
        assume_noted_merges(plan, step)


def _bring_up_to_date(plan: Plan, step: Step, partitions: Partitions | None, progress: Progress) -> StepOutcome:
    _look_again(plan, step, partitions)
    if partitions is None or plan.covers(step, partitions):
        run_preconditions(plan, step)

    stale = _stale_units(plan, step, partitions)
    if not stale and isinstance(step, PublishingStep):
        step.confirm_current(plan)
    ready = [unit for unit in stale if plan.fingerprint(step, unit)]
    progress.started(step, len(ready))
    tasks = _TaskGroup(plan, step, progress)
    task_warnings = tasks.run(ready)
    if not plan.store.read_only:
        plan.save_manifests()
    if step.models:
        plan.replies.index_new_replies()

    results = {unit: result for unit, result in plan.results(step, partitions).items() if result}
    computed = results.keys() & ready
    if tasks.errors:
        errors = [tasks.errors[unit] for unit in ready if unit in tasks.errors]
        raise IncompleteStep(first_few(errors, ERRORS_SHOWN, "\n"), StepOutcome(results, computed), list(tasks.errors))
    if len(ready) < len(stale):
        raise IncompleteStep(_stale_inputs_message(plan, step, partitions), StepOutcome(results, computed))

    if isinstance(step, DatasetStep) and not isinstance(step, PublishingStep) and not step.follows_publish:
        write_merge_note(plan, step)
    warnings = task_warnings + step.warnings(plan.context(step), list(results.values()))
    usage = plan.replies.spent_by(str(step)) if step.models else None
    return StepOutcome(results, computed, warnings, usage, task_warnings)


def run_preconditions(plan: Plan, step: Step) -> None:
    """Test those of a step's preconditions whose inputs are fresh. The caller has to hold `plan.writing`."""
    for precondition in step.preconditions:
        has_inputs = plan.fingerprint(precondition) is not None
        if has_inputs and plan.result(precondition) is None:
            _TaskGroup(plan, precondition, Progress()).run([None])
        plan.invalidate()


def _stale_units(plan: Plan, step: Step, partitions: Partitions | None) -> list[Unit]:
    return [unit for unit, result in plan.results(step, partitions).items() if result is None]


class _TaskGroup:
    """Computes some of one step's results, with one task for each."""

    def __init__(self, plan: Plan, step: Step, progress: Progress) -> None:
        self._plan = plan
        self._step = step
        self._progress = progress
        self._compute = plan.resources.compute
        self._shared_memory = SharedMemory(self._compute.memory)
        self._failed_partitions: set[int | str] = set()
        self.errors: dict[Piece, UserError] = {}
        """Maps each piece whose source file could not be read to its error. Any other error stops the step."""

    def run(self, units: list[Unit]) -> list[str]:
        """Compute and store the results of these units, and return the tasks' warnings."""
        if not units:
            return []
        self._prepare([unit for unit in units if unit])
        free_memory = self._compute.memory - self._compute.processes.memory_held
        memory = free_memory // min(len(units), self._compute.workers)
        # The largest go first, so that the workers do not wait long for the last one.
        largest_first = sorted(units, key=lambda unit: -unit.size if unit else 0)
        run_task = partial(self._run_task, memory=memory)
        warnings_by_task = self._compute.run_tasks(run_task, largest_first, self._is_small)
        _release_arrow_memory()
        notes = [f"{self._step.name}: {note}" for note in self._compute.processes.take_notes()]
        return [warning for warnings in warnings_by_task for warning in warnings] + notes

    def _is_small(self, unit: Unit) -> bool:
        """In a bucket no task counts as small, because each spends its time waiting for the network."""
        is_local = self._plan.store.output.parallel_requests == 1
        return is_local and unit is not None and 0 < unit.size <= SMALL_PIECE_BYTES

    def _prepare(self, pieces: list[Piece]) -> None:
        from dj_assets.engine.task import TaskContext

        step = self._step
        if isinstance(step, PieceStep):
            with TaskContext(self._plan.context(step), self._compute.memory, self._progress.note) as task:
                # It runs on a worker, as any task does, so that cancelling the run stops it.
                self._compute.run_tasks(lambda all_pieces: step.prepare(task, all_pieces), [pieces])

    def _run_task(self, unit: Unit, memory: int) -> list[str]:
        from dj_assets.engine.task import TaskContext

        # After one failure the rest of a partition is skipped, or a mistake in the recipe would fail every file.
        if unit and unit.partition_key in self._failed_partitions:
            return []
        plan = self._plan
        step = self._step
        fingerprint = plan.fingerprint(step, unit)
        with TaskContext(plan.context(step), memory, self._progress.note, fingerprint, self._shared_memory) as task:
            try:
                step.compute_unit(task, unit)
            except ProcessCrash as crash:
                raise UserError(f"{step}: in {unit or 'the dataset'}, {crash} What was finished is kept.") from None
            except UserError as error:
                if unit is None or not step.reads_files:
                    raise
                self.errors[unit] = error
                self._failed_partitions.add(unit.partition_key)
                return []
            result = task.finish()
            if isinstance(step, PublishingStep):
                step.make_current(plan, result)
            for inputs in task.equivalent_inputs:
                plan.store.save(step.kind, plan.fingerprint_for_inputs(step, inputs), result)
            plan.commit(step, unit, result)
        self._progress.advanced()
        return task.warnings


def _release_arrow_memory() -> None:
    """Hand back what Arrow's allocator has kept. The next step may need it for Polars, which has another allocator."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()


def _stale_inputs_message(plan: Plan, step: Step, partitions: Partitions | None) -> str:
    names = []
    for ancestor in step.ancestors:
        stale = _stale_units(plan, ancestor, None if step.depends_on_all_partitions else partitions)
        if not stale:
            continue
        if isinstance(ancestor, DatasetStep):
            names.append(str(ancestor))
            continue
        keys = partitions_of(ancestor, [piece for piece in stale if piece])
        noun = "partitions" if len(keys) > 1 else "partition"
        names.append(f"{ancestor} ({noun} {first_few(keys, PARTITIONS_SHOWN)})")
    return f"{step} has stale inputs: {'; '.join(names)}. Materialize those first, or use `dj-assets run`."
