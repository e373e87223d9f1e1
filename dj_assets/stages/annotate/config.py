"""The settings of an `annotate` step: for each new field, the filter or the function that gives its value."""

import inspect
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from dj_assets.fields.names import NewField
from dj_assets.filters import BatchFilter, Rule
from dj_assets.filters.on_field import aimed_field, with_field_setting
from dj_assets.functions.config import UserFunction, user_function
from dj_assets.importing import import_object, is_import_path
from dj_assets.recipe.named_settings import parse_named
from dj_assets.rules.config import find_rule
from dj_assets.settings import RecipeError, Settings

Scorer = BatchFilter | UserFunction


def field_read_by(scorer: Scorer) -> str | None:
    """Return the field that the recipe gives a scorer in place of the text, if any."""
    return scorer.aimed_field if isinstance(scorer, UserFunction) else aimed_field(scorer)


def _is_users_function(name: str, folder: Path) -> bool:
    if not is_import_path(name):
        return False
    target, _ = import_object(name, folder)
    return not (inspect.isclass(target) and issubclass(target, Rule))


def _parse_scorer(entry: Any, info: ValidationInfo) -> Settings:
    folder = (info.context or {}).get("folder", Path.cwd())

    def find_class(name: str) -> type[Settings]:
        settings = entry[name] if isinstance(entry, dict) else None
        if _is_users_function(name, folder):
            return user_function(name, folder, settings, inputs=("text", "row", "texts", "frame"))
        rule = find_rule(name, folder)
        if not issubclass(rule, BatchFilter):
            raise RecipeError(f"{name} is a cleaner, which measures nothing. List it in a filter step.")
        return with_field_setting(rule, settings)

    return parse_named(entry, "words: {words_num: {field: title}}", find_class)


def _require_field_names(scorers: Any) -> Any:
    if not isinstance(scorers, dict):
        raise RecipeError("write the name of each new field with its filter or function, as annotate: {chars: length}")
    return scorers


AnnotateSetting = Annotated[
    dict[NewField, Annotated[Scorer, BeforeValidator(_parse_scorer)]] | None, BeforeValidator(_require_field_names)
]
