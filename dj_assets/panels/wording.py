"""How the report writes numbers and users' text. Templates use the functions in `JINJA_FILTERS` by their names."""

import math
import re

from markupsafe import Markup

INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, marks that change the direction of text, and lone surrogates."""
UNITS = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))
SCIENTIFIC_FROM = 1e15
"""A float of at least this size is written with an exponent."""
PREVIEW_CHARS = 360
PREVIEW_LINES = 5
MIN_HIDDEN_CHARS = 40
"""A preview that would hide fewer characters than this shows the whole text."""
MAX_WORD_CHARS = 30
"""A preview is cut back to its last space only if that space is within this many characters of its end."""


def escape_invisible(value: object) -> object:
    """Write characters that a browser would hide or obey as Python escapes. Any value but plain text is unchanged."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], value)
    return value


def number(value: object, digits: int = 4) -> str:
    """Write a count, or a measurement of any type. A float gets about this many significant digits."""
    if value is None:
        return "no value"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return _write_float(value, digits)
    return str(value)


def _write_float(value: float, digits: int) -> str:
    if math.isnan(value):
        return "no value"
    # A large value is written in full, because the format `g` would give it an exponent.
    is_large = 10 ** min(digits - 1, 3) <= abs(value) < SCIENTIFIC_FROM
    needs_decimals = digits > 4 and not value.is_integer()
    if is_large and not needs_decimals:
        return f"{value:,.0f}"
    return f"{value:z,.{digits}g}"  # `z` writes -0 as 0.


def abbreviated(value: float) -> str:
    """Write a number for an axis, such as `2.5k`."""
    for size, suffix in UNITS:
        if size <= abs(value) < SCIENTIFIC_FROM:
            return f"{value / size:.6g}{suffix}"
    return f"{float(value):z.6g}"


def percent(part: float, total: float = 1) -> str:
    """Write a share as a percentage. Rounding never turns it into 0% or 100%."""
    share = part / total if total else 0
    if share == 0 or abs(share - 1) < 1e-12:
        return f"{share:.0%}"
    if share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    return f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, such as `1 row` or `2,000 rows`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def preview(text: str) -> str:
    """Return the start of a text, which the page shows until the reader asks for more."""
    lines = text[:PREVIEW_CHARS].splitlines(keepends=True)
    start = "".join(lines[:PREVIEW_LINES])
    hides_little = len(text) - len(start) < MIN_HIDDEN_CHARS and text.count("\n") < 2 * PREVIEW_LINES
    if hides_little:
        return text
    may_end_inside_a_word = " " in start[-MAX_WORD_CHARS:] and not start.endswith("\n")
    if may_end_inside_a_word:
        return start[: start.rindex(" ") + 1]
    return start


JINJA_FILTERS = {function.__name__: function for function in (number, abbreviated, percent, counted, preview)}
