"""Filters that drop malformed conversations. `dj_assets.rows.chat_problems` finds what is wrong with one.

Each has two signals: `problem` is the first thing that is wrong, or "none", and `turn` is the number of the message
that has it. Both are null for a plain document, which is kept.
"""

from __future__ import annotations

from abc import abstractmethod
from functools import partial
from typing import TYPE_CHECKING

from pydantic import NonNegativeInt

from dj_assets.filters.base import BatchFilter, Supplies, signal
from dj_assets.values import StringList
from dj_resources.compute import Compute

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.rows.chat_problems import ProblemFinder
    from dj_assets.text.documents import Documents

NO_PROBLEM = "none"


class ConversationFilter(BatchFilter):
    """The base of filters that look at the structure of a whole conversation."""

    several_signals = ("problem", "turn")
    _compute: Compute

    @abstractmethod
    def problem_finder(self) -> ProblemFinder:
        """Return the function that looks at one conversation. It may be sent to a worker process."""

    def prepare(self, supplies: Supplies) -> None:
        self._compute = supplies.compute

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.rows.chat_problems import find_problems
        from dj_assets.rows.turns import chat_column

        chats = chat_column(docs.frame).to_frame()
        processes = self._compute.processes
        return processes.call_on_rows(find_problems, chats, self.problem_finder(), NO_PROBLEM, name=self.name).to_dict()

    def checks(self) -> dict[str, pl.Expr]:
        return {"problem": signal("problem").fill_null(NO_PROBLEM) == NO_PROBLEM}


class RoleOrder(ConversationFilter):
    """Keep conversations in which the user and the assistant take turns, and which end with the assistant.

    System turns come first, and a tool's results come between two turns of the assistant. A developer turn may stand
    anywhere but at the end.
    """

    name = "role_order"

    other_roles: StringList = ()
    """More roles to allow, which may stand wherever a developer turn may."""

    def problem_finder(self) -> ProblemFinder:
        from dj_assets.rows.chat_problems import find_order_problem

        return partial(find_order_problem, other_roles=[role.lower() for role in self.other_roles])


class TurnCount(ConversationFilter):
    """Keep conversations whose number of messages, of any role, is within bounds."""

    name = "turn_count"

    min_turns: NonNegativeInt = 1
    """The fewest messages."""
    max_turns: NonNegativeInt | None = None
    """The most messages, or `null` for no limit."""

    @classmethod
    def thresholds(cls) -> set[str]:
        return set()

    def problem_finder(self) -> ProblemFinder:
        from dj_assets.rows.chat_problems import find_count_problem

        return partial(find_count_problem, min_turns=self.min_turns, max_turns=self.max_turns)


class EmptyAnswers(ConversationFilter):
    """Keep conversations in which every turn of the assistant has some text, media or a call of a tool.

    It also drops a preference row whose two answers are the same.
    """

    name = "empty_answers"

    def problem_finder(self) -> ProblemFinder:
        from dj_assets.rows.chat_problems import find_answer_problem

        return find_answer_problem


class ToolCalls(ConversationFilter):
    """Keep conversations in which each call is to a defined tool, has JSON arguments, and gets its result.

    It also drops one that has a result without a call. The calls of the last turn need no results.
    """

    name = "tool_calls"

    require_definitions: bool = False
    """Also drop a conversation that calls a tool and has no `tools`. By default, names are checked only where there
    are definitions, since many datasets describe their tools in the system turn."""

    def problem_finder(self) -> ProblemFinder:
        from dj_assets.rows.chat_problems import find_tool_problem

        return partial(find_tool_problem, require_definitions=self.require_definitions)
