"""The settings of a `generate` step."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, model_validator

from dj_assets.fields.names import NewField
from dj_assets.fields.templates import Template, template_fields
from dj_assets.settings import RecipeError, Settings, unknown_name_message
from dj_assets.stages.generate.schema_parsing import JsonSchema, parse_schema
from dj_assets.values import Parameters, Quoted, Share, Text, as_boolean

SAMPLING_TEMPERATURE = 0.8
LIST_OF_STRINGS = {"type": "array", "items": {"type": "string"}}


def _parse_explode(value: Any) -> Any:
    if isinstance(value, Quoted) or as_boolean(value) is None:
        return value
    return as_boolean(value)


def _require_text(value: Any) -> Any:
    if isinstance(value, dict):
        raise RecipeError('YAML reads a value that starts with a brace as a mapping. Put it in quotes, as "{text}".')
    if isinstance(value, str) and not value.strip():
        raise RecipeError("this is empty. Fill it in, or remove it.")
    return value


Prompt = Annotated[Template, BeforeValidator(_require_text)]


class GenerateConfig(Settings):
    """These settings say what a language model is asked about each row, and where its reply goes."""

    hashed_if_set = frozenset({"images", "max_image_side"})

    model: Text
    """This is the model to ask, by its name under `models`."""
    prompt: Prompt | None = None
    """This is the user's message. `{name}` stands for a field of the row, and `{{` and `}}` for braces. A row that
    lacks a field is set aside. Only `into: messages` can do without a prompt."""
    system: Prompt | None = None
    """This is sent as a system message. It may name fields too."""
    into: NewField = "text"
    """The reply becomes the row's `text`, or the field of this name. With `messages`, it becomes the next turn of the
    row's conversation."""
    images: bool = False
    """If true, the model is shown the row's images too. A row without one is set aside, unless it is a conversation
    that gets a new turn."""
    max_image_side: Annotated[int, Field(ge=32, le=16384)] = 1024
    """An image is sent upright and as a JPEG, with its longer side shrunk to at most this many pixels."""

    reply_schema: Annotated[JsonSchema | None, BeforeValidator(parse_schema)] = Field(None, alias="schema")
    """The reply has to be JSON that fits this JSON Schema. The model is shown it, and is held to it where that is
    possible."""
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    """If a reply does not fit `schema`, the model is told why and asked again, up to this many times."""

    samples: Annotated[int, Field(ge=1, le=1024)] = 1
    """The model is asked this many times about each row. With more than one, each reply becomes a row of its own."""
    explode: Annotated[bool | Text, BeforeValidator(_parse_explode)] = False
    """With `true`, the reply is a list, and each item becomes a row. Without `schema`, it is a list of strings. If the
    reply is an object, give the name of the member that has the list."""
    replace_answer: bool = False
    """With `into: messages`, leave out what follows the user's last message, so that the model answers it anew."""
    keep_cut_off: bool = False
    """Keep a text that reached `max_tokens`. By default its row is set aside."""

    max_tokens: PositiveInt = 1024
    """A reply has at most this many tokens, including any thinking."""
    temperature: NonNegativeFloat | None = None
    """The model samples at this temperature. The default is 0, or 0.8 with several `samples`."""
    seed: int | None = None
    """This seeds the sampling. Each of a row's `samples` gets a seed that is derived from it."""
    parameters: Parameters = Field(default_factory=dict)
    """These are added to each request to a server as they are. A local model takes `top_k`, `top_p`, `min_p` and
    `repetition_penalty`, and settings for its image processor under `mm_processor_kwargs`."""

    min_yield: Share = 0.3
    """A run stops, and shows some replies, if less than this share of its first 20 replies is usable. It also stops
    after 100 unusable replies in a row. Set this to 0 to turn both off."""

    @property
    def adds_turn(self) -> bool:
        return self.into == "messages"

    @property
    def makes_children(self) -> bool:
        """Whether the rows that it gives have keys of their own."""
        return self.samples > 1 or bool(self.explode)

    @property
    def sampling_temperature(self) -> float:
        if self.temperature is not None:
            return self.temperature
        return SAMPLING_TEMPERATURE if self.samples > 1 else 0.0

    @property
    def json_schema(self) -> JsonSchema | None:
        """What the reply has to fit, if it is JSON."""
        if self.reply_schema is None and self.explode:
            return LIST_OF_STRINGS
        return self.reply_schema

    @property
    def templates(self) -> dict[str, str]:
        """Those of `system` and `prompt` that are set, by the setting's name."""
        return {name: text for name, text in (("system", self.system), ("prompt", self.prompt)) if text is not None}

    @property
    def fields_read(self) -> list[str]:
        return list(dict.fromkeys(name for text in self.templates.values() for name in template_fields(text)))

    @model_validator(mode="after")
    def _check_prompt(self) -> Self:
        if self.adds_turn:
            return self
        if self.prompt is None:
            raise RecipeError('give a prompt, as prompt: "Rewrite plainly: {text}"')
        if not self.fields_read and not self.images:
            raise RecipeError("the model would see nothing of the row. Put {text} or a field where it goes.", "prompt")
        if self.replace_answer:
            raise RecipeError("this applies to conversations. Add into: messages, or remove it.", "replace_answer")
        return self

    @model_validator(mode="after")
    def _check_image_side(self) -> Self:
        if not self.images and "max_image_side" not in self.unhashed_defaults():
            raise RecipeError("this applies to images. Add images: true, or remove it.", "max_image_side")
        return self

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        if self.samples > 1 and self.temperature == 0:
            raise RecipeError("at 0, all the samples of a row would be the same. Raise it or remove it.", "temperature")
        if self.keep_cut_off and self.json_schema is not None:
            raise RecipeError("JSON that is cut off cannot be read. Remove this, and raise max_tokens.", "keep_cut_off")
        return self

    @model_validator(mode="after")
    def _check_explode(self) -> Self:
        if not self.explode:
            return self
        if self.adds_turn:
            raise RecipeError("a turn is not a list. For several answers to a conversation, use samples.", "explode")
        list_schema = self.json_schema or {}
        if isinstance(self.explode, str):
            members = list_schema.get("properties", {})
            if self.explode not in members:
                raise RecipeError(unknown_name_message("property of schema", self.explode, members), "explode")
            list_schema = members[self.explode] if isinstance(members[self.explode], dict) else {}
        if "array" not in list_schema.get("type", "array"):
            raise RecipeError("the schema has no list here. Name a property that has type: array.", "explode")
        return self
