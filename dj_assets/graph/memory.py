"""What the sensor carries from one tick to the next, as its cursor. Losing it costs one look at the store."""

from collections.abc import Collection, Mapping

from pydantic import BaseModel, ValidationError

from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.recipe.operation import Watch

BACKOFF = 4


class Sighting(BaseModel):
    inputs: str
    """A hash of all that a dataset is made from."""
    since: float


class Failures(BaseModel):
    count: int = 0
    retry_at: float | None = None
    """None once it is given up."""
    error: str = ""
    """What the last try said."""


class Arrivals(BaseModel):
    """Tracks a source that has not come to rest."""

    since: float
    last_listing: ListingSnapshot


class Memory(BaseModel):
    seen: dict[str, Sighting] = {}
    arrivals: dict[str, Arrivals] = {}
    snapshots: dict[str, ListingSnapshot] = {}
    """By dataset, the files that are being worked on. Later ones wait until those are published."""
    launched: list[str] = []
    """The steps of the last wave, until the store has been asked what came of them."""
    wave: str = ""
    failures: dict[str, Failures] = {}
    lost: bool = False
    """Whether the survey's own run has used up its tries."""
    idle: str = ""
    """The last situation in which there was nothing to do."""
    told: list[str] = []
    """The troubles of the last tick, which are in the log."""

    @classmethod
    def of(cls, cursor: str | None) -> "Memory":
        try:
            return cls.model_validate_json(cursor or "{}")
        except ValidationError:  # An earlier release's, or edited in the UI.
            return cls()

    def settled(self, inputs: Mapping[str, str], now: float, watch: Watch) -> list[str]:
        """Notes each dataset's inputs, and gives those that have come to rest. New inputs get new tries."""
        same = {name: seen for name, seen in self.seen.items() if inputs.get(name) == seen.inputs}
        self.seen = {name: same.get(name) or Sighting(inputs=found, since=now) for name, found in inputs.items()}
        self.launched = [step for step in self.launched if step.partition("/")[0] in same]
        self.failures = {step: each for step, each in self.failures.items() if step.partition("/")[0] in same}
        return [name for name, seen in same.items() if now - seen.since >= watch.settle]

    def judge(
        self, ready: Collection[str], canceled: Collection[str], errors: Mapping[str, str], now: float, watch: Watch
    ) -> None:
        """`ready` are the stale steps whose inputs are fresh. One of those that the last wave had has failed."""
        self.failures = {step: each for step, each in self.failures.items() if step in ready}
        for step in (step for step in self.launched if step in ready):
            count = self.failures.get(step, Failures()).count
            goes_on = count < watch.retries and step not in canceled
            retry_at = now + watch.interval * BACKOFF ** min(count, 4) if goes_on else None
            self.failures[step] = Failures(count=count + 1, retry_at=retry_at, error=errors.get(step, ""))
        self.launched = []

    def held(self, now: float) -> list[str]:
        return [step for step, each in self.failures.items() if each.retry_at is None or now < each.retry_at]

    def untold(self, troubles: list[str]) -> list[str]:
        told, self.told = self.told, troubles
        return [trouble for trouble in troubles if trouble not in told]
