"""Groups the stale steps that can be submitted now into job arrays, and says which arrays each has to wait for.

Until a merge has run, every partition of the steps after it looks stale. So those steps are submitted only after it,
when it is known which partitions have really changed.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.recipe.slurm import SlurmTaskConfig
from dj_assets.slurm.task_settings import settings_of

WHOLE_DATASET = -1
"""Stands for the partition of a step that has one result for the whole dataset."""

PartitionsByStep = Mapping[Step, set[int]]
"""Partitions by their numbers. With `partition_by`, each named partition lies within one of the numbered ones."""


@dataclass(eq=False)
class JobArray:
    """Steps that share their tasks. Each task runs them in order, in its own partitions."""

    steps: list[Step]
    settings: SlurmTaskConfig
    partitions: set[int]
    is_spread: bool
    """Whether the partitions are spread over tasks. Otherwise one task has them all."""
    awaited: list["JobArray"] = field(default_factory=list)
    only_preconditions: bool = False
    """Whether it tests the steps' preconditions instead of running the steps."""

    @property
    def title(self) -> str:
        if self.only_preconditions:
            return f"the tests before {self.steps[0]}"
        return ", ".join(map(str, self.steps))

    def tasks(self, array_size: int) -> dict[int, list[int]]:
        """Return the partitions of each task, by its index. A partition has the same index in every spread array."""
        partitions_by_index = defaultdict(list)
        for partition in sorted(self.partitions):
            partitions_by_index[partition % array_size if self.is_spread else 0].append(partition)
        return dict(sorted(partitions_by_index.items()))

    def awaits_same_index(self, earlier: "JobArray") -> bool:
        """Return whether each task needs only the task of an earlier array that has the same index."""
        return self.is_spread and earlier.is_spread


def stale_partitions(plan: Plan, step: Step) -> set[int]:
    return {unit.partition if unit else WHOLE_DATASET for unit, result in plan.results(step).items() if result is None}


def choose_arrays(
    plan: Plan, stale: PartitionsByStep, failed: PartitionsByStep, submitted: Collection[Step]
) -> list[JobArray]:
    """Return the arrays to submit now, each after those that it waits for.

    Args:
        stale: The stale steps, each after those that it depends on.
        failed: What is not to be tried again.
        submitted: The steps that have tasks in the queue. They, and all that depends on them, are left for later.
    """
    arrays: list[JobArray] = []
    chosen: dict[Step, set[int]] = {}
    for step in stale:
        prerequisites = [ancestor for ancestor in step.ancestors if ancestor in stale]
        if any(other in submitted for other in (*prerequisites, step)):
            continue
        if _shares_budget(step, [*submitted, *chosen]):
            continue
        partitions = _ready_partitions(step, prerequisites, stale, chosen) - failed.get(step, set())
        if not partitions:
            continue
        chosen[step] = partitions
        awaited = [array for array in arrays if any(other in prerequisites for other in array.steps)]
        array = JobArray([step], settings_of(step), set(partitions), _is_spread(step), awaited)

        has_all_inputs = all(chosen.get(other) == stale[other] for other in prerequisites)
        if array.is_spread and has_all_inputs and _should_test_first(plan, step):
            tests = JobArray([step], settings_of(step, with_model=False), {WHOLE_DATASET}, False, awaited, True)
            array.awaited = [*awaited, tests]
            arrays += [tests, array]
        elif awaited and _can_share_tasks(awaited[-1], array):
            awaited[-1].steps.append(step)
        else:
            arrays.append(array)
    return arrays


def _ready_partitions(
    step: Step, prerequisites: list[Step], stale: PartitionsByStep, chosen: PartitionsByStep
) -> set[int]:
    """Return the stale partitions of a step whose inputs will be fresh once the chosen work has been done."""
    left_stale = {partition for other in prerequisites for partition in stale[other] - chosen.get(other, set())}
    if isinstance(step, DatasetStep):
        return set() if left_stale else stale[step]
    follows_merge = any(isinstance(other, DatasetStep) for other in prerequisites)
    if follows_merge or (step.gathers_partitions and prerequisites):
        return set()
    return stale[step] - left_stale


def budgeted_models(step: Step) -> set[str]:
    return {name for name in step.models if step.recipe.models[name].budget}


def _shares_budget(step: Step, others: Collection[Step]) -> bool:
    """Steps that share a model's budget take turns, so that each is told what the others have spent."""
    return any(budgeted_models(step) & budgeted_models(other) for other in others)


def _is_spread(step: Step) -> bool:
    """A model's `budget` and a server's `concurrency` are limits for the whole run, which one process has to keep."""
    has_server = any(step.recipe.models[name].url for name in step.models)
    return isinstance(step, PieceStep) and not has_server and not budgeted_models(step)


def _should_test_first(plan: Plan, step: Step) -> bool:
    """Return whether a costly step's preconditions get a task of their own, since no task of it sees all partitions.

    For any other step, they are left to the next step on the whole dataset.
    """
    is_costly = step.runs_torch or bool(step.models)
    return is_costly and any(plan.result(precondition) is None for precondition in step.preconditions)


def _can_share_tasks(earlier: JobArray, later: JobArray) -> bool:
    """Return whether the later array's step can run at the end of the earlier array's tasks."""
    is_same_kind = isinstance(earlier.steps[0], PieceStep) == isinstance(later.steps[0], PieceStep)
    if not is_same_kind or earlier.is_spread != later.is_spread:
        return False
    if earlier.only_preconditions or dict(earlier.settings) != dict(later.settings):
        return False
    # A partition that only the later step needs would have a task try the earlier steps too, which may have failed.
    has_no_other_partitions = later.partitions <= earlier.partitions
    return has_no_other_partitions and all(other is earlier or other in earlier.awaited for other in later.awaited)
