"""What the runner reports: to an observer while a step runs, and to its caller afterwards.

A step has one result for each piece (a part of a source), or one for the whole dataset. The `Unit` of a result is that
piece, or None.
"""

from dataclasses import dataclass, field

from dj_assets.engine.pieces import Unit
from dj_assets.engine.replies import Usage
from dj_assets.engine.step import Step
from dj_assets.store.records import Result


@dataclass(frozen=True)
class StepCounts:
    """`computed` and `reused` count results. `rows` and `rejected` count the rows that they kept and set aside."""

    computed: int
    reused: int
    rows: int
    rejected: int


@dataclass(frozen=True)
class StepOutcome:
    """What running a step came to."""

    results: dict[Unit, Result]
    """Every result that is up to date, whether it was computed or reused."""
    computed: set[Unit] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    usage: Usage | None = None
    """The requests and tokens that the step used in this run, or None if it calls no language model."""
    task_warnings: list[str] = field(default_factory=list)
    """Those of `warnings` that came up while computing, and cannot be told from the results."""

    @property
    def dataset_result(self) -> Result:
        """The one result of a step that works on the whole dataset."""
        return self.results[None]

    def counts(self) -> StepCounts:
        return StepCounts(
            computed=len(self.computed),
            reused=len(self.results) - len(self.computed),
            rows=sum(result.rows for result in self.results.values()),
            rejected=sum(result.rejected for result in self.results.values()),
        )


class Progress:
    """An observer of the runner that does nothing. A subclass's methods are called from worker threads."""

    def started(self, step: Step, stale: int) -> None:
        """Called when a step is about to compute this many results."""

    def advanced(self) -> None:
        """Called when one of those results has been stored."""

    def note(self, text: str) -> None:
        """Called with a line about how a slow step is getting on."""

    def finished(self, step: Step, outcome: StepOutcome) -> None:
        """Called when all of a step's results are in the store."""

    def failed(self, step: Step, error: Exception) -> None:
        """Called when a step has stopped with an error. The results that it had stored are kept."""
