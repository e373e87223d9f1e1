"""Gives any rule the setting `role`, which aims it at some turns of a conversation."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, create_model

from dj_assets.filters.base import BatchFilter, Rule
from dj_assets.filters.conversations import ConversationFilter
from dj_assets.filters.field import FieldFilter
from dj_assets.filters.media import MediaRule
from dj_assets.settings import RecipeError, Settings
from dj_assets.values import StringList

KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool", "chosen", "rejected", "reasoning")
"""The last three are no roles of messages. They name a preference row's answers, and the assistant's reasoning."""
ROLE_READ_AS = {
    **dict.fromkeys(("human", "question", "query"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", "answer", "response"), "assistant"),
    **dict.fromkeys(("observation", "function"), "tool"),
}
"""Names by which sources and transcripts call a role, and which no stored turn has."""
MISSPELLING_SIMILARITY = 0.75


def _check_roles(names: tuple[str, ...]) -> tuple[str, ...]:
    """Refuse what looks like a mistake for a known role. Any other name may be a source's own role."""
    roles = tuple(dict.fromkeys(name.lower() for name in names))
    for role in roles:
        if role in KNOWN_ROLES or not role.isalpha():
            continue
        similar = get_close_matches(role, KNOWN_ROLES, n=1, cutoff=MISSPELLING_SIMILARITY)
        if meant := ROLE_READ_AS.get(role) or next(iter(similar), None):
            raise RecipeError(f'no role is called "{role}". Did you mean "{meant}"?')
    return roles


Roles = Annotated[StringList, Field(min_length=1), AfterValidator(_check_roles)]
Turns = Literal["each", "joined"]


class OnRole(Rule):
    """The second base of a rule for which the recipe names a role. Without one, a rule hashes no such setting."""

    role: Roles
    """The rule works only on the turns of this role, or of these. `chosen` and `rejected` name the answers of a
    preference row, and `reasoning` the assistant's reasoning."""


class FilterOnRole(OnRole):
    turns: Turns = "each"
    """With `role`, `each` measures every turn by itself, and `joined` measures the turns as one text. The default is
    `each` under `filter`, and `joined` under `annotate`."""


def can_aim_at_role(rule: type[Rule]) -> bool:
    """Return False for a rule that has its own setting `role`, or that does not work on one text."""
    reads_one_text = not (rule.needs_pairs or issubclass(rule, FieldFilter | ConversationFilter | MediaRule))
    return reads_one_text and "role" not in rule.model_fields


def with_role_setting(rule: type[Rule], settings: Any) -> type[Rule]:
    """Return the class that validates these settings of a rule."""
    if not (isinstance(settings, dict) and "role" in settings and can_aim_at_role(rule)):
        return rule
    takes_turns = issubclass(rule, BatchFilter) and "turns" not in rule.model_fields
    return create_model(rule.__name__, __base__=(rule, FilterOnRole if takes_turns else OnRole), __doc__=rule.__doc__)


def aimed_roles(rule: Settings) -> tuple[str, ...]:
    """Return the roles that a rule works on, or none if it works on the whole row."""
    return rule.role if isinstance(rule, OnRole) else ()


def joins_turns(rule: Settings) -> bool:
    return isinstance(rule, FilterOnRole) and rule.turns == "joined"


def describe_rule(rule: Rule) -> str:
    return name_with_roles(rule.name, aimed_roles(rule))


def name_with_roles(name: str, roles: tuple[str, ...]) -> str:
    """Return a rule's name with any roles that it is aimed at, such as "length on assistant"."""
    return f"{name} on {' and '.join(roles)}" if roles else name
