"""The settings for running unattended: `watch`, `schedule` and a dataset's `checks`. None makes a result stale."""

from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, NonNegativeInt, PositiveInt

from dj_assets.recipe.cron import validate_cron
from dj_assets.settings import RecipeError, Settings
from dj_assets.values import Share, Text, as_list

CheckName = Literal["rejected_share", "qa_yield", "unknown_rate", "empty_splits", "shrink"]


class WatchConfig(Settings):
    """How the sensors watch the sources. Times are in seconds."""

    interval: PositiveInt = 15
    """The time from one tick of the sensor to the next."""
    settle: NonNegativeInt = 0
    """How long the files have to stay unchanged before a run starts. That is always at least one tick."""
    max_wait: NonNegativeInt = 60
    """How much longer to wait for a source that keeps getting new files. A run then takes the files that it has."""
    retries: NonNegativeInt = 3
    """How many more times a step that fails is tried, each after four times the wait before."""
    observe_interval: PositiveInt = 20
    """The time between two searches for stale work to show in the UI. Each of them lists the sources."""


def _check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise RecipeError(f'no time zone is called "{name}". Write a name such as Europe/Paris.') from None
    return name


class ScheduleConfig(Settings):
    """When the graph runs by the clock.

    A cron expression by itself stands for `{cron: ...}`.
    """

    short_form = Text

    cron: Annotated[Text, AfterValidator(validate_cron)]
    """Five fields, or `@hourly`, `@daily`, `@weekly` or `@monthly`."""
    timezone: Annotated[Text, AfterValidator(_check_timezone)] = "UTC"
    """A name such as `Europe/Paris`."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        return {"cron": data} if isinstance(data, str) else data


class ChecksConfig(Settings):
    """The bounds of a dataset's asset checks, and which of them stop publication. `shrink` always does."""

    max_rejected_share: Share = 0.9
    """For `rejected_share`: the largest share of rows that ingest, filters and dedup set aside between them."""
    min_qa_yield: Share = 0.5
    """For `qa_yield`: the smallest share of usable pairs, out of those and the replies and pairs set aside."""
    max_unknown_rate: Share = 0.25
    """For `unknown_rate`: the largest share of categorical values, missing ones aside, that are not in the
    vocabulary."""
    max_shrink: Share = 0.5
    """For `shrink`: the largest share of the published rows that the new version may lose. 1 turns it off."""
    blocking: Annotated[tuple[CheckName, ...], BeforeValidator(as_list)] = ()
    """The checks that fail the run. `empty_splits` asks that every split has rows."""
