"""The interface of a language model, and the requests and replies that pass through it.

Replies cost time or money, so each is stored and never requested twice. A stored reply is found by
`LanguageModel.identity` and `Request.identity`. If either changes its value, users pay for all their replies again.
"""

import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from dj_resources.compute import Compute

if TYPE_CHECKING:
    from tokenizers import Tokenizer


class Message(NamedTuple):
    """One turn of a chat. The role is `system`, `user`, `assistant` or `tool`."""

    role: str
    content: str


class Sampling(NamedTuple):
    """The settings that decide how a model picks its tokens. A temperature of 0 always picks the likeliest."""

    max_tokens: int
    """The most tokens that the reply may have."""
    temperature: float = 0
    seed: int | None = None
    parameters: Mapping[str, Any] = {}
    """Further settings, such as `top_p`, which reach the backend unchanged."""


class RequestImage(NamedTuple):
    """An image that the model is shown."""

    key: str
    """Stands for the image in the key of the stored reply."""
    read_jpeg: Callable[[], bytes]


PROBE_MESSAGE = Message("user", "Say OK.")
PROCESSOR_PARAMETER = "mm_processor_kwargs"
"""The parameter with the settings of a local model's image processor. vLLM has the same name for them."""


class Request(NamedTuple):
    """A chat for a model to continue.

    `opening`, `schema` and `constrain_locally` are hints: they help a model to do what the messages already ask, and a
    backend that cannot use them ignores them.
    """

    messages: tuple[Message, ...]
    sampling: Sampling
    opening: str = ""
    """The text that the reply should begin with."""
    schema: Mapping[str, Any] | None = None
    """The JSON Schema that the reply should follow."""
    shared_messages: int = -1
    """Where the messages end that are the same for every row. By default, only the last message is the row's own."""
    message_details: Mapping[int, Mapping[str, Any]] = {}
    """What messages have besides a role and a content, by position: `tool_calls`, or a result's `tool_call_id`."""
    tools: tuple[Mapping[str, Any], ...] = ()
    """The definitions of the tools that the model may call."""
    constrain_locally: bool = False
    """Whether a local model is held to `schema` too, as a server is. Such a request has no `opening`."""
    images: Mapping[int, tuple[RequestImage, ...]] = {}
    """The images that come before the content of messages, by the message's position."""

    def as_probe(self) -> "Request":
        """Return the request with a trivial message in place of the row's own, to find out if a fault lies there."""
        messages = (*self.messages[: self.shared_messages], PROBE_MESSAGE)
        return self._replace(messages=messages, message_details={}, tools=(), images={})

    def openai_messages(self) -> list[dict[str, Any]]:
        """Return the messages with their details, in the format of OpenAI's chat completions."""
        return [
            {"role": message.role, "content": self._openai_content(position), **self.message_details.get(position, {})}
            for position, message in enumerate(self.messages)
        ]

    def _openai_content(self, position: int) -> str | list[dict[str, Any]]:
        text = self.messages[position].content
        if position not in self.images:
            return text
        parts: list[dict[str, Any]] = []
        for image in self.images[position]:
            url = f"data:image/jpeg;base64,{base64.b64encode(image.read_jpeg()).decode()}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
        return [*parts, {"type": "text", "text": text}]

    def identity(self) -> list[Any]:
        """Return the JSON value whose hash is the key of this request's stored reply.

        The names and the order here are part of the storage format, and must not follow a rename of a Python field.
        A new setting may appear only when it differs from its default. The hints are not part of the key.
        """
        messages = [[message.role, message.content] for message in self.messages]
        sampling = {
            "max_tokens": self.sampling.max_tokens,
            "temperature": self.sampling.temperature,
            "seed": self.sampling.seed,
            "parameters": self.sampling.parameters,
        }
        identity: list[Any] = [messages, sampling]
        if self.message_details or self.tools:
            identity.append({"details": sorted(self.message_details.items()), "tools": self.tools})
        if self.images:
            keys = [[position, [image.key for image in self.images[position]]] for position in sorted(self.images)]
            identity.append({"images": keys})
        return identity


_STORED_NAME_BY_REPLY_FIELD = {
    "text": "text",
    "cut_off": "cut_off",
    "too_long": "too_long",
    "prompt_tokens": "prompt_tokens",
    "completion_tokens": "completion_tokens",
    "refused": "refused",
    "reasoning": "reasoning",
    "tool_calls": "tool_calls",
}
"""The names on the right are part of the storage format, and must not follow a rename of a Python field."""
_STORED_ONLY_IF_SET = ("reasoning", "tool_calls")


