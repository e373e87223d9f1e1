"""Builds the requests about a batch of rows.

Replies are stored by their request, so any change to the words or the seeds here has users pay for them again.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.fields.reading import read_field
from dj_assets.fields.templates import fill_values, template_fields
from dj_assets.media.files import BrokenMedia, files_by_row
from dj_assets.rows.chats import Chat, content_text
from dj_assets.rows.chats import Message as ChatMessage
from dj_assets.stages.generate.config import GenerateConfig
from dj_assets.stages.generate.conversations import (
    HAS_MEDIA,
    CannotContinue,
    conversation_to_continue,
    media_parts,
    read_chats,
    request_details,
)
from dj_assets.stages.generate.images import place_images, read_images
from dj_assets.stages.generate.model_schemas import shown_schema, without_other_properties
from dj_assets.store.hashing import hash_name
from dj_resources.compute import Compute
from dj_resources.models import Message, Request, RequestImage, Sampling

SCHEMA_INSTRUCTION = "Reply with nothing but JSON that fits this JSON Schema:\n"
RETRY_INSTRUCTION = "That cannot be used, because {fault}. Reply again, with nothing but the JSON that was asked for."
SEED_LIMIT = 2**31
"""Some servers take no larger seed."""


class RowPrompt(NamedTuple):
    """What is asked about one row."""

    requests: tuple[Request, ...] = ()
    """One for each sample. There are none if the row cannot be asked about."""
    reject_reason: str | None = None
    chat: Chat | None = None
    """The conversation that the reply is added to, if it is added to one."""


class PromptBuilder:
    def __init__(self, config: GenerateConfig, compute: Compute) -> None:
        self._config = config
        self._compute = compute
        self._shown_schema = config.json_schema and shown_schema(config.json_schema)
        self._enforced_schema = self._shown_schema and without_other_properties(self._shown_schema)
        self._samplings = [
            Sampling(config.max_tokens, config.sampling_temperature, _seed_of(config.seed, sample), config.parameters)
            for sample in range(config.samples)
        ]
        self._has_fixed_system = config.system is not None and not template_fields(config.system)

    def build(self, rows: pa.RecordBatch, is_guess: bool = False) -> Iterator[RowPrompt]:
        """Yield the prompt of each row. For a guess, the row's text stands in for any field that it lacks so far."""
        columns = {name: read_field(rows, name).to_list() for name in ("text", *self._config.fields_read)}
        chats = read_chats(rows) if self._config.adds_turn else [None] * rows.num_rows
        has_unseen_media = self._find_unseen_media(rows)
        for index, (chat, images) in enumerate(zip(chats, self._read_images(rows), strict=True)):
            if has_unseen_media[index]:
                yield RowPrompt(reject_reason=HAS_MEDIA)
                continue
            if isinstance(images, BrokenMedia):
                yield RowPrompt(reject_reason=f"its image cannot be read: {images}")
                continue
            if self._config.images and not images and chat is None:
                yield RowPrompt(reject_reason="the row has no image")
                continue
            values = {name: column[index] for name, column in columns.items()}
            missing = [name for name, value in values.items() if value is None]
            if missing and not is_guess:
                yield RowPrompt(reject_reason=f'no field "{missing[0]}"')
                continue
            try:
                yield self._build_one(values | dict.fromkeys(missing, values["text"]), chat, images)
            except CannotContinue as error:
                yield RowPrompt(reject_reason=str(error))

    def _find_unseen_media(self, rows: pa.RecordBatch) -> list[bool]:
        """Return whether each row has media that a new turn would be about, and that the model is not shown."""
        if not self._config.adds_turn or not arrays.has_content(rows, "_media"):
            return [False] * rows.num_rows
        if not self._config.images:
            return [size > 0 for size in arrays.lengths(rows["_media"])]
        pairs = zip(files_by_row(rows, "audio"), files_by_row(rows, "video"), strict=True)
        return [bool(audio or video) for audio, video in pairs]

    def _read_images(self, rows: pa.RecordBatch) -> Iterable[Sequence[RequestImage] | BrokenMedia]:
        if not self._config.images:
            return [()] * rows.num_rows
        return read_images(rows, self._config.max_image_side, self._compute)

    def _build_one(self, values: dict[str, str], chat: Chat | None, images: Sequence[RequestImage]) -> RowPrompt:
        filled = {name: fill_values(template, values) for name, template in self._config.templates.items()}
        prompt = filled.get("prompt", values["text"] if chat is None else None)
        chat = conversation_to_continue(chat, prompt, self._config.replace_answer)
        messages = _with_system(chat.messages, filled.get("system"))
        placed_images: dict[int, tuple[RequestImage, ...]] = {}
        if self._config.images:
            messages, placed_images = place_images(messages, images)
        elif any(map(media_parts, chat.messages)):
            raise CannotContinue(HAS_MEDIA)
        if self._shown_schema is not None:
            schema_text = json.dumps(self._shown_schema, ensure_ascii=False)
            messages = _with_instruction(messages, SCHEMA_INSTRUCTION + schema_text)
        plain_messages = tuple(Message(message["role"], content_text(message)) for message in messages)
        has_own_system = chat.messages[0]["role"] == "system"
        request = Request(
            plain_messages,
            self._samplings[0],
            schema=self._enforced_schema,
            constrain_locally=True,
            shared_messages=int(self._has_fixed_system and not has_own_system),
            message_details=request_details(messages),
            tools=tuple(chat.tools),
            images=placed_images,
        )
        return RowPrompt(tuple(request._replace(sampling=sampling) for sampling in self._samplings), chat=chat)


def retry_request(request: Request, answer: str, fault: str) -> Request:
    """Return the request that shows the model its answer, and says what is wrong with it."""
    correction = (Message("assistant", answer), Message("user", RETRY_INSTRUCTION.format(fault=fault)))
    return request._replace(messages=request.messages + correction)


def _seed_of(seed: int | None, sample: int) -> int | None:
    """A sample's seed does not depend on how many there are, so raising `samples` asks only for the new ones."""
    if sample == 0:
        return seed
    return hash_name(f"{seed} {sample}") % SEED_LIMIT


def _with_system(messages: list[ChatMessage], system: str | None) -> list[ChatMessage]:
    """Many chat templates take only one system message, so the step's is joined to the conversation's own."""
    if system is None:
        return messages
    if messages[0]["role"] == "system":
        return [{"role": "system", "content": f"{system}\n\n{content_text(messages[0])}"}, *messages[1:]]
    return [{"role": "system", "content": system}, *messages]


def _with_instruction(messages: list[ChatMessage], instruction: str) -> list[ChatMessage]:
    """The instruction goes first, where a server can cache it. If it comes last, a small model copies the schema."""
    last = messages[-1]
    if last["role"] == "user":
        return [*messages[:-1], last | {"content": f"{instruction}\n\n{content_text(last)}"}]
    return [*messages, {"role": "user", "content": instruction}]
