"""Translates a Data-Juicer recipe's `validators` into filters.

Data-Juicer looks at the first 100 rows, and stops if one is wrong. The filters look at every row, and set those aside.
"""

from collections.abc import Mapping
from typing import Any

from dj_assets.recipe.data_juicer.adapter import Operator
from dj_assets.settings import RecipeError, unknown_name_message
from dj_assets.values import as_list

CHAT_VALIDATOR = "swift_messages"
TYPES = (CHAT_VALIDATOR, "required_fields")
SETS_ASIDE = "a row that fails this is set aside, and does not stop the run."


def translate_validators(recipe: Mapping[str, Any]) -> list[Operator]:
    validators = recipe.get("validators", [])
    if not isinstance(validators, list) or not all(isinstance(validator, dict) for validator in validators):
        raise RecipeError("write a list of validators, each with its type.", "validators")
    operators = []
    for index, validator in enumerate(validators):
        operator = Operator("", dict(validator), "filter", ("validators", index), recipe, warning=SETS_ASIDE)
        try:
            _adapt(operator)
        except RecipeError as mistake:
            raise RecipeError(str(mistake), *operator.origin, *mistake.at) from None
        operators.append(operator)
    return operators


def _adapt(operator: Operator) -> None:
    validator_type = str(operator.pop_required("type"))
    if validator_type not in TYPES:
        raise RecipeError(unknown_name_message("validator in dj-assets", validator_type, TYPES), "type")
    operator.drop("sample_size")
    if validator_type == CHAT_VALIDATOR:
        operator.name = "turn_count"
        operator.settings.setdefault("max_turns", "100")
        operator.warning = f"{SETS_ASIDE} Operators see a conversation as its text, and not as a list of messages."
        return

    if operator.settings.pop("field_types", None):
        operator.warning = f"{SETS_ASIDE} The types of the fields are not checked."
    if operator.pop_number("allow_missing"):
        raise RecipeError("dj-assets sets aside every row that lacks a field. Remove it.", "allow_missing")
    first, *others = map(operator.native_field, as_list(operator.pop_required("required_fields")))
    operator.name = "field"
    operator.settings["name"] = first
    for name in others:
        operator.follow_with("filter", "field", {"name": name})
