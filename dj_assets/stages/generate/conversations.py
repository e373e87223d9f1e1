"""Works out which conversation a model is to continue, and adds its turn."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dj_assets.rows.chats import Chat, Message, decode_chat
from dj_resources.models import Reply

HAS_MEDIA = "the row has media, which the model would not see"


class CannotContinue(Exception):
    """The row is set aside, with this as its reason."""


def read_chats(rows: pa.RecordBatch) -> list[Chat | None]:
    """Return each row's conversation, or None for a document. A QA pair is a conversation of two turns."""
    if "_passage" in rows.schema.names:
        pairs = zip(rows["query"].to_pylist(), rows["response"].to_pylist(), strict=True)
        return [
            Chat([{"role": "user", "content": query}, {"role": "assistant", "content": response}])
            for query, response in pairs
        ]
    return [decode_chat(chat) if chat else None for chat in rows["_chat"].to_pylist()]


def conversation_to_continue(chat: Chat | None, prompt: str | None, replace_answer: bool) -> Chat:
    """Return the row's conversation, followed by the prompt as a message of the user's."""
    chat = chat or Chat([])
    messages = chat.messages
    if replace_answer:
        messages = _without_answer(chat)
    elif chat.is_preference:
        raise CannotContinue("a preference row has two answers (see replace_answer)")
    if prompt is not None:
        if not prompt.strip():
            raise CannotContinue("the prompt is empty")
        messages = [*messages, {"role": "user", "content": prompt}]
    if not any(message["role"] == "user" for message in messages):
        raise CannotContinue("the conversation has no message from the user")
    if messages[-1]["role"] == "assistant":
        raise CannotContinue("the conversation ends with an answer (see prompt and replace_answer)")
    return replace(chat, messages=messages, prompt_length=0, rejected=[])


def _without_answer(chat: Chat) -> list[Message]:
    if chat.is_preference:
        return chat.prompt
    user_positions = [position for position, message in enumerate(chat.messages) if message["role"] == "user"]
    return chat.messages[: user_positions[-1] + 1] if user_positions else chat.messages


def media_parts(message: Message) -> list[Any]:
    """Return the parts of a message's content that are not text."""
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    return [part for part in parts if not (isinstance(part, dict) and part.get("text") is not None)]


def request_details(messages: Sequence[Message]) -> dict[int, dict[str, Any]]:
    """Return the calls of tools and the ids of their results, by position, in the form that servers require.

    A call that lacks an id is given one, and a result that lacks one answers the oldest open call.
    """
    details: dict[int, dict[str, Any]] = {}
    open_ids: list[str] = []
    for position, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            # Mistral's template wants ids of nine letters and digits.
            sent = [_call_to_send(call, f"c{position:04}n{number:03}") for number, call in enumerate(calls)]
            details[position] = {"tool_calls": sent}
            open_ids = [call["id"] for call in sent]
        elif message["role"] == "tool":
            call_id = message.get("tool_call_id") or next(iter(open_ids), None)
            open_ids = [other for other in open_ids if other != call_id]
            named = {"tool_call_id": call_id, "name": message.get("name")}
            details[position] = {key: value for key, value in named.items() if value}
    return details


def _call_to_send(call: Any, spare_id: str) -> dict[str, Any]:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict):
        raise CannotContinue("the conversation has a call that names no function")
    arguments = function.get("arguments", {})
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    function = {"name": function.get("name"), "arguments": arguments}
    return {"id": call.get("id") or spare_id, "type": "function", "function": function}


def assistant_turn(content: str, reasoning: str, reply: Reply) -> Message:
    turn: Message = {"role": "assistant", "content": content}
    if reasoning:
        turn["reasoning_content"] = reasoning
    if reply.tool_calls:
        turn["tool_calls"] = list(reply.tool_calls)
    return turn
