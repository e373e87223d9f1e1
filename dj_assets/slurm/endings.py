"""Tells how a task has ended, from its state in Slurm's queue, its report and its log."""

import re
from collections.abc import Collection
from pathlib import Path

from dj_assets.recipe.slurm import SlurmTaskConfig
from dj_assets.slurm.commands import QueueEntry
from dj_assets.slurm.messages import TaskReport

EVICTED_STATES = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
ENDED_STATES = (*EVICTED_STATES, "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "OUT_OF_MEMORY", "TIMEOUT")
HOPELESS_REASON = re.compile(
    r"BadConstraints|DependencyNeverSatisfied|Invalid(Account|QOS)|Partition(Config|NodeLimit|TimeLimit)"
    r"|(Account|QOS)NotAllowed|(Assoc|QOS)Max\w+PerJob\w*|QOSMin\w+|JobHoldMaxRequeue|launch.failed.requeued.held"
)
"""A pending task with such a reason starts only if a person steps in."""
OUT_OF_MEMORY_IN_LOG = re.compile(
    r"oom[-_]kill|exceeded (job )?memory limit|^MemoryError", re.IGNORECASE | re.MULTILINE
)
LOG_TAIL_BYTES = 4096


def has_ended(entry: QueueEntry | None) -> bool:
    """`entry` is None for a task that Slurm has forgotten, which it does some minutes after the task's end."""
    return entry is None or entry.state in ENDED_STATES


def can_never_start(entry: QueueEntry | None) -> bool:
    return entry is not None and entry.state == "PENDING" and bool(HOPELESS_REASON.fullmatch(entry.reason))


def was_evicted(entry: QueueEntry | None, report: TaskReport, log: Path) -> bool:
    """Return whether a task lost its node for no fault of its own, and was not requeued."""
    if entry and entry.state in EVICTED_STATES:
        return True
    if entry and entry.state != "FAILED":
        return False
    tail = _read_tail(log) or ""
    if entry is None:
        return bool(re.search(r"DUE TO (PREEMPTION|NODE FAILURE)", _last_attempt(tail, report)))
    # With a grace time, Slurm warns a task before it preempts it. The task then stops by itself, and counts as failed.
    return report.was_interrupted and not OUT_OF_MEMORY_IN_LOG.search(tail)


def _last_attempt(log_text: str, report: TaskReport) -> str:
    return log_text.rpartition(f"Task {report.job_id}_")[2]


def describe_ending(entry: QueueEntry | None, settings: SlurmTaskConfig, log: Path, secrets: Collection[str]) -> str:
    """Return why a task did not get to the end of its steps, as words that follow "its task"."""
    state = entry.state if entry else ""
    if entry and can_never_start(entry):
        return f"can never start, for the reason {entry.reason}. Change what it asks for under slurm in the recipe."
    tail = _read_tail(log)
    if state in ("TIMEOUT", "DEADLINE") or "DUE TO TIME LIMIT" in (tail or ""):
        limit = f" of {settings.time}" if settings.time else ""
        return f"reached its time limit{limit}. Finished pieces are kept. Run again, or raise slurm.time."
    if state == "OUT_OF_MEMORY" or OUT_OF_MEMORY_IN_LOG.search(tail or ""):
        amount = f", with {settings.memory / 1e6:,.0f} MB" if settings.memory else ""
        return f"ran out of memory{amount}. Raise slurm.memory, or lower compute.memory."
    if state in EVICTED_STATES:
        return "lost its node too many times. Finished pieces are kept. Run again, or choose another slurm.partition."
    if state == "CANCELLED" or (entry is None and tail is None):
        return "was cancelled."
    if tail is None:
        return f"wrote no log. The node may not see {log.parent}, which has to be on a shared disk: see slurm.logs."
    last_line = tail.strip().rpartition("\n")[2]
    if not last_line or any(secret in last_line for secret in secrets):
        return "ended early."
    return f"ended early. The last line of its log is: {last_line}"


def _read_tail(log: Path) -> str | None:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return None
