"""What the runner tells whoever is watching."""

from dataclasses import dataclass, field

from dj_assets.engine.plan import Unit
from dj_assets.engine.replies import Usage
from dj_assets.engine.step import Step
from dj_assets.store.records import Result


@dataclass(frozen=True)
class StepCounts:
    """`computed` and `reused` count results; `rows` and `rejected` count what is in all of them."""

    computed: int
    reused: int
    rows: int
    rejected: int


@dataclass(frozen=True)
class StepOutcome:
    results: dict[Unit, Result]
    computed: set[Unit] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    usage: Usage | None = None
    """What it spent in this run, if it calls a language model."""

    def counts(self) -> StepCounts:
        found, computed = self.results.values(), len(self.computed)
        return StepCounts(computed, len(found) - computed, sum(r.rows for r in found), sum(r.rejected for r in found))


class Progress:
    """Hears nothing. Subclasses are called from worker threads."""

    def started(self, step: Step, stale: int) -> None:
        """A step is about to compute this many results."""

    def advanced(self) -> None:
        """One of them is committed."""

    def note(self, text: str) -> None:
        """How a slow step is getting on."""

    def finished(self, step: Step, outcome: StepOutcome) -> None:
        """All of a step's results are in the store."""

    def failed(self, step: Step, error: Exception) -> None:
        """A step has stopped. What it had committed is kept."""
