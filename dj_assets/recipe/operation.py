"""Settings for running unattended. None of them makes a result stale."""

import re
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, NonNegativeInt, PositiveInt

from dj_assets.settings import Mistake, Settings
from dj_assets.values import Share, Text, listed

CheckName = Literal["rejected_share", "qa_yield", "unknown_rate", "empty_splits", "shrink"]

NICKNAMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
SHORT_MONTHS = {"2": 29, "feb": 29} | dict.fromkeys(("4", "6", "9", "11", "apr", "jun", "sep", "nov"), 30)
CRON_FIELDS = (
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day", 1, 31, ""),
    ("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    ("weekday", 0, 7, "sun mon tue wed thu fri sat"),
)


class Watch(Settings):
    """How the sensors watch the sources. Times are in seconds."""

    interval: PositiveInt = 15
    """From one tick to the next."""
    settle: NonNegativeInt = 0
    """How long the files have to stay as they are. They always have to for one tick."""
    max_wait: NonNegativeInt = 60
    """How much longer a source that keeps getting new files is waited for. The files that it has by then go ahead."""
    retries: NonNegativeInt = 3
    """How many more times a step that fails is tried, each after four times the wait before."""
    observe_interval: PositiveInt = 20
    """From one look for what is stale to the next, for the UI. Each lists the sources."""


def _cron(cron: str) -> str:
    fields = NICKNAMES.get(cron, cron).lower().split()
    if len(fields) != len(CRON_FIELDS):
        raise Mistake('write five fields: minute, hour, day, month and weekday. "0 3 * * *" is every day at 03:00.')
    for field, (what, low, high, words) in zip(fields, CRON_FIELDS, strict=True):
        known = {*words.split(), *(f"{number:0{width}}" for number in range(low, high + 1) for width in (1, 2))}
        for part in field.split(","):
            found = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([1-9][0-9]*))?", part)
            if not found or not known.issuperset(filter(None, found.groups()[:2])):
                raise Mistake(f'"{part}" is no {what}. Write *, or {low} to {high}, with any of , - and /.')
            if int(found[3] or 1) > high + 1:  # Dagster would run it more often than it says.
                raise Mistake(f'"{part}" steps past the last {what}. Write a step of at most {high + 1}.')
    days, months = (field.split(",") for field in fields[2:4])
    longest = max(SHORT_MONTHS.get(month.lstrip("0"), 31) for month in months)
    if all(day.isdecimal() and int(day) > longest for day in days):
        raise Mistake("this day never comes. Choose another.")
    return " ".join(fields)


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Mistake(f'no time zone is called "{name}". Write a name such as Europe/Paris.') from None
    return name


class Schedule(Settings):
    """When the graph runs by the clock.

    The cron may be written by itself.
    """

    short_form = Text

    cron: Annotated[Text, AfterValidator(_cron)]
    """Five fields, or `@hourly`, `@daily`, `@weekly` or `@monthly`."""
    timezone: Annotated[Text, AfterValidator(_timezone)] = "UTC"
    """A name such as `Europe/Paris`."""

    @classmethod
    def longhand(cls, data: Any) -> Any:
        return {"cron": data} if isinstance(data, str) else data


class Checks(Settings):
    """The bounds of a dataset's asset checks, and which of them stop publication. `shrink` always does."""

    max_rejected_share: Share = 0.9
    """`rejected_share`: the share of rows that ingest, filters and dedup set aside between them."""
    min_qa_yield: Share = 0.5
    """`qa_yield`: usable pairs, as a share of those and the replies and pairs set aside."""
    max_unknown_rate: Share = 0.25
    """`unknown_rate`: the share of categorical values, missing ones aside, that are not in the vocabulary."""
    max_shrink: Share = 0.5
    """`shrink`: the share of the published rows that the new version would lose. 1 turns it off."""
    blocking: Annotated[tuple[CheckName, ...], BeforeValidator(listed)] = ()
    """The checks that fail the run. `empty_splits` asks that every split has rows."""
