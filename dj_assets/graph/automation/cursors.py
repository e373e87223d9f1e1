"""What each sensor carries from one tick to the next. Dagster stores it as the sensor's *cursor*, here in JSON.

Losing a cursor costs only one more look at the store, the results that are saved in the output folder. A *survey* is a
run that takes that look when it is too slow for a tick.

A field's alias is its name in the stored JSON. A step is named as `<dataset>/<stage>`, and times are seconds since the
epoch.
"""

from collections.abc import Collection, Mapping
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.recipe.automation import WatchConfig

BACKOFF_FACTOR = 4
"""Each wait before a retry is this many times the one before it."""
MAX_BACKOFF_EXPONENT = 4


class JsonCursor(BaseModel):
    @classmethod
    def parse(cls, text: str | None) -> Self:
        """Read a stored cursor. If it is invalid, as after an edit in the UI or an upgrade, return an empty cursor."""
        try:
            return cls.model_validate_json(text or "{}")
        except ValidationError:
            return cls()

    def serialize(self) -> str:
        return self.model_dump_json(by_alias=True)


class ObserverCursor(JsonCursor):
    """The cursor of the sensor that shows what is stale."""

    inputs_hash: str = Field(default="", alias="inputs")
    """A hash of the sources' listings and the settings, when the sensor last looked."""
    synced_state: str = Field(default="", alias="situation")
    """A hash of the inputs, the published versions and Dagster's events, when the UI last agreed with the store."""
    message: str = Field(default="", alias="said")
    """What the sensor found when it last looked, which each tick repeats."""
    next_look_at: float = Field(default=0, alias="next_look")
    next_recheck_at: float = Field(default=0, alias="next_recheck")
    """When to ask the store even if nothing seems to have changed, in order to notice lost files."""
    last_survey_run_id: str = Field(default="", alias="survey")
    """The id of the last survey run that the sensor has seen end."""


class UnchangedInputs(BaseModel):
    inputs: str
    """A hash of all that a dataset or a blend is made from."""
    since: float
    """When a tick first saw this hash."""


class UnsettledSource(BaseModel):
    """A source whose files have not yet stayed the same for long enough."""

    since: float
    """When the sensor began to wait for the source."""
    last_listing: ListingSnapshot


class StepFailures(BaseModel):
    count: int = 0
    retry_at: float | None = None
    """None once the sensor has given up."""
    error: str = ""
    """The message of the last failure."""


class SensorCursor(JsonCursor):
    """The cursor of the sensor that runs what is stale. A *round* is the set of runs that one tick launches."""

    unchanged_inputs: dict[str, UnchangedInputs] = Field(default={}, alias="seen")
    unsettled_sources: dict[str, UnsettledSource] = Field(default={}, alias="arrivals")
    active_listings: dict[str, ListingSnapshot] = Field(default={}, alias="snapshots")
    """By dataset, the files that are being worked on. Later files wait until those are published."""
    launched_steps: list[str] = Field(default=[], alias="launched")
    """The steps of the last round, until the store has been asked what came of them."""
    round_id: str = Field(default="", alias="wave")
    """The value of the tag that the runs of the last round share."""
    failures: dict[str, StepFailures] = {}
    has_survey_failed: bool = Field(default=False, alias="lost")
    """Whether the survey job has used up its retries."""
    idle_state: str = Field(default="", alias="idle")
    """A hash of the last state in which there was nothing to launch."""
    logged_problems: list[str] = Field(default=[], alias="told")

    def record_inputs(self, hashes: Mapping[str, str], now: float, watch: WatchConfig) -> list[str]:
        """Record the hash of each dataset's and blend's inputs, and return the names whose inputs have settled.

        Inputs have settled once two ticks have seen them unchanged, `watch.settle` seconds apart or more. A change
        makes the sensor forget the failures of that dataset or blend, so that its steps are tried again.
        """
        unchanged = {name: seen for name, seen in self.unchanged_inputs.items() if hashes.get(name) == seen.inputs}
        self.unchanged_inputs = {
            name: unchanged.get(name) or UnchangedInputs(inputs=inputs_hash, since=now)
            for name, inputs_hash in hashes.items()
        }
        self.launched_steps = [step for step in self.launched_steps if _dataset_of(step) in unchanged]
        self.failures = {step: failures for step, failures in self.failures.items() if _dataset_of(step) in unchanged}
        return [name for name, seen in unchanged.items() if now - seen.since >= watch.settle]

    def record_failures(
        self,
        ready: Collection[str],
        canceled: Collection[str],
        errors: Mapping[str, str],
        now: float,
        watch: WatchConfig,
    ) -> None:
        """Count a failure for each step of the last round that is still stale, and set the time of its retry.

        Args:
            ready: The stale steps whose inputs are fresh. Any other stale step only waits for one of these.
            canceled: The steps whose runs a person stopped. They are not retried.
            errors: The error messages of the last round, by step.
        """
        self.failures = {step: failures for step, failures in self.failures.items() if step in ready}
        for step in self.launched_steps:
            if step not in ready:
                continue
            earlier_count = self.failures.get(step, StepFailures()).count
            retry_at = None
            if earlier_count < watch.retries and step not in canceled:
                retry_at = now + watch.interval * BACKOFF_FACTOR ** min(earlier_count, MAX_BACKOFF_EXPONENT)
            self.failures[step] = StepFailures(count=earlier_count + 1, retry_at=retry_at, error=errors.get(step, ""))
        self.launched_steps = []

    def steps_on_hold(self, now: float) -> list[str]:
        """Return the failed steps that may not run now: their retry is not due yet, or they have none left."""
        return [
            step for step, failures in self.failures.items() if failures.retry_at is None or now < failures.retry_at
        ]

    def record_problems(self, problems: list[str]) -> list[str]:
        """Record this tick's problems, and return those that the last tick did not have."""
        new_problems = [problem for problem in problems if problem not in self.logged_problems]
        self.logged_problems = problems
        return new_problems


def _dataset_of(step: str) -> str:
    return step.partition("/")[0]
