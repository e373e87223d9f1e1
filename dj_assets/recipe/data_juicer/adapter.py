"""`Operator`, an item of a Data-Juicer recipe's `process` list on its way to its native form, and what adapts it.

"Native" means in the form of a dj-assets recipe. Values are still strings here, as the recipe's parser leaves them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dj_assets.filters import RULES, BatchFilter
from dj_assets.settings import KeyPath, RecipeError
from dj_assets.values import as_boolean

STATISTICS_FIELD = "__dj__stats__"
"""The object in which Data-Juicer keeps what its filters have measured of a row."""
WORKING_PREFIX = "__dj__"
"""A statistic is a field of its own with this prefix, until the last step removes it or moves it into that object."""
MEAN_PREFIX = "mean_"
"""A statistic of media has a value for each file. A selector ranks by their mean, which is never exported."""


class Statistic(NamedTuple):
    """Where one of Data-Juicer's statistics comes from."""

    field: str
    """The field that holds it while the steps run. A dot leads to one of several signals."""
    scorer: Mapping[str, Any] | None
    """The rule that an `annotate` step measures it with, or None if the operator's own step makes the field."""

    @property
    def root(self) -> str:
        return self.field.partition(".")[0]


@dataclass
class Operator:
    """A setting that is left alone means the same in both tools."""

    name: str
    """The native rule, dedup method or map. It is empty for a kind of step that takes its settings directly."""
    settings: dict[str, Any]
    kind: str
    """The kind of step that it goes into."""
    origin: KeyPath = ()
    """Its place in the Data-Juicer recipe."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """The settings at the top of that recipe."""
    base: Path = Path()
    """The folder that the recipe's relative paths start at."""
    original_keys: dict[str, str] = field(default_factory=dict)
    """Data-Juicer's key for each setting that was renamed, so that an error can point at it."""
    warning: str | None = None
    """What to tell the user, if results will differ from Data-Juicer's."""
    model: dict[str, Any] = field(default_factory=dict)
    """For `qa` and `generate`, the settings of the language model that it asks."""
    statistics: dict[str, Statistic] = field(default_factory=dict)
    """What Data-Juicer keeps of the operator's work, by its names for that."""
    media_keys: dict[str, str] = field(default_factory=dict)
    """The field that has the paths of the media that it reads, by their kind."""
    followers: list["Operator"] = field(default_factory=list)
    """The further rules or steps that it takes to do the operator's work."""

    @property
    def native(self) -> Any:
        """The operator as a recipe writes it under its kind of step."""
        if not self.name:
            return self.settings
        return {self.name: self.settings} if self.settings else self.name

    @property
    def text_field(self) -> Any:
        return text_field_of(self.recipe)

    def native_field(self, name: str) -> str:
        """Return what a native step calls one of the source's fields. Its text is always `text`."""
        return "text" if name == self.text_field else name

    def pop_flag(self, key: str, default: bool = False) -> bool:
        """Remove a boolean setting, and return its value."""
        value = self.settings.pop(key, default)
        flag = as_boolean(value)
        if flag is None:
            raise RecipeError(f'found "{value}". Write true or false.', key)
        return flag

    def pop_number(self, key: str) -> float | None:
        value = self.settings.pop(key, None)
        try:
            return None if value is None else float(value)
        except (TypeError, ValueError):
            raise RecipeError(f'found "{value}". Write a number.', key) from None

    def pop_required(self, key: str) -> Any:
        if not self.settings.get(key):
            raise RecipeError(f'"{key}" is missing. Add it.')
        return self.settings.pop(key)

    def require_flag(self, key: str, supported: bool) -> None:
        """Remove a boolean setting of which only one value is supported."""
        if self.pop_flag(key, supported) != supported:
            raise RecipeError(f"dj-assets has this only as {str(supported).lower()}. Remove it.", key)

    def drop(self, *keys: str) -> None:
        for key in keys:
            self.settings.pop(key, None)

    def rename(self, original_key: str, native_key: str, default: Any = None) -> None:
        """Give a setting its native key. `default` is Data-Juicer's, where the native one differs."""
        self.original_keys[native_key] = original_key
        value = self.settings.pop(original_key, default)
        if value is not None:
            self.settings[native_key] = value

    def follow_with(self, kind: str, name: str, settings: dict[str, Any]) -> None:
        self.followers.append(Operator(name, settings, kind, self.origin, self.recipe))

    def measures(self, statistic: str, **more_settings: Any) -> None:
        """Note that Data-Juicer keeps the filter's one signal under this name."""
        self.statistics[statistic] = Statistic(WORKING_PREFIX + statistic, self.scorer(**more_settings))
        if more_settings.get("combine") == "list":
            self.measures(MEAN_PREFIX + statistic, **more_settings | {"combine": "mean"})

    def scorer(self, **more_settings: Any) -> dict[str, Any]:
        """Return the filter as `annotate` takes it, without the settings that only decide."""
        rule = RULES[self.name]
        assert issubclass(rule, BatchFilter)
        settings = {key: value for key, value in self.settings.items() if key not in rule.thresholds()}
        return {self.name: settings | more_settings}


class Adapter(NamedTuple):
    """How one of Data-Juicer's operators is translated. The manual's table of operators is made from these."""

    native: str
    """The rule, dedup method or map that does the work, or else the kind of step."""
    adapt: Callable[[Operator], None] | None = None
    """Changes whatever differs between the settings of the two."""
    statistic: str | None = None
    """Data-Juicer's name for the filter's one signal."""
    difference: str = ""
    """How the results differ from Data-Juicer's, if they do."""


def text_field_of(recipe: Mapping[str, Any]) -> Any:
    """Return the first of `text_keys`, which is the one that Data-Juicer's operators read."""
    text_keys = recipe.get("text_keys", "text")
    return text_keys[0] if isinstance(text_keys, list) else text_keys