class Reply(NamedTuple):
    """What a model answered to one request."""

    text: str
    cut_off: bool = False
    """True if the token limit ended the reply before the model did."""
    too_long: bool = False
    """True if the request does not fit the model's context. The text is then empty, unless it is `cut_off` where the
    context ended, or `refused`."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    refused: bool = False
    """True if the server rejected this request although it accepts others. The text is then its error message."""
    reasoning: str = ""
    """The model's thinking, if the server gave it apart from the text."""
    tool_calls: Sequence[Mapping[str, Any]] = ()
    """The model's calls of `Request.tools`, in OpenAI's format."""

    @property
    def should_be_stored(self) -> bool:
        """Whether to store it as soon as it arrives. A refusal that cost nothing is not, nor is an `is_empty` reply."""
        if self.refused:
            return bool(self.prompt_tokens or self.completion_tokens)
        return bool(self.text or self.tool_calls or self.cut_off)

    @property
    def is_empty(self) -> bool:
        """True if the model read the request, and ended its reply without writing anything."""
        return not (self.text or self.tool_calls or self.cut_off or self.too_long or self.refused)

    def ended_early(self, request: Request) -> bool:
        """Return whether the reply was cut off short of the request's limit, which means that the server lowered it."""
        limit = request.sampling.parameters.get("max_completion_tokens") or request.sampling.max_tokens
        # Servers differ by one in how they count, and some do not count at all.
        return self.cut_off and 0 < self.completion_tokens < int(limit) - 1

    @property
    def text_without_thinking(self) -> str:
        """The text without a reasoning model's `<think>` block.

        Either tag may be missing: the chat template can write the opening tag, and the token limit can cut off the
        closing one.
        """
        after_last_block = self.text.rpartition("</think>")[2]
        return re.sub(r"(?ms)^\s*<think>.*", "", after_last_block)

    # `Reply` is public, so these spellings have to keep working.
    @property
    def is_lasting(self) -> bool:
        """An alias of `should_be_stored`."""
        return self.should_be_stored

    @property
    def spoken(self) -> str:
        """An alias of `text_without_thinking`."""
        return self.text_without_thinking

    def to_stored(self) -> dict[str, Any]:
        """Return the reply as the JSON object that is stored."""
        stored = {stored_name: getattr(self, field) for field, stored_name in _STORED_NAME_BY_REPLY_FIELD.items()}
        return {name: value for name, value in stored.items() if value or name not in _STORED_ONLY_IF_SET}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Reply":
        """Rebuild a reply from a stored JSON object. Unknown names are ignored, and missing ones get their default."""
        values = {field: stored[name] for field, name in _STORED_NAME_BY_REPLY_FIELD.items() if name in stored}
        return cls(**values)


Deliver = Callable[[Request, Reply], None]
"""The callback that receives each reply, together with the request that it answers."""


class LanguageModel(ABC):
    """The base class of every model backend.

    Most commands create the recipe's models without using them, so `__init__` must not load weights or use the network.
    """

    name: str
    """What error messages and warnings call the model."""
    takes_schemas: ClassVar[bool] = False
    """Whether the backend can make a reply follow `Request.schema`."""
    takes_images: ClassVar[bool] = False
    """Whether the backend sends `Request.images` to its model. If not, a step that has images refuses it."""

    @abstractmethod
    def identity(self) -> str:
        """Return the string under which this model's replies are stored.

        It must change when the same request could get another reply, and stay the same when the model only moves to
        another address or folder.
        """

    def tokenizer(self) -> "Tokenizer | None":
        """Return the model's own tokenizer, or None if the backend has no access to it."""
        return None

    def distrusts(self, request: Request, reply: Reply) -> bool:
        """Return whether a reply that the first release stored shows one of that release's faults.

        Such a request is asked once more. Replies that were stored since are always trusted.
        """
        return False

    @abstractmethod
    def complete(self, requests: Iterable[Request], compute: Compute, deliver: Deliver) -> None:
        """Answer every request, and call `deliver` with each reply as it arrives, in any order and on any thread.

        `requests` may be a long stream, so take from it only as fast as requests can be sent. If iterating it or
        calling `deliver` raises, send nothing more, but still deliver the replies that are already on their way.
        """
