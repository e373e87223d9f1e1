"""What the submitter and a task tell each other, through JSON files in the run folder. Steps go by their names."""

import json
from typing import Self

from pydantic import BaseModel

from dj_assets.engine.pieces import Unit
from dj_assets.engine.replies import Usage
from dj_assets.store.history import History


class Message(BaseModel):
    """It goes through `json`, because Pydantic's own JSON refuses a file name that is not UTF-8."""

    def to_text(self) -> str:
        return json.dumps(self.model_dump())

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls.model_validate(json.loads(text))


class Assignment(Message):
    """The work of one job array."""

    recipe_label: str
    recipe_path: str
    trial: int | None
    steps: list[str]
    partitions: dict[int, list[int]]
    """The partitions of each task, by its index. The list is empty for steps on the whole dataset."""
    only_preconditions: bool
    """Whether to test the steps' preconditions instead of running the steps."""
    fingerprints: dict[str, str]
    """The fingerprint of each of the steps and of their ancestors, as the submitter found it when the run began."""
    output_hash: str
    histories: dict[str, History]
    """What had been published when the run began, so that a task does not undo what another run has published since."""
    spent: dict[str, Usage]
    """What the run's earlier tasks have spent on each model that has a budget."""


class StepReport(BaseModel):
    """What one task has done in one step, in all its attempts."""

    stale: list[str] = []
    """The `unit_name` of each result that was stale when the task came to the step."""
    started_at: float
    ended_at: float
    usage: Usage = Usage()
    warnings: list[str] = []
    error: str | None = None
    failed_partitions: list[int] = []
    """The partitions that `error` concerns."""


class TaskReport(Message):
    """How far a task has come. It outlives Slurm's memory of the task, and a later attempt goes on from it."""

    job_id: str = ""
    """The job array of the latest attempt."""
    steps: dict[str, StepReport] = {}
    current_step: str | None = None
    note: str = ""
    spent: dict[str, Usage] = {}
    """What the run has spent on each model that has a budget, with this task."""
    is_finished: bool = False
    """Whether it has tried all its steps, even if some failed."""
    is_complete: bool = False
    """Whether all its results are stored."""
    was_interrupted: bool = False


def unit_name(unit: Unit) -> str:
    return unit.name if unit else ""
