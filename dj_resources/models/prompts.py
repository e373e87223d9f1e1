"""Turns a chat request into the token ids that a local model reads."""

from typing import Any, NamedTuple

from dj_resources.errors import UserError
from dj_resources.models.base import Request

CONTENT_PLACEHOLDER = "\0"
"""Stands for each message's content while the chat template is rendered. No template has this character itself."""


class Prompt(NamedTuple):
    """A request together with its token ids."""

    request: Request
    ids: list[int]


def prompt_ids(tokenizer: Any, request: Request) -> list[int]:
    """Return the token ids of the request's messages in the model's chat template, followed by the reply's opening.

    The template and the messages are encoded separately, so that a document which spells out a control token, such as
    `<|im_end|>`, is read as plain text and cannot end its own message.
    """
    *before_each_message, after_messages = _template_around_messages(tokenizer, request)
    ids: list[int] = []
    for template_text, message in zip(before_each_message, request.messages, strict=True):
        ids += tokenizer.encode(template_text, add_special_tokens=False)
        ids += tokenizer.encode(message.content, add_special_tokens=False, split_special_tokens=True, verbose=False)
    ids += tokenizer.encode(after_messages + request.opening, add_special_tokens=False)
    return ids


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
