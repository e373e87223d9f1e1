"""Checks a schedule's cron expression when the recipe is read, without loading Dagster."""

import re
from typing import NamedTuple

from dj_assets.settings import RecipeError


class _CronField(NamedTuple):
    name: str
    lowest: int
    highest: int
    words: str = ""
    """The names that may stand for its numbers, separated by spaces."""


CRON_FIELDS = (
    _CronField("minute", 0, 59),
    _CronField("hour", 0, 23),
    _CronField("day", 1, 31),
    _CronField("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _CronField("weekday", 0, 7, "sun mon tue wed thu fri sat"),
)
NICKNAMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
DAYS_IN_SHORT_MONTHS = {"2": 29, "feb": 29} | dict.fromkeys(("4", "6", "9", "11", "apr", "jun", "sep", "nov"), 30)
"""The most days that each month of fewer than 31 can have, by the month's number and by its name."""
ITEM = r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>[1-9][0-9]*))?"
"""One of the items that commas separate in a field: `*`, a value or a range, and then perhaps a step."""


def validate_cron(expression: str) -> str:
    """Return the expression as five fields in lower case, or raise an error that says what is wrong with it."""
    field_texts = NICKNAMES.get(expression, expression).lower().split()
    if len(field_texts) != len(CRON_FIELDS):
        raise RecipeError('write five fields: minute, hour, day, month and weekday. "0 3 * * *" is every day at 03:00.')
    for text, field in zip(field_texts, CRON_FIELDS, strict=True):
        for item in text.split(","):
            _check_item(item, field)
    _minutes, _hours, days, months, _weekdays = field_texts
    _check_day_exists(days.split(","), months.split(","))
    return " ".join(field_texts)


def _check_item(item: str, field: _CronField) -> None:
    match = re.fullmatch(ITEM, item)
    allowed = {None, *_values_of(field)}
    if not match or match["first"] not in allowed or match["last"] not in allowed:
        raise RecipeError(
            f'"{item}" is no {field.name}. Write *, or {field.lowest} to {field.highest}, with any of , - and /.'
        )
    longest_step = field.highest + 1
    if match["step"] and int(match["step"]) > longest_step:  # Dagster would run it more often than it says.
        raise RecipeError(f'"{item}" steps past the last {field.name}. Write a step of at most {longest_step}.')


def _values_of(field: _CronField) -> set[str]:
    """Return every way to write one value of a field: as a word, or as a number with or without a leading zero."""
    values = set(field.words.split())
    for number in range(field.lowest, field.highest + 1):
        values |= {str(number), f"{number:02}"}
    return values


def _check_day_exists(days: list[str], months: list[str]) -> None:
    """Refuse a date such as 30 February. A range or `*` is taken to include a day that exists."""
    longest_month = max(DAYS_IN_SHORT_MONTHS.get(month.lstrip("0"), 31) for month in months)
    if all(day.isdecimal() and int(day) > longest_month for day in days):
        raise RecipeError("this day never comes. Choose another.")
