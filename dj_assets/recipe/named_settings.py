"""Settings that a recipe writes under the name of their kind, as in `length: {min_chars: 200}` or just `exact`."""

from collections.abc import Callable
from typing import Any, ClassVar

from pydantic import TypeAdapter

from dj_assets.settings import RecipeError, Settings


class NamedSettings(Settings):
    """The settings of one of several methods that a stage can use."""

    name: ClassVar[str]
    version: ClassVar[int | str] = 1
    """For a user's code, it ends with the hash of the source."""


def parse_named(entry: Any, example: str, find_class: Callable[[str], type[Settings]]) -> Settings:
    """Validate `name` or `name: {settings}` with the class that `find_class` gives for the name."""
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, dict) or len(entry) != 1:
        raise RecipeError(f"write one name here, with its settings inside it: {example}")
    [(name, settings)] = entry.items()
    settings_class = find_class(name)
    # They are validated under their name, so that the place of a mistake includes it.
    adapter: TypeAdapter[dict[str, Settings]] = TypeAdapter(dict[str, settings_class])  # type: ignore[valid-type]
    return adapter.validate_python({name: settings or {}})[name]
