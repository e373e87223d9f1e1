"""Gives any rule the setting `field`, which aims it at another field of a row than its text."""

from typing import Any

from pydantic import create_model

from dj_assets.filters.base import Rule
from dj_assets.filters.conversations import ConversationFilter
from dj_assets.filters.media import MediaRule
from dj_assets.filters.on_role import OnRole, with_role_setting
from dj_assets.settings import RecipeError
from dj_assets.values import Text

FIELD_AND_ROLE = "it can work on a field or on a role, and not on both. Remove one, or list it twice."


class OnField(Rule):
    """The second base of a rule for which the recipe names a field. Without one, a rule hashes no such setting."""

    field: Text = "text"
    """The rule reads this field in place of the text, and a cleaner rewrites it. Dots lead into nested objects."""


def can_aim(rule: type[Rule]) -> bool:
    """Return False for a rule that has its own setting `field`, or that reads several parts of a row or no text."""
    if issubclass(rule, MediaRule):
        return rule.reads_text
    return "field" not in rule.model_fields and not rule.needs_pairs and not issubclass(rule, ConversationFilter)


def with_aim_settings(rule: type[Rule], settings: Any) -> type[Rule]:
    """Return the class that validates these settings of a rule, which may aim it at a field or at a role."""
    rule = with_role_setting(rule, settings)
    if not (isinstance(settings, dict) and "field" in settings and can_aim(rule)):
        return rule
    if issubclass(rule, OnRole):
        raise RecipeError(FIELD_AND_ROLE)
    return create_model(rule.__name__, __base__=(rule, OnField), __doc__=rule.__doc__)


def aimed_field(rule: Rule) -> str | None:
    """Return the field that a rule works on, or None if that is the text."""
    return rule.field if isinstance(rule, OnField) and rule.field != "text" else None


def text_column_of(rule: Rule) -> str | None:
    """Return the column of a table that a rule takes for its text. Unlike a text's field, it may be called `text`."""
    return rule.field if isinstance(rule, OnField) else None
