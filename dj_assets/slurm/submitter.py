"""Submits the stale steps of a run, waits for them, and submits what could not be known until they had run."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from dj_assets.engine.head_start import FinishedStep
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep, Step
from dj_assets.pipeline import build_pipelines
from dj_assets.slurm import commands
from dj_assets.slurm.commands import SlurmError
from dj_assets.slurm.endings import describe_ending
from dj_assets.slurm.job_arrays import WHOLE_DATASET, JobArray, choose_arrays, stale_partitions
from dj_assets.slurm.jobs import EndedTask, Jobs
from dj_assets.slurm.ledger import Ledger
from dj_assets.slurm.messages import Assignment
from dj_assets.slurm.pinned_inputs import output_hash, save_listings, step_fingerprints
from dj_assets.slurm.run_folder import RunFolder
from dj_assets.slurm.source_hashes import reload_hashes
from dj_assets.slurm.task_settings import require_known_steps, sbatch_options, settings_of
from dj_resources.compute import INTERRUPT_POLL_SECONDS
from dj_resources.errors import UserError

MIN_POLL_SECONDS = 0.5
MAX_POLL_SECONDS = 15.0
POLL_SHARE = 0.03
"""The pause between two calls of `squeue`, as a share of the time since the last submission."""
MAX_FRUITLESS_TASKS = 2
"""How many tasks may run a step in a partition without an error, and leave it stale, before that counts as one."""


class Observer(Protocol):
    def say(self, text: str) -> None: ...

    def show_tasks(self, ended: int, total: int, note: str) -> None: ...

    def step_finished(self, step: Step, work: FinishedStep) -> None: ...


class Submitter:
    def __init__(self, plan: Plan, stale_steps: Sequence[Step], observer: Observer) -> None:
        """Raise `UserError`, before any job is submitted, if Slurm would refuse the job of any step."""
        self._plan = plan
        self._unfinished = list(stale_steps)
        self._observer = observer
        self.ledger = Ledger(plan)
        self._tasks: dict[JobArray, dict[int, list[int]]] = {}
        self._ended_count = 0
        self._tries = Counter[tuple[Step, int]]()
        """How many tasks have gone through each step and partition."""
        self._last_logs: dict[tuple[Step, int], str] = {}
        self._submitted_at = time.monotonic()

        pipelines = build_pipelines(plan.recipe_file).values()
        require_known_steps(plan.recipe_file, [step for pipeline in pipelines for step in pipeline.steps])
        commands.require_programs()
        cluster_limit = commands.max_array_size()
        self._array_size = min(cluster_limit, plan.recipe.slurm.array_size or cluster_limit)
        self._require_acceptable_options()

    def _require_acceptable_options(self) -> None:
        step_by_options = {tuple(sbatch_options(settings_of(step))): step for step in reversed(self._unfinished)}
        for options, step in reversed(step_by_options.items()):
            try:
                commands.try_options(options)
            except SlurmError as error:
                asked = " ".join(option for option in options if option not in settings_of(step).options)
                message = f"Slurm refuses the job for {step}, which asks for {asked}. Nothing was submitted.\n{error}"
                raise self._plan.recipe_file.error(message, "slurm") from None

    def run(self) -> None:
        """Return when every step is fresh, has failed, or waits for one that has. On any exception, cancel the jobs."""
        folder = RunFolder.create(self._plan.recipe_file)
        jobs = Jobs(folder, self._observer.say)
        try:
            with self._plan.writing():  # `gc` has to stay away also while all tasks are waiting.
                save_listings(self._plan, self._unfinished, folder)
                self._observer.say(f"Submitting to Slurm. The logs are in {folder.path}")
                self._submit_ready_steps(jobs)
                while jobs.open_arrays():
                    self._pause()
                    self._follow(jobs)
        finally:
            try:
                jobs.cancel()
            finally:
                folder.remove_state()

    def _pause(self) -> None:
        seconds = (time.monotonic() - self._submitted_at) * POLL_SHARE
        until = time.monotonic() + min(max(seconds, MIN_POLL_SECONDS), MAX_POLL_SECONDS)
        while time.monotonic() < until:
            time.sleep(INTERRUPT_POLL_SECONDS)
            self._plan.resources.compute.stop_if_cancelled()

    def _follow(self, jobs: Jobs) -> None:
        open_arrays = jobs.open_arrays()
        for task in jobs.poll():
            self._ended_count += 1
            if not task.was_skipped:
                self._account_for(task)
        if jobs.open_arrays() != open_arrays:
            self._submit_ready_steps(jobs)
        if jobs.open_arrays():
            total = sum(map(len, self._tasks.values()))
            self._observer.show_tasks(self._ended_count, total, jobs.describe_queue())

    # Submitting.

    def _submit_ready_steps(self, jobs: Jobs) -> None:
        submitted = {step for array in jobs.open_arrays() for step in array.steps}
        stale = self._look_at_store(submitted)
        for array in choose_arrays(self._plan, stale, self.ledger.failed, submitted):
            self._tasks[array] = array.tasks(self._array_size)
            jobs.submit(array, self._assignment(array))
            self._submitted_at = time.monotonic()

    def _look_at_store(self, submitted: set[Step]) -> dict[Step, set[int]]:
        """Report the steps that have become fresh, and return the stale partitions of the rest.

        A step that has tasks in the queue, or waits for one that has, is not looked up, and gets no partitions.
        """
        self._plan.invalidate()
        stale: dict[Step, set[int]] = {}
        for step in self._unfinished:
            if not submitted.isdisjoint((*step.ancestors, step)):
                stale[step] = set()
            elif partitions := stale_partitions(self._plan, step):
                stale[step] = partitions
                self._give_up_if_fruitless(step, partitions)
            else:
                self._observer.step_finished(step, self.ledger.work_of(step))
        self._unfinished = list(stale)
        return stale

    def _give_up_if_fruitless(self, step: Step, partitions: set[int]) -> None:
        for partition in sorted(partitions - self.ledger.failed.get(step, set())):
            if self._tries[step, partition] >= MAX_FRUITLESS_TASKS:
                message = (
                    f"{step} is still stale, although its task has run. A file that it reads keeps changing, or the"
                    " nodes do not share the output with the login node."
                )
                self._fail(step, [partition], message, self._last_logs[step, partition])

    def _assignment(self, array: JobArray) -> Assignment:
        recipe_file = self._plan.recipe_file
        tasks = self._tasks[array]
        return Assignment(
            recipe_label=recipe_file.label,
            recipe_path=str(recipe_file.path),
            trial=recipe_file.trial,
            steps=[str(step) for step in array.steps],
            partitions={0: []} if WHOLE_DATASET in array.partitions else tasks,
            only_preconditions=array.only_preconditions,
            fingerprints=step_fingerprints(self._plan, array.steps),
            output_hash=output_hash(self._plan),
            histories=self._plan.publications.histories_at_start(),
            spent=self.ledger.spent,
        )

    # Tasks that have ended.

    def _account_for(self, task: EndedTask) -> None:
        array = task.array
        report = task.report
        partitions = self._tasks[array][task.index_in_array]
        log = str(task.log) if task.log.exists() else None
        if array.only_preconditions:  # A failure stops the step in every partition.
            partitions = sorted(stale_partitions(self._plan, array.steps[0]))
        else:
            self.ledger.add_report(report)
            self._load_hashes(task, partitions)

        failed_steps = set()
        for step in array.steps:
            step_report = report.steps.get(str(step))
            if step_report and step_report.error:
                self._fail(step, step_report.failed_partitions or partitions, step_report.error, log)
                failed_steps.add(step)
        if not report.is_finished:
            step = next((step for step in array.steps if str(step) == report.current_step), array.steps[0])
            secrets = self._plan.recipe_file.document.environment_values
            cause = describe_ending(task.entry, array.settings, task.log, secrets)
            self._fail(step, partitions, f"{step}: its task {cause}", log)
        elif not failed_steps and not array.only_preconditions:
            for key in ((step, partition) for step in array.steps for partition in partitions):
                self._tries[key] += 1
                self._last_logs[key] = str(task.log)

    def _load_hashes(self, task: EndedTask, partitions: list[int]) -> None:
        """Take over the hashes that a task has stored. Only files that were too new for that are read here."""
        for step in task.array.steps:
            if isinstance(step, PieceStep) and step.reads_files:
                step_report = task.report.steps.get(str(step))
                has_hashed = task.report.is_complete or bool(step_report and step_report.stale)
                try:
                    reload_hashes(self._plan, step.name, self._plan.pieces(step, partitions), read_files=has_hashed)
                except (UserError, OSError) as error:
                    self._fail(step, partitions, str(error), None)

    def _fail(self, step: Step, partitions: Sequence[int], message: str, log: str | None) -> None:
        is_new = self.ledger.add_failure(step, partitions, message, log)
        if is_new:
            self._observer.say(f"  {step}: a task failed" + (f", and its log is {log}" if log else ""))
