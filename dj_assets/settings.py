"""The base of everything that a recipe can say: frozen, and helpful about keys that it does not know."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import to_jsonable_python

Place = tuple[str | int, ...]


class Mistake(ValueError):
    """Raised by a validator. `at` leads from the value being validated to the one that is wrong."""

    def __init__(self, message: str, *at: str | int) -> None:
        super().__init__(message)
        self.at: Place = at


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def unknown_name_message(what: str, name: str, known: Iterable[str]) -> str:
    """Says that a name is unknown, and offers the nearest one, or else all of them."""
    names = list(known)
    if close := get_close_matches(name.lower(), names, n=1, cutoff=0.65):
        advice = f'Did you mean "{close[0]}"?'
    else:
        advice = f"Choose from {quoted(names)}." if names else "There are none to choose from."
    return f'no {what} is called "{name}". {advice}'


class Settings(BaseModel):
    """The docstring under a field is its meaning in the reference and the schema. `make reference` writes those."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    short_form: ClassVar[Any] = None
    """The type of what `longhand` spells out, for the schema."""

    @model_validator(mode="before")
    @classmethod
    def _expand_and_check_keys(cls, data: Any) -> Any:
        data = cls.longhand(data)
        if isinstance(data, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    raise Mistake(unknown_name_message("setting", key, known), key)
        return data

    @classmethod
    def longhand(cls, data: Any) -> Any:
        """Spell out a short form, such as a lone path that stands for `{path: ...}`."""
        return data

    def dump(self, *names: str) -> dict[str, Any]:
        """These settings, or all, as they go into a fingerprint."""
        dumped: dict[str, Any] = to_jsonable_python(
            _ordered(self.model_dump(include=set(names) or None)), bytes_mode="hex"
        )
        return dumped


def _ordered(value: Any) -> Any:
    """A set's order differs from one process to the next."""
    if isinstance(value, dict):
        return {key: _ordered(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_ordered, value), key=repr)
    return list(map(_ordered, value)) if isinstance(value, list | tuple) else value
