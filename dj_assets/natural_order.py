"""Sorts names as people do, with `day_2` before `day_10`."""

import re
from typing import Any

DIGITS = re.compile("([0-9]+)")


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a key for `sorted`. Names that differ only in leading zeros are ordered as text."""
    parts: list[Any] = DIGITS.split(name)
    parts[1::2] = map(int, parts[1::2])  # Splitting on a group leaves the digits at the odd indexes.
    return parts, name
