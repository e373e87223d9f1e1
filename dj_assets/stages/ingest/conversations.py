"""Reads Alpaca, ShareGPT and `messages` rows, and plain pairs, as one kind of conversation."""

import json
from typing import Any

from dj_assets.io.json_scan import HALVED, TURNS
from dj_assets.rows.chats import Message, encode

QUESTIONS = ("instruction", "query", "question", "prompt", "input")
ANSWERS = ("output", "response", "answer", "completion")
FIELDS = (*TURNS, *QUESTIONS, *ANSWERS, "context", "system", "system_prompt", "history")
ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant", "model": "assistant"}
ROLES |= {"observation": "tool"}


class Malformed(Exception):
    """The row is meant as a conversation. The message says what is wrong with it."""


def read_conversation(fields: str) -> tuple[str, str, str] | None:
    """The row's `text`, its `_chat` and the fields that are left, or None if it is no conversation."""
    try:
        row = _Row(json.loads(fields))
        messages = _turns(row) if row.first(TURNS) else _pair(row)
        if messages is None:
            return None
        if not any(message["role"] == "assistant" for message in messages):
            raise Malformed("the conversation has no turn of the assistant")
        if messages[0]["role"] != "system" and (system := _words(row, row.first(("system", "system_prompt")))):
            messages.insert(0, {"role": "system", "content": system})
        rest = {
            f"source.{n}" if n in ("query", "response", "messages") else n: value for n, value in row.rest().items()
        }
        text, chat = encode(messages)
        chat.encode()
    except UnicodeEncodeError:
        raise Malformed(HALVED) from None
    except ValueError as error:
        raise Malformed(f"the conversation cannot be read: {error}") from None
    return text, chat, json.dumps(rest, ensure_ascii=False).encode(errors="backslashreplace").decode()


class _Row:
    """Finds fields whatever their letter case. One that has been taken is gone, so no uncleaned copy stays."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields
        self._names = {name.strip().lower(): name for name in fields}

    def first(self, names: tuple[str, ...]) -> str | None:
        return next((name for name in names if self.peek(name) is not None), None)

    def peek(self, name: str) -> Any:
        return self._fields.get(self._names.get(name, name))

    def take(self, name: str | None) -> Any:
        return None if name is None else self._fields.pop(self._names.get(name, name), None)

    def rest(self) -> dict[str, Any]:
        # Beside rows of another layout, Parquet gives each row the other's columns, as nulls.
        return {name: value for name, value in self._fields.items() if value is not None or name not in FIELDS}


def _words(row: _Row, name: str | None) -> str:
    if isinstance(value := row.take(name), list | dict):
        raise Malformed(f'"{name}" is not a string')
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _listed(value: Any, name: str | None) -> list[Any]:
    """A CSV file has the list as text."""
    if not isinstance(value := json.loads(value or "[]") if isinstance(value, str) else value, list):
        raise Malformed(f'"{name}" is not a list')
    return value


def _turns(row: _Row) -> list[Message]:
    name = row.first(TURNS)
    return list(map(_message, _listed(row.take(name), name)))


def _message(turn: Any) -> Message:
    turn = dict(turn) if isinstance(turn, dict) else {}
    role, content = ("role", "content") if turn.get("role") else ("from", "value")
    if not isinstance(turn.get(role), str) or not isinstance(turn.get(content), str | list | None):
        raise Malformed('a turn has neither "role" and "content" nor "from" and "value"')
    speaker = turn.pop(role).lower()
    message = {"role": ROLES.get(speaker, speaker), "content": turn.pop(content, None)}
    others = {name: value for name, value in turn.items() if value is not None and name not in message}
    if message["content"] is None and not others.keys() & {"tool_calls", "function_call"}:
        raise Malformed(f'a turn has no "{content}"')
    return message | others


def _pair(row: _Row) -> list[Message] | None:
    asks, answers = row.first(QUESTIONS), row.first(ANSWERS)
    if not (asks and answers):
        return None
    if isinstance(row.peek(asks), list) and isinstance(row.peek(answers), list):  # As TRL has them.
        return list(map(_message, [*row.take(asks), *row.take(answers)]))
    given = row.first(("input", "context")) if asks != "input" else None
    question = "\n\n".join(filter(None, (_words(row, asks), _words(row, given))))
    pairs = [*_listed(row.take("history") or [], "history"), [question, _words(row, answers)]]
    if not all(isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs):
        raise Malformed('"history" is not a list of [question, answer]')
    return [
        {"role": role, "content": said}
        for pair in pairs
        for role, said in zip(("user", "assistant"), pair, strict=True)
    ]
