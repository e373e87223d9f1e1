"""Encodes a conversation as the columns of a row.

A chat's row has its transcript in `text`, and a JSON object in `_chat`. That object has the `messages`, and as
`response` the assistant's last message. Its `query` is the user's last message before that one. A row that is not a
chat has "" in `_chat`.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays

Message = dict[str, Any]
"""A message in OpenAI's format. It has a `role`, usually a `content`, and whatever else the source gave it."""

TRANSCRIPT_LABELS = {"user": "Question", "assistant": "Answer"}
"""What a transcript calls each role. Any other role is written with a capital."""


def _text_locations(message: Message) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield each dictionary that holds some of a message's text, and the key under which it holds that text.

    The content may be a string or a list of parts. It may also be missing, as in a call of a tool.
    """
    content = message.get("content")
    if isinstance(content, str):
        yield message, "content"
    elif isinstance(content, list):
        for part in content:
            if isinstance(part, dict) and isinstance(part.get("text"), str):
                yield part, "text"


def message_texts(chat: str) -> list[str]:
    """Return the texts of the messages in a row's `_chat`."""
    return [container[key] for message in json.loads(chat)["messages"] for container, key in _text_locations(message)]


def encode_chat(messages: list[Message]) -> tuple[str, str]:
    """Return the `text` and the `_chat` of a conversation's row."""
    transcript = []
    last_question = ""
    last_pair = {}
    for message in messages:
        role = message["role"]
        text = "\n".join(container[key] for container, key in _text_locations(message))
        label = TRANSCRIPT_LABELS.get(role) or role.capitalize()
        transcript.append(f"{label}: {text}")
        if role == "user":
            last_question = text
        elif role == "assistant":
            last_pair = {"query": last_question, "response": text}
    chat = json.dumps(last_pair | {"messages": messages}, ensure_ascii=False, separators=(",", ":"))
    return "\n".join(transcript), chat


def rewrite_chats(chats: pl.Series, rewrite: Callable[[pl.Series], pl.Series]) -> tuple[list[str], list[str]]:
    """Return the new `text` and `_chat` of each chat, after `rewrite` has changed the text of each message.

    `rewrite` is called once, with the texts of all the messages. There has to be at least one chat.
    """
    conversations = [json.loads(chat)["messages"] for chat in chats]
    locations: list[tuple[dict[str, Any], str]] = []
    for messages in conversations:
        for message in messages:
            locations += _text_locations(message)
    old_texts = pl.Series([container[key] for container, key in locations], dtype=pl.String)
    for (container, key), new_text in zip(locations, rewrite(old_texts), strict=True):
        container[key] = new_text
    transcripts, new_chats = zip(*map(encode_chat, conversations), strict=True)
    return list(transcripts), list(new_chats)


def first_dialogue(batch: pa.RecordBatch) -> int | None:
    """Return the index of the first row that is a conversation or a generated question and answer, if any is."""
    if "_passage" in batch.schema.names:
        return 0
    if not arrays.has_content(batch, "_chat"):
        return None
    return int((arrays.lengths(batch["_chat"]) > 0).argmax())
