"""A dataset's `filter`: a list of rules, each built in or the user's own."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from dj_assets.filters import RULES, Rule
from dj_assets.importing import is_import_path
from dj_assets.recipe.named_settings import parse_named
from dj_assets.settings import RecipeError, Settings, unknown_name_message
from dj_assets.values import as_list


def _find_rule(name: str, recipe_folder: Path) -> type[Rule]:
    if is_import_path(name):
        from dj_assets.filters.custom import custom_rule

        return custom_rule(name, recipe_folder)
    if name not in RULES:
        raise RecipeError(unknown_name_message("filter", name, RULES))
    return RULES[name]


def _parse_rule(entry: Any, info: ValidationInfo) -> Settings:
    recipe_folder = (info.context or {}).get("folder", Path.cwd())
    return parse_named(entry, "- length: {min_chars: 200}", partial(_find_rule, recipe_folder=recipe_folder))


FilterSetting = Annotated[tuple[Annotated[Rule, BeforeValidator(_parse_rule)], ...], BeforeValidator(as_list)]
