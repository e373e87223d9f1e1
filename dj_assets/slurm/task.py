"""One task of a job array, on its node. It runs the steps of its assignment, and keeps its report up to date."""

import os
import socket
import sys
import threading
import time
from contextlib import closing

from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress, StepOutcome
from dj_assets.engine.replies import Usage
from dj_assets.engine.runner import IncompleteStep, find_stale_units, run_preconditions, run_step
from dj_assets.engine.step import PieceStep, Step
from dj_assets.pipeline import build_pipelines
from dj_assets.publish.checks import require_blocking_checks
from dj_assets.publish.step import FinalStep
from dj_assets.recipe import RecipeFile
from dj_assets.resources import plan_without_dagster
from dj_assets.slurm.messages import Assignment, StepReport, TaskReport, unit_name
from dj_assets.slurm.pinned_inputs import require_same_inputs, restore_listings
from dj_assets.slurm.run_folder import RunFolder
from dj_assets.slurm.task_settings import allocated_compute
from dj_resources.control_codes import printable_lines
from dj_resources.errors import UserError

REPORT_INTERVAL_SECONDS = 2.0
EARLIER_SPENDING = "(earlier tasks)"
"""The name under which a model's budget counts what was spent before this process began. No step has it."""


def _log(text: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {printable_lines(text)}", file=sys.stderr, flush=True)


class Task(Progress):
    """The task that this process is, as Slurm's variables say."""

    def __init__(self, folder: RunFolder, array_name: str) -> None:
        self.assignment: Assignment = folder.read_assignment(array_name)
        self._folder = folder
        self._array_name = array_name
        self._index = int(os.environ["SLURM_ARRAY_TASK_ID"])
        self._partitions = self.assignment.partitions[self._index]
        self._lock = threading.Lock()
        self._saved_at = 0.0

        earlier = folder.read_report(array_name, self._index)
        self._earlier_usage = {name: step.usage for name, step in earlier.steps.items()}
        self._report = TaskReport(
            job_id=os.environ["SLURM_ARRAY_JOB_ID"],
            steps={name: step.model_copy(update={"error": None}) for name, step in earlier.steps.items()},
            spent=earlier.spent or self.assignment.spent,
        )
        self._plan: Plan | None = None
        self._budget_spending: dict[str, dict[str, Usage]] = {}
        """For each model with a budget, the account that its reply cache keeps."""
        self._stale_count = 0
        self._computed_count = 0
        self._enter_step(self.assignment.steps[0])

    def run(self, recipe_file: RecipeFile) -> bool:
        """Run the steps, and return whether all their results are stored. One that fails stops those that need it."""
        by_name = {str(step): step for pipeline in build_pipelines(recipe_file).values() for step in pipeline.steps}
        steps = [by_name[name] for name in self.assignment.steps]
        compute = allocated_compute(recipe_file.recipe.compute, any(step.runs_torch for step in steps))
        partitions = ", ".join(map(str, self._partitions)) or "all"
        _log(
            f"Task {self._report.job_id}_{self._index} on {socket.gethostname()}. Partitions: {partitions}."
            f" Workers: {compute.workers}. Memory for batches: {compute.memory / 1e6:,.0f} MB."
        )
        plan = plan_without_dagster(recipe_file, read_only=False, compute=compute)
        self._plan = plan
        plan.publications.assume_histories(self.assignment.histories)
        restore_listings(plan, steps, self._folder)
        require_same_inputs(plan, steps, self.assignment)
        self._carry_over_spending(plan, steps)

        is_complete = True
        failed_steps: set[Step] = set()
        with closing(compute.processes):
            for step in steps:
                if not failed_steps.isdisjoint(step.ancestors):
                    continue
                try:
                    self._run_step(plan, step)
                except IncompleteStep as error:
                    is_complete = False
                    if error.broken:
                        self.record_error(str(error), sorted({piece.partition for piece in error.broken}))
                    else:
                        _log(str(error))
                except (UserError, OSError) as error:
                    is_complete = False
                    failed_steps.add(step)
                    self.record_error(str(error))
        return is_complete

    def _carry_over_spending(self, plan: Plan, steps: list[Step]) -> None:
        for name in {name for step in steps for name in step.models if plan.recipe.models[name].budget}:
            spending = plan.replies.cache_for(name, plan.resources.models[name]).spent
            spending[EARLIER_SPENDING] = self._report.spent.get(name, Usage())
            self._budget_spending[name] = spending

    def _enter_step(self, name: str) -> StepReport:
        now = time.time()
        self._report.current_step = name
        self._report.steps.setdefault(name, StepReport(started_at=now, ended_at=now))
        self._save()
        return self._report.steps[name]

    def _run_step(self, plan: Plan, step: Step) -> None:
        step_report = self._enter_step(str(step))
        if self.assignment.only_preconditions:
            with plan.writing():
                run_preconditions(plan, step)
            return
        partitions = self._partitions if isinstance(step, PieceStep) else None
        stale = map(unit_name, find_stale_units(plan, step, partitions))
        step_report.stale = list(dict.fromkeys([*step_report.stale, *stale]))
        self._save()
        if isinstance(step, FinalStep) and not plan.recipe_file.trial:
            require_blocking_checks(plan, step)
        run_step(plan, step, partitions, self)

    def record_error(self, message: str, partitions: list[int] | None = None) -> None:
        """Put an error down to the current step, in these partitions or in all of the task's."""
        _log(message)
        step_report = self._current_report()
        step_report.error = message
        step_report.failed_partitions = partitions or self._partitions
        self._save()

    def end(self, is_complete: bool) -> None:
        self._report.is_finished = True
        self._report.is_complete = is_complete
        self._save()

    def end_by_signal(self) -> None:
        _log("Stopped by a signal. What was finished is kept.")
        self._report.was_interrupted = True
        self._save()

    # The runner calls these.

    def started(self, step: Step, stale: int) -> None:
        self._stale_count = stale
        self._computed_count = 0
        self.note("")

    def advanced(self) -> None:
        with self._lock:
            self._computed_count += 1
        self.note("")

    def note(self, text: str) -> None:
        count = f"{self._computed_count:,} of {self._stale_count:,} computed"
        self._report.note = f"{self._report.current_step}: {text or count}"
        if time.monotonic() - self._saved_at > REPORT_INTERVAL_SECONDS:
            self._save()

    def finished(self, step: Step, outcome: StepOutcome) -> None:
        # A step's own warnings are about all its results together, so the submitter finds those.
        self._current_report().warnings += outcome.task_warnings
        self._save()
        counts = outcome.counts()
        _log(f"{step}: {counts.computed:,} computed, {counts.reused:,} reused")

    def _current_report(self) -> StepReport:
        assert self._report.current_step is not None
        return self._report.steps[self._report.current_step]

    def _save(self) -> None:
        with self._lock:
            step_report = self._current_report()
            step_report.ended_at = time.time()
            if self._plan:
                name = str(self._report.current_step)
                usages = [self._earlier_usage.get(name, Usage()), self._plan.replies.spent_by(name)]
                step_report.usage = Usage.total(usages)
            for model, spending in self._budget_spending.items():
                self._report.spent[model] = Usage.total(list(spending.values()))
            self._folder.write_report(self._array_name, self._index, self._report)
            self._saved_at = time.monotonic()
