"""Works out what each step's tasks ask Slurm for, and what a task may use of what it was given."""

import math
import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from pydantic import ByteSize

from dj_assets.engine.step import Step
from dj_assets.recipe import RecipeFile
from dj_assets.recipe.resource_settings import ComputeConfig
from dj_assets.recipe.slurm import SlurmTaskConfig
from dj_assets.settings import unknown_name_message
from dj_resources.compute import LIBRARY_BYTES, MB, PEAK_PER_MEMORY, Compute, memory_that_fits

DEFAULT_CPUS = 4
MODEL_BYTES = 8_000_000_000
"""The memory that a step with a local model gets by default, besides what `compute.memory` needs."""


def require_known_steps(recipe_file: RecipeFile, steps: Sequence[Step]) -> None:
    """Raise `UserError` if a key under `slurm.steps` matches none of the recipe's steps."""
    for pattern in recipe_file.recipe.slurm.steps:
        if not any(_matches(pattern, step) for step in steps):
            names = dict.fromkeys(str(step) if "/" in pattern else step.stage for step in steps)
            raise recipe_file.error(unknown_name_message("step", pattern, names), "slurm", "steps", pattern)


def _matches(pattern: str, step: Step) -> bool:
    return fnmatchcase(str(step) if "/" in pattern else step.stage, pattern)


def settings_of(step: Step, with_model: bool = True) -> SlurmTaskConfig:
    """Return the settings of a step's tasks, with the defaults filled in.

    Without `with_model`, return the general ones, for a task that only tests the step's preconditions.
    """
    slurm = step.recipe.slurm
    compute = step.recipe.compute
    memory = int(compute.memory * PEAK_PER_MEMORY) + LIBRARY_BYTES
    settings: dict[str, Any] = {"cpus": compute.workers or DEFAULT_CPUS, "memory": ByteSize(memory)}
    if step.runs_torch and with_model:
        settings |= {"memory": ByteSize(memory + MODEL_BYTES), "gpus": None if compute.device == "cpu" else "1"}
        settings |= _written(slurm) | _written(slurm.model_steps)
    else:
        settings |= _written(slurm) | {"gpus": None}
    for pattern, overrides in slurm.steps.items():
        if with_model and _matches(pattern, step):
            settings |= _written(overrides)
    return SlurmTaskConfig().model_copy(update=settings)


def _written(config: SlurmTaskConfig) -> dict[str, Any]:
    return {key: getattr(config, key) for key in SlurmTaskConfig.model_fields if key in config.model_fields_set}


def sbatch_options(settings: SlurmTaskConfig) -> list[str]:
    """Return the options of `sbatch` that ask for one task's allocation."""
    values = {
        "partition": settings.partition,
        "account": settings.account,
        "qos": settings.qos,
        "constraint": settings.constraint,
        "time": settings.time,
        "cpus-per-task": settings.cpus,
    }
    # Slurm refuses a job that asks for memory or GPUs in two ways.
    if settings.memory and not _has_option(settings.options, "--mem-per-"):
        values["mem"] = f"{math.ceil(settings.memory / MB)}M"
    gpu_count = int(settings.gpus.rpartition(":")[2]) if settings.gpus else 0
    # A second --gres would replace the first, so the user's generic resources share one option with the GPUs.
    resources = [option.removeprefix("--gres=") for option in settings.options if option.startswith("--gres=")]
    if gpu_count and not _has_option(settings.options, "--gpus", "--gres=gpu"):
        resources.append(f"gpu:{settings.gpus}")
    values["gres"] = ",".join(resources)
    chosen = [f"--{name}={value}" for name, value in values.items() if value]
    others = [option for option in settings.options if not option.startswith("--gres=")]
    return ["--nodes=1", "--ntasks=1", *chosen, *others]


def _has_option(options: Iterable[str], *starts: str) -> bool:
    return any(option.startswith(starts) for option in options)


def allocated_compute(config: ComputeConfig, runs_torch: bool) -> Compute:
    """Return the workers and memory of the task that this process is.

    They follow its allocation, whether or not the cluster enforces that with control groups. `compute.memory` is an
    upper bound if the recipe sets it, or if a model needs the rest.
    """
    cpus = int(os.environ.get("SLURM_CPUS_ON_NODE") or 1)
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE") or 0) or int(os.environ.get("SLURM_MEM_PER_CPU") or 0) * cpus
    memory = memory_that_fits(megabytes * MB) if megabytes else int(config.memory)
    if runs_torch or "memory" in config.model_fields_set:
        memory = min(memory, config.memory)
    return Compute(cpus, memory, config.device, config.dtype)
