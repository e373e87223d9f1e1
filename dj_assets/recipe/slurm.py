"""The recipe's `slurm` section, which says what the tasks of `dj-assets run --slurm` ask Slurm for."""

import re
from typing import Annotated

from pydantic import AfterValidator, ByteSize, Field, PositiveInt

from dj_assets.settings import RecipeError, Settings
from dj_assets.values import StringList, Text
from dj_resources.compute import LIBRARY_BYTES
from dj_resources.storage import is_url

TIME_LIMIT = r"\d+(:\d+){0,2}|\d+-\d+(:\d+){0,2}|(?i:unlimited|infinite)"
RESERVED_OPTIONS = (
    *("--array", "--chdir", "--clusters", "--dependency", "--error", "--export", "--export-file", "--job-name"),
    *("--kill-on-invalid-dep", "--nodes", "--ntasks", "--open-mode", "--output", "--parsable", "--quiet"),
    *("--test-only", "--wait", "--wrap"),
)
"""The options of `sbatch` that dj-assets sets itself, or that would keep it from following its jobs."""
SETTING_BY_OPTION = {
    "--account": "account",
    "--constraint": "constraint",
    "--cpus-per-task": "cpus",
    "--mem": "memory",
    "--partition": "partition",
    "--qos": "qos",
    "--time": "time",
}


def _check_time(limit: str) -> str:
    if not re.fullmatch(TIME_LIMIT, limit):
        raise RecipeError("write a time limit as Slurm does: minutes as 90, hours as 4:00:00, or days as 2-00.")
    return limit


def _check_gpus(gpus: str) -> str:
    if not re.fullmatch(r"([\w.-]+:)?\d+", gpus):
        raise RecipeError("write a number of GPUs, or a type and a number, as in a100:2.")
    return gpus


def _check_memory(memory: ByteSize) -> ByteSize:
    if memory < LIBRARY_BYTES:
        raise RecipeError(f"this is {memory:,d} bytes, too little for Python and its libraries. Write one such as 8GB.")
    return memory


def _check_options(options: tuple[str, ...]) -> tuple[str, ...]:
    for index, option in enumerate(options):
        name = option.partition("=")[0]
        if not re.fullmatch(r"--[a-z][a-z-]+", name):
            raise RecipeError("write each option by itself, in its long form, as in --reservation=night.", index)
        if name in SETTING_BY_OPTION:
            raise RecipeError(f"write this as the setting {SETTING_BY_OPTION[name]}, beside options.", index)
        if name in RESERVED_OPTIONS:
            raise RecipeError(f"{name} would keep dj-assets from running and following its jobs. Remove it.", index)
    return options


def _check_logs(folder: str) -> str:
    if is_url(folder):
        raise RecipeError("Slurm cannot write logs to a URL. Name a folder on a disk that the nodes share.")
    return folder


class SlurmTaskConfig(Settings):
    """What each task of a step asks Slurm for. A setting that is left out is taken from `slurm`."""

    partition: Text | None = None
    """Tasks run in this Slurm partition, or in any of several that commas separate. By default Slurm chooses."""
    account: Text | None = None
    """Tasks are charged to this account."""
    qos: Text | None = None
    """Tasks have this quality of service."""
    constraint: Text | None = None
    """Tasks run on nodes that have these features, written as for `sbatch --constraint`."""
    time: Annotated[Text, AfterValidator(_check_time)] | None = None
    """This is each task's time limit, such as `90` (minutes), `4:00:00` or `2-00` (days). By default Slurm chooses."""
    cpus: PositiveInt | None = None
    """Each task gets this many CPUs, and has a worker for each. The default is `compute.workers`, or else 4."""
    memory: Annotated[ByteSize, AfterValidator(_check_memory)] | None = None
    """Each task gets this much memory. By default it gets what `compute.memory` needs, and 8 GB more if its step runs a
    local model. With `null`, Slurm chooses."""
    gpus: Annotated[Text, AfterValidator(_check_gpus)] | None = None
    """Each task of a step that runs a local model gets this many GPUs, such as `2` or `a100:2`. The default is 1, or 0
    if `compute.device` is `cpu`. Under `steps`, it gives GPUs to any step."""
    max_tasks: PositiveInt | None = None
    """At most this many tasks of one job array run at once."""
    options: Annotated[StringList, AfterValidator(_check_options)] = ()
    """These are more options for `sbatch`, each in its long form, such as `--reservation=night`."""
    setup: StringList = ()
    """Each task first runs these lines in Bash, such as `module load cuda`. If one fails, the task fails."""


class SlurmConfig(SlurmTaskConfig):
    """What the tasks of `dj-assets run --slurm` ask Slurm for. Nothing here makes a result stale."""

    model_steps: SlurmTaskConfig = SlurmTaskConfig()
    """These settings replace those above for the steps that run a local model."""
    steps: dict[Text, SlurmTaskConfig] = Field(default_factory=dict)
    """These settings replace all others for some steps. A key is a step's name, such as `dedup_merge` or `web/qa`, and
    may have a `*`. Where several keys match a step, the later one wins."""
    array_size: PositiveInt | None = None
    """A job array has at most this many tasks, which then take several partitions each. It never has more than the
    cluster allows."""
    logs: Annotated[Text, AfterValidator(_check_logs)] = ".dj-assets/slurm"
    """Each run makes a folder in this one, for its tasks' scripts and logs. The nodes have to see it."""
