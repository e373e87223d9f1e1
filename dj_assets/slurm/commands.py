"""Calls Slurm's commands. It never needs `sacct`, which many clusters lack."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dj_resources.errors import UserError

PROGRAMS = ("sbatch", "squeue", "scancel", "scontrol")
COMMAND_SECONDS = 120
DEFAULT_MAX_ARRAY_SIZE = 1001
CONNECTION_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
"""The only `SLURM_` variables that are passed on. The others describe a job that the submitter itself runs in."""
DROPPED_VARIABLES = (
    *("SLURM_", "SQUEUE_", "SCANCEL_", "SBATCH_WAIT", "SBATCH_CLUSTERS", "SBATCH_ERROR", "CUDA_VISIBLE_DEVICES"),
    *("POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "OMP_NUM_THREADS", "_RJEM_MALLOC_CONF", "MIMALLOC_PURGE_DELAY"),
)
"""How the names start of variables that would change what the commands do, or that suit only this machine."""
ONLY_DELAYED = re.compile(r"down, drained or reserved|nodes are busy|not available now|temporarily", re.IGNORECASE)
"""`sbatch --test-only` fails with these words for a job that `sbatch` would accept, and keep waiting."""


class SlurmError(UserError):
    """One of Slurm's commands failed. The message is the command's own."""


class QueueEntry(NamedTuple):
    state: str
    """Slurm's word for it, such as `PENDING` or `TIMEOUT`."""
    reason: str
    """Why a pending task waits."""


Queue = Mapping[tuple[str, int], QueueEntry]
"""The tasks that Slurm knows of, by the id of their job array and their index. It forgets those that ended long ago."""


def require_programs() -> None:
    for program in PROGRAMS:
        if not shutil.which(program):
            raise UserError(f"{program} is not on the PATH. Start the run on a login node of a Slurm cluster.")


def max_array_size() -> int:
    """Return how many tasks a job array may have, if their indexes start at 0."""
    config = _call(["scontrol", "show", "config"])
    match = re.search(r"^MaxArraySize\s*=\s*(\d+)", config, re.MULTILINE)
    limits = [int(match[1]) if match else DEFAULT_MAX_ARRAY_SIZE]
    limits += map(int, re.findall(r"max_array_tasks=(\d+)", config))
    if min(limits) == 0:
        raise UserError("This cluster has job arrays turned off, with MaxArraySize=0. Ask its administrator for them.")
    return min(limits)


def try_options(options: Sequence[str]) -> None:
    """Raise `SlurmError` if Slurm would refuse a job with these options. Nothing is submitted."""
    try:
        _call(["sbatch", "--test-only", *options, "--wrap=true"])
    except SlurmError as error:
        if not ONLY_DELAYED.search(str(error)):
            raise


def submit(options: Sequence[str], script: Path, variables: Mapping[str, str]) -> str:
    """Submit a script, with these variables added to its environment, and return the job's id."""
    output = _call(["sbatch", "--parsable", *options, str(script)], variables)
    ids: list[str] = re.findall(r"^(\d+)(?:;.*)?$", output, re.MULTILINE)  # A site's wrapper may print more lines.
    if not ids:
        raise SlurmError(f"sbatch printed no job id, but: {output.strip()}")
    return ids[-1]


def read_queue(job_names: Collection[str]) -> Queue:
    selection = ["--all", "--states=all", f"--user={os.getuid()}", f"--name={','.join(job_names)}"]
    queue = {}
    for line in _call(["squeue", "--noheader", "--array", *selection, "--format=%F|%K|%T|%r"]).splitlines():
        if match := re.fullmatch(r"(\d+)\|([\d,:%-]+)\|(\w+)\|(.*)", line.strip()):
            job_id, indexes, state, reason = match.groups()
            for index in _parse_indexes(indexes):
                queue[job_id, index] = QueueEntry(state, reason)
    return queue


def _parse_indexes(text: str) -> list[int]:
    """Read a list such as `0-6:2,9%4`, which `squeue` prints for tasks that were cancelled before any had started."""
    indexes: list[int] = []
    for first, last, stride in re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", text.partition("%")[0]):
        indexes += range(int(first), int(last or first) + 1, int(stride or 1))
    return indexes


def cancel(ids: Collection[str]) -> None:
    """Cancel job arrays such as `12`, or tasks such as `12_3`. Those that have ended are passed over."""
    if ids:
        _call(["scancel", "--quiet", *ids])


def cancel_by_name(job_name: str) -> None:
    _call(["scancel", "--quiet", f"--user={os.getuid()}", f"--name={job_name}"])


def _call(command: Sequence[str], variables: Mapping[str, str] | None = None) -> str:
    """Run a command and return its output.

    Ctrl-C does not reach the command, and takes effect once it has ended. So no job appears after the others were
    cancelled, and a second Ctrl-C does not stop the cancelling.
    """
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        env={**_environment(), **(variables or {})},
        start_new_session=True,
    )
    try:
        try:
            output, errors = process.communicate(timeout=COMMAND_SECONDS)
        except KeyboardInterrupt:
            process.communicate(timeout=COMMAND_SECONDS)
            raise
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        raise SlurmError(f"{command[0]} did not answer in {COMMAND_SECONDS} s.") from None
    if process.returncode != 0:
        raise SlurmError((errors or output).strip() or f"{command[0]} ended with exit code {process.returncode}.")
    return output


def _environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in CONNECTION_VARIABLES or not name.startswith(DROPPED_VARIABLES)
    }
