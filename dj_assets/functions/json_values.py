"""Writes what a user's function returns as JSON."""

import dataclasses
import datetime
import json
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from os import PathLike, fspath
from typing import Any


class UnusableResult(Exception):
    """A function returned something that cannot be stored. The message says what, and follows "it returned"."""


def _as_plain_value(value: Any) -> Any:
    if hasattr(value, "tolist"):  # It is an array or a scalar of NumPy's or torch's.
        return value.tolist()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, PathLike):
        return fspath(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise UnusableResult(f"a value of type {type(value).__name__}, which JSON cannot hold. Convert it first.")


_STRICT_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_plain_value, allow_nan=False)


def encode_json(value: Any) -> str:
    """Return the value as standard JSON, in which NaN and the infinities are null."""
    try:
        try:
            text = _STRICT_ENCODER.encode(value)
        except ValueError:
            lenient = json.dumps(value, default=_as_plain_value)
            text = _STRICT_ENCODER.encode(json.loads(lenient, parse_constant=lambda _: None))
    except (TypeError, ValueError, RecursionError) as error:
        raise UnusableResult(f"a value that JSON cannot hold: {error}.") from None
    return require_unicode(text)


def require_unicode(text: str) -> str:
    """Return the text, unless it has half of a surrogate pair, which Python can hold and UTF-8 cannot."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise UnusableResult(f"a text with the lone surrogate {text[error.start]!a}. Remove it.") from None
    return text
