"""A list of rules in a recipe, each built in or the user's own."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from dj_assets.filters import RULES, Rule
from dj_assets.filters.media import MediaRule
from dj_assets.filters.model_files import is_missing, model_files_of
from dj_assets.filters.on_field import with_aim_settings
from dj_assets.importing import is_import_path
from dj_assets.media.extras import describe_missing, is_installed
from dj_assets.recipe.named_settings import parse_named
from dj_assets.settings import RecipeError, Settings, unknown_name_message
from dj_assets.values import as_list


def find_rule(name: str, recipe_folder: Path, list_names: Iterable[str] = ()) -> type[Rule]:
    """`list_names` are the names of the recipe's lists of filters, which a misspelt name may have meant."""
    if is_import_path(name):
        from dj_assets.filters.custom import custom_rule

        return custom_rule(name, recipe_folder)
    if name not in RULES:
        raise RecipeError(unknown_name_message("filter", name, [*list_names, *RULES]))
    return RULES[name]


def find_missing_library(rule: Rule, *place: str | int) -> Iterator[RecipeError]:
    for extra in rule.extras if isinstance(rule, MediaRule) else ():
        if not is_installed(extra):
            yield RecipeError(describe_missing(extra), *place, rule.name)
    for library in filter(is_missing, model_files_of(rule)):
        yield RecipeError(describe_missing("data-juicer"), *place, rule.name, library)


def _parse_rule(entry: Any, info: ValidationInfo) -> Settings:
    context = info.context or {}

    def find_class(name: str) -> type[Rule]:
        rule = find_rule(name, context.get("folder", Path.cwd()), context.get("filter_lists", ()))
        return with_aim_settings(rule, entry[name] if isinstance(entry, dict) else None)

    return parse_named(entry, "- length: {min_chars: 200}", find_class)


FilterSetting = Annotated[tuple[Annotated[Rule, BeforeValidator(_parse_rule)], ...], BeforeValidator(as_list)]
