"""Finds the first thing that is wrong with a conversation's length, order of roles, answers, or use of tools.

A preference row is checked as two conversations: its prompt with the chosen answer, and then with the rejected one.
"""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from dj_assets.rows.chats import TOOL_ROLES, Chat, Message, content_text, decode_chat
from dj_assets.rows.turns import media_parts

MAY_FOLLOW = {
    None: ("system", "user"),
    "system": ("system", "user"),
    "user": ("assistant",),
    "assistant": ("user", "tool"),
    "tool": ("tool", "assistant"),
}
"""The roles that may come after each role. None stands for the start."""
MAX_NAME_CHARS = 60


class Problem(NamedTuple):
    description: str
    message_index: int | None = None


class _Call(NamedTuple):
    """A call of a tool. Each part is whatever the source has there, or None."""

    id: Any
    name: Any
    arguments: Any


ProblemFinder = Callable[[Chat], Problem | None]


def find_problems(chats: pl.DataFrame, find_problem: ProblemFinder, no_problem: str) -> pl.DataFrame:
    """Return the `problem` of each row's `_chat`, and its `turn`, counted from 1. A plain document has neither."""
    rows: list[tuple[str | None, int | None]] = []
    for chat in chats["_chat"]:
        if not chat:
            rows.append((None, None))
            continue
        description, index = find_problem(decode_chat(chat)) or Problem(no_problem)
        rows.append((description, None if index is None else index + 1))
    return pl.DataFrame(rows, {"problem": pl.String, "turn": pl.Int64}, orient="row")


def _first_problem(chat: Chat, problems_in: Callable[[Sequence[Message]], Iterator[Problem]]) -> Problem | None:
    if not chat.is_preference:
        return next(problems_in(chat.messages), None)
    for name, answer in (("chosen", chat.chosen), ("rejected", chat.rejected)):
        for problem in problems_in([*chat.prompt, *answer]):
            if problem.message_index is not None and problem.message_index < len(chat.prompt):
                return problem
            return problem._replace(description=f"{name}: {problem.description}")
    return None


def _calls_of(message: Message) -> list[_Call]:
    """A user's map function may return calls of any shape. One that is not in OpenAI's format has no name."""
    written = message.get("tool_calls") or []
    calls = []
    for call in written if isinstance(written, list) else [None]:
        if isinstance(call, dict) and isinstance(call.get("function"), dict):
            calls.append(_Call(call.get("id"), call["function"].get("name"), call["function"].get("arguments")))
        else:
            calls.append(_Call(None, None, None))
    return calls


def _quote(name: Any) -> str:
    return f"'{str(name)[:MAX_NAME_CHARS]}'"


def find_count_problem(chat: Chat, min_turns: int, max_turns: int | None) -> Problem | None:
    if len(chat.messages) < min_turns:
        return Problem("too few messages")
    if max_turns is not None and len(chat.messages) > max_turns:
        return Problem("too many messages", max_turns)
    return None


# The order of roles.


def find_order_problem(chat: Chat, other_roles: Collection[str]) -> Problem | None:
    return _first_problem(chat, partial(_order_problems, free_roles={"developer", *other_roles}))


def _order_problems(messages: Sequence[Message], free_roles: Collection[str]) -> Iterator[Problem]:
    previous = None
    for index, message in enumerate(messages):
        if message["role"] in free_roles:
            continue
        role = "tool" if message["role"] in TOOL_ROLES else message["role"]
        if role not in MAY_FOLLOW:
            yield Problem(f"unknown role {_quote(role)}", index)
            return
        if role not in MAY_FOLLOW[previous]:
            yield Problem(f"{role} after {previous}" if previous else f"starts with {role}", index)
        previous = role
    if messages and messages[-1]["role"] != "assistant":
        yield Problem(f"ends with {messages[-1]['role'][:MAX_NAME_CHARS]}", len(messages) - 1)


# Answers.


