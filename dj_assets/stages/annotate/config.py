"""The settings of an `annotate` step: for each new field, the filter or the function that gives its value."""

import inspect
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from dj_assets.fields.names import NewField
from dj_assets.filters import BatchFilter, Rule
from dj_assets.filters.images import ResizeImages
from dj_assets.filters.on_field import aimed_field, with_aim_settings
from dj_assets.filters.on_role import FilterOnRole, aimed_roles
from dj_assets.functions.config import UserFunction, user_function
from dj_assets.importing import import_object, is_import_path
from dj_assets.recipe.named_settings import parse_named
from dj_assets.rules.config import find_rule
from dj_assets.settings import RecipeError, Settings

Scorer = BatchFilter | UserFunction


def gives_signals(rule: type[Rule]) -> bool:
    """Return False for a cleaner. `resize_images` is one, although it also sets aside what it cannot read."""
    return issubclass(rule, BatchFilter) and rule is not ResizeImages


def field_read_by(scorer: Scorer) -> str | None:
    """Return the field that the recipe gives a scorer in place of the text, if any."""
    return scorer.aimed_field if isinstance(scorer, UserFunction) else aimed_field(scorer)


def roles_read_by(scorer: Scorer) -> tuple[str, ...]:
    return scorer.aimed_roles if isinstance(scorer, UserFunction) else aimed_roles(scorer)


def without_files_key(field: str) -> str:
    """Return the name of the count of rows that have no media for a field's filter to read."""
    return f"without files/{field}"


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
        if not gives_signals(rule):
            raise RecipeError(f"{name} is a cleaner, which measures nothing. List it in a filter step.")
        return with_aim_settings(rule, settings)

    scorer = parse_named(entry, "words: {words_num: {field: title}}", find_class)
    if isinstance(scorer, FilterOnRole) and "turns" not in scorer.model_fields_set:
        return scorer.model_copy(update={"turns": "joined"})  # Later steps can compare one value, and not a list.
    return scorer


def _require_field_names(scorers: Any) -> Any:
    if not isinstance(scorers, dict):
        raise RecipeError("write the name of each new field with its filter or function, as annotate: {chars: length}")
    return scorers


AnnotateSetting = Annotated[
    dict[NewField, Annotated[Scorer, BeforeValidator(_parse_scorer)]] | None, BeforeValidator(_require_field_names)
]
