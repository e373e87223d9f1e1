"""Settings for the resources: compute and models."""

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
from dj_assets.settings import Mistake, Settings, unknown_name_message
from dj_assets.values import Location, Plain, Text

DEVICES = ("auto", "cpu", "cuda", "mps")
KINDS_OF_MODEL = {
    "local": {"local", "revision", "batch_size"},
    "custom": {"backend", "model", "options"},
    "served": {"url", "model", "api_key_env", "concurrency", "timeout", "retry_seconds"},
}
"""Each with the settings that not all kinds have."""


def _auto(value: Any) -> Any:
    return None if value == "auto" else value


def _enough(memory: ByteSize) -> ByteSize:
    if memory < 1_000_000:
        raise Mistake(f"this is only {memory:d} bytes. Add a unit, as in 2GB.")
    return memory


def _variable_name(name: str) -> str:
    # The value is not quoted back: it is probably the key itself.
    if not name.isidentifier() or (len(name) > 24 and not name.isupper()):
        raise Mistake("write the name of the environment variable that holds the key, such as LLM_KEY.")
    return name


def _device(name: str) -> str:
    if not re.fullmatch(r"cuda:\d+(,\d+)*", name) and name not in DEVICES:
        raise Mistake(unknown_name_message("device", name, DEVICES) + ' For some of the GPUs, write "cuda:0,2".')
    return name


class ComputeSettings(Settings):
    """What a run may use. Nothing here makes a result stale, and only a model's output can depend on it."""

    workers: Annotated[PositiveInt | None, BeforeValidator(_auto, PositiveInt | Literal["auto"])] = None
    """Threads: without it, or with `auto`, one for each core. Capped at the cores, and at one for each 32 MiB of
    `memory`."""
    memory: Annotated[ByteSize, AfterValidator(_enough)] = ByteSize(2_000_000_000)
    """What batches, sorts and lookup tables may take before they go to disk. Python and its libraries take about 0.4 GB
    more; models and tokenizer training are outside it."""
    device: Annotated[str, AfterValidator(_device)] = "auto"
    """For local models: `cuda` (every GPU that the process sees), `cuda:0,2`, `mps` or `cpu`. `auto` takes the first of
    these that is there."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """For local models. `auto` is `float32` on the CPU, `bfloat16` on CUDA from Ampere on, and else `float16`."""


class Budget(Settings):
    """The most that one run may spend."""

    requests: NonNegativeInt | None = None
    """Requests whose replies are not stored yet."""
    tokens: NonNegativeInt | None = None
    """Tokens sent and received."""


class ModelSettings(Settings):
    """A language model. It has `local`, or `url` and `model`, or `backend` and `model`."""

    local: Text | None = None
    """A chat model on the Hugging Face hub, or a folder."""
    revision: Text | None = None
    """For a local model: its revision on the hub, if not the cached one."""
    batch_size: PositiveInt = 32
    """For a local model. It halves when memory runs out."""

    url: Location | None = None
    """An OpenAI-compatible server, by its base URL or its `/chat/completions` URL."""
    model: Text | None = None
    """The name that the server or the backend knows it by."""
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    """For a server: the variable that holds the key. No other key is ever sent."""
    concurrency: PositiveInt = 16
    """For a server: requests in flight, across all pieces."""
    timeout: PositiveFloat = 600
    """For a server: seconds to wait for one reply."""
    retry_seconds: PositiveFloat = 900
    """For a server: how long to go on trying one request."""

    backend: Text | None = None
    """A subclass of `LanguageModel`, as `module:Class`."""
    options: Plain = Field(default_factory=dict)
    """The backend's keyword arguments."""

    tokenizer: Text | None = None
    """A hub name or a path, to count tokens with. Without it a local model's own is used, or they are estimated by
    script."""
    budget: Budget | None = None
    """A limit on what it is asked."""

    @model_validator(mode="after")
    def _of_one_kind(self, info: ValidationInfo) -> Self:
        if self.backend and not (self.model or self.local):
            raise Mistake('"model" is missing. Add the name that the backend is to be given.')
        if not self.local and not ((self.url or self.backend) and self.model):
            raise Mistake("a model needs either local (a hub name or a folder), or url and model.")
        kind = "local" if self.local else "custom" if self.backend else "served"
        for name in sorted(self.model_fields_set - KINDS_OF_MODEL[kind] - {"local", "tokenizer", "budget"}):
            raise Mistake(f"this does not apply to a {kind} model. Remove it.", name)
        if self.backend:
            find_backend(self.backend, self.options, (info.context or {}).get("folder", Path.cwd()))
        if self.url and not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[^\s?#]*)?", self.url):
            raise Mistake(
                "write a URL such as http://localhost:8000/v1, with no query. A key goes in api_key_env.", "url"
            )
        return self