def find_answer_problem(chat: Chat) -> Problem | None:
    if problem := _first_problem(chat, _empty_answers):
        return problem
    if not chat.is_preference:
        return None if _has_answer(chat.messages) else Problem("no answer")
    for name, answer in (("chosen", chat.chosen), ("rejected", chat.rejected)):
        if not _has_answer(answer):
            return Problem(f"{name}: no answer")
    if answer_identity(chat.chosen) == answer_identity(chat.rejected):
        return Problem("chosen and rejected are the same")
    return None


def _has_answer(messages: Sequence[Message]) -> bool:
    return any(message["role"] == "assistant" for message in messages)


def _empty_answers(messages: Sequence[Message]) -> Iterator[Problem]:
    for index, message in enumerate(messages):
        if message["role"] != "assistant" or content_text(message).strip():
            continue
        if _calls_of(message) or media_parts(message) or message.get("refusal") or message.get("audio"):
            continue
        yield Problem("reasoning without an answer" if message.get("reasoning_content") else "empty answer", index)


def answer_identity(messages: Sequence[Message]) -> list[Any]:
    """Return what tells two answers apart. The ids of calls, and white space around a text, do not."""
    identity = []
    for message in messages:
        calls = [[call.name, call.arguments] for call in _calls_of(message)]
        text = content_text(message).strip()
        others = [message.get(key) or None for key in ("reasoning_content", "refusal", "audio")]
        identity.append([message["role"], text, calls, media_parts(message), others])
    return identity


# Tools.


def find_tool_problem(chat: Chat, require_definitions: bool) -> Problem | None:
    names = [_tool_name(tool) for tool in chat.tools] if chat.tools or require_definitions else None
    return _first_problem(chat, partial(_tool_problems, defined_names=names))


def _tool_name(definition: Any) -> Any:
    if not isinstance(definition, dict):
        return None
    function = definition.get("function")
    return function.get("name") if isinstance(function, dict) else definition.get("name")


def _tool_problems(messages: Sequence[Message], defined_names: Sequence[Any] | None) -> Iterator[Problem]:
    """A result with an id answers the call with that id. Any other answers the first call that is still open."""
    open_calls: list[_Call] = []
    calling_index = 0
    for index, message in enumerate(messages):
        if message["role"] in TOOL_ROLES:
            result_id = message.get("tool_call_id")
            matches = [call for call in open_calls if result_id and call.id == result_id]
            matches += [call for call in open_calls if not (result_id and call.id)]
            if _has_all_results(messages, index, len(open_calls)):
                open_calls = []
            elif matches:
                open_calls.remove(matches[0])
            else:
                yield Problem("result with an unknown id" if open_calls else "result without a call", index)
            continue
        if open_calls:
            yield Problem(f"call of {_quote(open_calls[0].name)} without a result", calling_index)
        open_calls = _calls_of(message)
        calling_index = index
        for call in open_calls:
            if not call.name:
                yield Problem("call without a name", index)
            elif defined_names is not None and call.name not in defined_names:
                yield Problem(f"call of {_quote(call.name)}, which is not defined", index)
            elif call.arguments not in (None, "") and not isinstance(_parse_json(call.arguments), dict):
                yield Problem(f"arguments of {_quote(call.name)} are not a JSON object", index)
    if open_calls and calling_index < len(messages) - 1:
        yield Problem(f"call of {_quote(open_calls[0].name)} without a result", calling_index)


def _has_all_results(messages: Sequence[Message], index: int, call_count: int) -> bool:
    """Return whether one turn has a JSON list with the result of each of several calls, as ShareGPT's format does."""
    is_followed_by_result = index + 1 < len(messages) and messages[index + 1]["role"] in TOOL_ROLES
    if call_count < 2 or is_followed_by_result or messages[index].get("tool_call_id"):
        return False
    results = _parse_json(content_text(messages[index]))
    return isinstance(results, list) and len(results) == call_count


def _parse_json(value: Any) -> Any:
    """Return what a string holds as JSON, or None if it holds none. Any other value is returned as it is."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return None
