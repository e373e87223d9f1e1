"""Turns a chat request into the token ids that a local model reads."""

import copy
import json
from functools import partial
from typing import Any, NamedTuple

from dj_resources.errors import UserError
from dj_resources.models.base import Request

CONTENT_PLACEHOLDER = "\0"
"""Stands for each message's content while the chat template is rendered. No template has this character itself."""
LEAD_IN = "\0"
"""A character that tokenizers do not merge with what follows it."""


class Prompt(NamedTuple):
    """A request together with its token ids."""

    request: Request
    ids: list[int]


def prompt_ids(tokenizer: Any, request: Request) -> list[int]:
    """Return the token ids of the request's messages in the model's chat template, followed by the reply's opening.

    The chat is encoded as one text, as in the model's training. But if a document spells out a control token, such as
    `<|im_end|>`, the messages are encoded apart from the template, so that it is read as plain text and cannot end its
    own message.
    """
    if request.message_details or request.tools:
        return _prompt_ids_with_tools(tokenizer, request)
    first_part, *template_parts = _template_around_messages(tokenizer, request)
    template_parts[-1] += request.opening
    contents = [message.content for message in request.messages]
    later_parts = list(zip(contents, template_parts, strict=True))
    if not any(spells_control_token(tokenizer, content) for content in contents):
        return _encode(tokenizer, first_part + "".join(content + template for content, template in later_parts))

    ids = _encode(tokenizer, first_part)
    for content, template in later_parts:
        ids += _encode_continuation(tokenizer, content, as_plain_text=True)
        ids += _encode_continuation(tokenizer, template, as_plain_text=False)
    return ids


def spells_control_token(tokenizer: Any, text: str) -> bool:
    return _encode(tokenizer, text) != _encode(tokenizer, text, as_plain_text=True)


def _prompt_ids_with_tools(tokenizer: Any, request: Request) -> list[int]:
    """A template rewrites calls and results, so they cannot be encoded apart from it."""
    import jinja2

    messages = [_with_parsed_arguments(message) for message in request.openai_messages()]
    as_text = json.dumps([messages, request.tools], ensure_ascii=False)
    if spells_control_token(tokenizer, as_text):
        raise UserError("a conversation with tools spells out one of the model's control tokens.")
    render = partial(tokenizer.apply_chat_template, tokenize=False, add_generation_prompt=True)
    try:
        rendered: str = render(messages, tools=list(request.tools) or None)
    except (jinja2.TemplateError, TypeError) as error:
        raise UserError(f"the model's chat template refuses these messages: {error}.") from None
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    names = [str(each.get("function", each).get("name", "")) for each in (*calls, *request.tools)]
    contents = "".join(message.content for message in request.messages)
    if any(rendered.count(name) <= contents.count(name) for name in names):
        raise UserError("the model's chat template leaves out tools and their calls.")
    return _encode(tokenizer, rendered + request.opening)


def _with_parsed_arguments(message: dict[str, Any]) -> dict[str, Any]:
    """Servers take a call's arguments as a string of JSON, and chat templates take them as an object."""
    if "tool_calls" not in message:
        return message
    calls = copy.deepcopy(message["tool_calls"])
    for call in calls:
        try:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        except ValueError:
            raise UserError("the arguments of a call are not JSON.") from None
    return message | {"tool_calls": calls}


def _encode(tokenizer: Any, text: str, as_plain_text: bool = False) -> list[int]:
    ids: list[int] = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=as_plain_text, verbose=False)
    return ids


def _encode_continuation(tokenizer: Any, text: str, as_plain_text: bool) -> list[int]:
    """Encode a text that follows another, without the space that a SentencePiece tokenizer puts before a new one."""
    lead_ids = _encode(tokenizer, LEAD_IN)
    ids = _encode(tokenizer, LEAD_IN + text, as_plain_text)
    if ids[: len(lead_ids)] == lead_ids:
        return ids[len(lead_ids) :]
    return _encode(tokenizer, text, as_plain_text)


def _template_around_messages(tokenizer: Any, request: Request) -> list[str]:
    """Return the text that the chat template puts before each message's content, and then the text after the last."""
    import jinja2

    placeholders = [{"role": message.role, "content": CONTENT_PLACEHOLDER} for message in request.messages]
    try:
        rendered: str = tokenizer.apply_chat_template(placeholders, tokenize=False, add_generation_prompt=True)
    except jinja2.TemplateError as error:
        raise UserError(f"the model's chat template refuses these messages: {error}. Remove system.") from None
    if rendered.count(CONTENT_PLACEHOLDER) != len(placeholders):
        raise UserError("the model's chat template does not take each message once. Remove system, or serve it.")
    return rendered.split(CONTENT_PLACEHOLDER)
