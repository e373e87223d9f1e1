"""A conversation, as the column `_chat` holds it: the JSON of `query`, `response` and `messages`."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

Message = dict[str, Any]
LABELS = {"user": "Question", "assistant": "Answer"}


def _slots(message: Message) -> Iterator[tuple[dict[str, Any], str]]:
    """Where a message's words are. Its content may be a list of parts, or missing, as in a call of a tool."""
    if isinstance(content := message.get("content"), str):
        yield message, "content"
    elif isinstance(content, list):
        yield from ((part, "text") for part in content if isinstance(part, dict) and isinstance(part.get("text"), str))


def encode(messages: list[Message]) -> tuple[str, str]:
    """The row's `text` and `_chat`. The pair is the last answer and the last question before it."""
    turns, question, pair = [], "", {}
    for message in messages:
        role, said = message["role"], "\n".join(holder[key] for holder, key in _slots(message))
        turns.append(f"{LABELS.get(role) or role.capitalize()}: {said}")
        if role == "user":
            question = said
        elif role == "assistant":
            pair = {"query": question, "response": said}
    return "\n".join(turns), json.dumps(pair | {"messages": messages}, ensure_ascii=False, separators=(",", ":"))


def rewritten(chats: pl.Series, rewrite: Callable[[pl.Series], pl.Series]) -> tuple[list[str], list[str]]:
    """`text` and `_chat`, after each message has been through a cleaner on its own."""
    conversations = [json.loads(chat)["messages"] for chat in chats]
    slots = [slot for messages in conversations for message in messages for slot in _slots(message)]
    for (holder, key), text in zip(
        slots, rewrite(pl.Series([holder[key] for holder, key in slots], dtype=pl.String)), strict=True
    ):
        holder[key] = text
    texts, encoded = zip(*map(encode, conversations), strict=True)
    return list(texts), list(encoded)
