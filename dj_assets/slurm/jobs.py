"""The jobs of one run in Slurm's queue: submits them, follows their tasks to the end, and cancels them."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dj_assets.slurm import commands
from dj_assets.slurm.commands import Queue, QueueEntry, SlurmError
from dj_assets.slurm.endings import can_never_start, has_ended, was_evicted
from dj_assets.slurm.job_arrays import JobArray
from dj_assets.slurm.messages import Assignment, TaskReport
from dj_assets.slurm.run_folder import SETUP_VARIABLE, RunFolder
from dj_assets.slurm.task_settings import sbatch_options
from dj_resources.errors import UserError

MAX_RESUBMISSIONS = 20
"""How often a task is submitted again after it has lost its node. Slurm's own requeues do not count."""
QUEUE_OUTAGE_SECONDS = 1800
"""How long `squeue` may keep failing, as it does while the controller restarts, before the run gives up."""
SHARED_DISK_SECONDS = 70
"""How long a task's last report may take to show on this machine. NFS keeps what it knows of a folder for 60 s."""


@dataclass(eq=False)
class _Job:
    """One submission of a job array, or of some of its tasks again."""

    array: JobArray
    array_name: str
    id: str
    open_indexes: set[int]
    resubmissions: int
    completed_at: dict[int, float] = field(default_factory=dict)
    """When each task was first seen to have succeeded without its report saying so."""


class EndedTask(NamedTuple):
    """A task that will not run again."""

    array: JobArray
    index_in_array: int
    entry: QueueEntry | None
    report: TaskReport
    log: Path
    was_skipped: bool
    """Whether it never started, because a task that it waited for did not succeed."""


