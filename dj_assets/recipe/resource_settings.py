"""The recipe's `compute` and `models` sections, which configure the resources that a run uses."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from dj_assets.recipe.backends import find_backend
from dj_assets.settings import RecipeError, Settings, unknown_name_message
from dj_assets.values import FreeformMapping, Location, Text

DEVICES = ("auto", "cpu", "cuda", "mps")
SETTINGS_BY_MODEL_KIND = {
    "local": {"local", "revision", "batch_size"},
    "custom": {"backend", "model", "options"},
    "served": {"url", "model", "api_key_env", "headers_env", "concurrency", "timeout", "retry_seconds"},
}
"""For each kind of model, the settings that apply to it besides `SHARED_MODEL_SETTINGS`."""
SHARED_MODEL_SETTINGS = {"local", "tokenizer", "budget"}
"""`local` is among them because any kind of model may set it to null."""
SERVER_URL = r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[^\s?#]*)?"
MIN_MEMORY_BYTES = 1_000_000
LONGEST_LOWERCASE_VARIABLE = 24
"""A value of `api_key_env` with more characters than this is taken for the key itself, unless it is all capitals."""


def _auto_as_none(value: Any) -> Any:
    return None if value == "auto" else value


def _check_memory(memory: ByteSize) -> ByteSize:
    if memory < MIN_MEMORY_BYTES:
        raise RecipeError(f"this is only {memory:d} bytes. Add a unit, as in 2GB.")
    return memory


def _check_variable_name(name: str) -> str:
    # The value is not quoted back: it is probably the key itself.
    looks_like_a_key = len(name) > LONGEST_LOWERCASE_VARIABLE and not name.isupper()
    if not name.isidentifier() or looks_like_a_key:
        raise RecipeError("write the name of the environment variable that holds the key, such as LLM_KEY.")
    return name


def _check_device(name: str) -> str:
    if not re.fullmatch(r"cuda:\d+(,\d+)*", name) and name not in DEVICES:
        raise RecipeError(unknown_name_message("device", name, DEVICES) + ' For some of the GPUs, write "cuda:0,2".')
    return name


class ComputeConfig(Settings):
    """What a run may use. Nothing here makes a result stale, and only a model's output can depend on it."""

    workers: Annotated[PositiveInt | None, BeforeValidator(_auto_as_none, PositiveInt | Literal["auto"])] = None
    """This sets how many threads or processes work at once. By default, or with `auto`, there is one for each core.
    There are never more than cores, or more than one for each 32 MiB of `memory`."""
    memory: Annotated[ByteSize, AfterValidator(_check_memory)] = ByteSize(2_000_000_000)
    """Batches, sorts and lookup tables may take this much memory before they go to disk. Python and its libraries
    take about 0.4 GB more. Models and the training of a tokenizer do not count towards it."""
    compress: Annotated[bool | None, BeforeValidator(_auto_as_none, bool | Literal["auto"])] = None
    """This says whether the text in the output's `.work` folder is compressed, to half its size. By default, or with
    `auto`, it is in a bucket. On a disk, where compressing makes a run slower, only the rows that are set aside are."""
    device: Annotated[str, AfterValidator(_check_device)] = "auto"
    """Local models run on this device: `cuda` (every GPU that the process sees), `cuda:0,2` (some of them), `mps` or
    `cpu`. `auto` takes the first of `cuda`, `mps` and `cpu` that the machine has."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Local models run at this precision. `auto` is `float32` on the CPU, `bfloat16` on CUDA GPUs from Ampere on,
    and `float16` on any other device."""
    tokenizer_library: Literal["auto", "tokenizers"] = "auto"
    """A `vocabulary` tokenizes text with this library. `auto` takes gigatoken, which is far faster, wherever that gives
    the same ids as Hugging Face's `tokenizers`."""


class ModelBudget(Settings):
    """The most requests and tokens that one run may spend on a model."""

    requests: NonNegativeInt | None = None
    """A run may send at most this many requests. Those whose replies are already stored do not count."""
    tokens: NonNegativeInt | None = None
    """A run may use at most this many tokens, counting both those sent and those received."""


class ModelConfig(Settings):
    """A language model. It has `local`, or `url` and `model`, or `backend` and `model`."""

    local: Text | None = None
    """This names a chat model to run on this machine, by its name on the Hugging Face hub or by its folder."""
    revision: Text | None = None
    """For a local model, this names the revision to take from the hub. By default, the cached one is used."""
    batch_size: PositiveInt = 32
    """A local model answers at most this many requests at once. The number is halved whenever memory runs out."""

    url: Location | None = None
    """This is the address of an OpenAI-compatible server, as its base URL or its `/chat/completions` URL."""
    model: Text | None = None
    """The server or the backend knows the model by this name."""
    api_key_env: Annotated[str, AfterValidator(_check_variable_name)] | None = None
    """This names the environment variable that holds the server's API key. No other key is ever sent."""
    headers_env: Annotated[str, AfterValidator(_check_variable_name)] | None = None
    """This names an environment variable that holds more headers for the server, as lines of `Name: value`."""
    concurrency: PositiveInt = 16
    """At most this many requests are sent to the server at once. Fewer are sent if they overfill its cache."""
    timeout: PositiveFloat = 600
    """The server has this many seconds to send the whole of its reply to one request."""
    retry_seconds: PositiveFloat = 900
    """A request to the server is retried for up to this many seconds after its first failure."""

    backend: Text | None = None
    """This names your own subclass of `LanguageModel`, as `module:Class`."""
    options: FreeformMapping = Field(default_factory=dict)
    """These are passed to the backend's class as keyword arguments."""

    tokenizer: Text | None = None
    """This names the tokenizer that counts tokens, by its name on the hub or by its path. By default a local model's
    own is used, and for other models the count is estimated from the text's writing system."""
    budget: ModelBudget | None = None
    """This limits the requests and tokens that one run may spend on this model."""

    @model_validator(mode="after")
    def _check_is_of_one_kind(self, info: ValidationInfo) -> Self:
        if self.backend and not (self.model or self.local):
            raise RecipeError('"model" is missing. Add the name that the backend is to be given.')
        has_provider = bool(self.url or self.backend)
        if not self.local and not (has_provider and self.model):
            raise RecipeError("a model needs either local (a hub name or a folder), or url and model.")
        kind = self._kind()
        misplaced = self.model_fields_set - SETTINGS_BY_MODEL_KIND[kind] - SHARED_MODEL_SETTINGS
        if misplaced:
            raise RecipeError(f"this does not apply to a {kind} model. Remove it.", min(misplaced))
        if self.backend:
            context = info.context or {}
            find_backend(self.backend, self.options, context.get("folder", Path.cwd()))
        if self.url and not re.fullmatch(SERVER_URL, self.url):
            raise RecipeError(
                "write a URL such as http://localhost:8000/v1, with no query. A key goes in api_key_env.", "url"
            )
        return self

    def _kind(self) -> str:
        if self.local:
            return "local"
        return "custom" if self.backend else "served"
