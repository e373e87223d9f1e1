"""Numbers and users' text, as the page writes them."""

import math
import re

from markupsafe import Markup

UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
OPENING_CHARS, OPENING_LINES = 360, 5
SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


def visible(value: object) -> object:
    """Spells out what a browser would hide, or what would turn the text around it. Jinja escapes the result."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return UNSEEN.sub(lambda match: ascii(match[0])[1:-1], value)
    return value


def number(value: object, digits: int = 4) -> str:
    """A count, or a signal's value."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "no value"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        is_large = 10 ** min(digits - 1, 3) <= abs(value) < 1e15 and (digits <= 4 or value.is_integer())
        return f"{value:,.0f}" if is_large else f"{value + 0:,.{digits}g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def brief(value: float) -> str:
    """For an axis."""
    size, suffix = next((unit for unit in SUFFIXES if 1e15 > abs(value) >= unit[0]), (1, ""))
    return f"{value / size + 0:.6g}{suffix}"


def percent(part: float, whole: float = 1) -> str:
    """Never 0% for some, nor 100% for not all."""
    share = part / whole if whole else 0
    if share == 0 or abs(share - 1) < 1e-12:
        return f"{share:.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def opening(text: str) -> str:
    """As much as is shown before "more" is opened."""
    start = "".join(text[:OPENING_CHARS].splitlines(keepends=True)[:OPENING_LINES])
    if len(text) - len(start) < 40 and text.count("\n") < 2 * OPENING_LINES:
        return text
    return start[: start.rindex(" ") + 1] if " " in start[-30:] and not start.endswith("\n") else start