class Jobs:
    def __init__(self, folder: RunFolder, say: Callable[[str], None]) -> None:
        self._folder = folder
        self._say = say
        self._jobs: list[_Job] = []
        self._arrays_with_setback: set[JobArray] = set()
        """Those with a task that did not succeed in the job that later arrays wait for."""
        self._unconfirmed_name: str | None = None
        """The name of a job that `sbatch` may have made without saying so, as when its answer was lost."""
        self._queue: Queue = {}
        self._outage_began: float | None = None

    def open_arrays(self) -> set[JobArray]:
        return {job.array for job in self._open_jobs()}

    def _open_jobs(self) -> list[_Job]:
        return [job for job in self._jobs if job.open_indexes]

    def _job_name(self, array_name: str) -> str:
        return f"{array_name.partition('-')[2]}-{self._folder.run_id}"

    # Submitting.

    def submit(self, array: JobArray, assignment: Assignment) -> None:
        """Submit an array, after those that it waits for."""
        step = array.steps[0]
        array_name = f"{len(self._jobs) + 1:02}-{step.name}.{step.stage}"
        self._folder.write_assignment(array_name, assignment)
        ids = {job.array: job.id for job in self._jobs}
        dependencies = [
            f"{'aftercorr' if array.awaits_same_index(earlier) else 'afterok'}:{ids[earlier]}"
            for earlier in array.awaited
        ]
        job = self._submit(array, array_name, list(assignment.partitions), dependencies, resubmissions=0)
        noun = "task" if len(job.open_indexes) == 1 else "tasks"
        self._say(f"  {array.title}: job {job.id}, with {len(job.open_indexes):,} {noun}")

    def _submit(
        self, array: JobArray, array_name: str, indexes: Sequence[int], dependencies: Sequence[str], resubmissions: int
    ) -> _Job:
        limit = f"%{array.settings.max_tasks}" if array.settings.max_tasks else ""
        options = [
            f"--job-name={self._job_name(array_name)}",
            f"--array={_as_ranges(indexes)}{limit}",
            f"--output={self._folder.log_pattern(array_name)}",
            *("--open-mode=append", "--export=ALL", "--requeue", "--kill-on-invalid-dep=yes"),
            *sbatch_options(array.settings),
        ]
        if dependencies:
            options.append(f"--dependency={','.join(dependencies)}")
        variables = {SETUP_VARIABLE: "\n".join(array.settings.setup)}
        self._unconfirmed_name = self._job_name(array_name)
        try:
            job_id = commands.submit(options, self._folder.script(array_name), variables)
        except SlurmError as error:
            raise UserError(f"Slurm did not take the job for {array.title}.\n{error}") from None
        job = _Job(array, array_name, job_id, set(indexes), resubmissions)
        self._jobs.append(job)
        self._unconfirmed_name = None
        return job

    # Following.

    def poll(self) -> Iterator[EndedTask]:
        """Look at the queue, and yield the tasks that have ended since. Those that lost their node are resubmitted."""
        if not self._refresh_queue():
            return
        for job in self._open_jobs():  # Each comes after those that it waits for.
            hopeless = [index for index in job.open_indexes if can_never_start(self._queue.get((job.id, index)))]
            commands.cancel([f"{job.id}_{index}" for index in hopeless])
            evicted = []
            for index in sorted(job.open_indexes):
                entry = self._queue.get((job.id, index))
                task = self._ended_task(job, index, entry) if has_ended(entry) or index in hopeless else None
                if task is None:
                    continue
                job.open_indexes.remove(index)
                if not task.report.is_complete or (entry and entry.state != "COMPLETED"):
                    self._arrays_with_setback.add(job.array)
                may_go_on = not task.report.is_finished and job.resubmissions < MAX_RESUBMISSIONS
                if may_go_on and was_evicted(entry, task.report, task.log):
                    evicted.append(index)
                else:
                    yield task
            if evicted:
                again = self._submit(job.array, job.array_name, evicted, [], job.resubmissions + 1)
                tasks = f"{job.id}_[{_as_ranges(evicted)}]"
                self._say(f"  {job.array.title}: {tasks} was preempted or lost its node, and is now job {again.id}")

    def _refresh_queue(self) -> bool:
        """Return whether `squeue` has answered."""
        try:
            self._queue = commands.read_queue({self._job_name(job.array_name) for job in self._open_jobs()})
        except SlurmError as error:
            if self._outage_began is None:
                self._outage_began = time.monotonic()
                self._say(f"  squeue failed, and will be asked again: {error}")
            if time.monotonic() - self._outage_began > QUEUE_OUTAGE_SECONDS:
                raise UserError(f"squeue has failed for {QUEUE_OUTAGE_SECONDS // 60} minutes.\n{error}") from None
            return False
        self._outage_began = None
        return True

    def _ended_task(self, job: _Job, index: int, entry: QueueEntry | None) -> EndedTask | None:
        """Return None if the task's last report has yet to arrive."""
        report = self._folder.read_report(job.array_name, index)
        has_started = report.job_id == job.id
        if not has_started:  # The report is empty, or is that of an earlier job.
            report.was_interrupted = False
        if entry and entry.state == "COMPLETED" and not report.is_finished:
            completed_at = job.completed_at.setdefault(index, time.monotonic())
            if time.monotonic() - completed_at < SHARED_DISK_SECONDS:
                return None
        was_dropped = entry is None or entry.state == "CANCELLED" or entry.reason == "DependencyNeverSatisfied"
        lacks_inputs = job.resubmissions == 0 and not self._arrays_with_setback.isdisjoint(job.array.awaited)
        was_skipped = was_dropped and lacks_inputs and not has_started
        return EndedTask(job.array, index, entry, report, self._folder.log(job.array_name, index), was_skipped)

    def describe_queue(self) -> str:
        """Return how many tasks run and wait, and how the first that runs is getting on."""
        running = []
        reasons = Counter[str]()
        for job in self._open_jobs():
            for index in sorted(job.open_indexes):
                entry = self._queue.get((job.id, index))
                if entry and entry.state == "PENDING":
                    reasons[entry.reason] += 1
                elif entry:
                    running.append((job.array_name, index))
        text = f"{len(running):,} running, {reasons.total():,} pending"
        if named_reasons := [reason for reason, _ in reasons.most_common() if reason not in ("None", "Dependency")]:
            text += f" ({named_reasons[0]})"
        note = self._folder.read_report(*running[0]).note if running else ""
        return f"{text}; {note}" if note else text

    # Cancelling.

    def cancel(self) -> None:
        """Cancel every job that has not ended. If that fails, say how to do it."""
        ids = [job.id for job in self._open_jobs()]
        try:
            commands.cancel(ids)
            if self._unconfirmed_name:
                commands.cancel_by_name(self._unconfirmed_name)
        except SlurmError as error:
            command = " ".join(["scancel", *(ids or [f"--name={self._unconfirmed_name}"])])
            self._say(f"The jobs could not be cancelled: {error}\nWhen Slurm answers again, run: {command}")
            return
        if ids:
            self._say(f"Cancelled in Slurm: {', '.join(ids)}.")


def _as_ranges(indexes: Sequence[int]) -> str:
    """Return sorted numbers as Slurm writes them, such as `0-3,7`."""
    ranges: list[list[int]] = []
    for index in indexes:
        if ranges and ranges[-1][1] == index - 1:
            ranges[-1][1] = index
        else:
            ranges.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)
