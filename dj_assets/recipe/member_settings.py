"""The compound settings of a blend's member, such as `subset` and `budget`, each with its short forms.

A member is one of the things that a blend mixes. A sample's number is its position in the member's split, from zero.
"""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from dj_assets.settings import RecipeError, Settings
from dj_assets.values import Location, Size, StringList, Text

Unit = Literal["samples", "tokens", "bytes"]

COUNT_PATTERN = re.compile(r"(?P<number>\d+(?:\.\d+)?(?:e\d\d?)?) ?(?P<suffix>[kmbt]?)")
COUNT_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
ENERGON_PROTOCOLS = ("file", "msc", "s3", "gs", "gcs")
SAMPLE_NUMBER = re.compile(r"\d+")
PERCENTAGE = re.compile(r"\d*\.?\d+%")


def _parse_count(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = COUNT_PATTERN.fullmatch(value.lower().replace("_", ""))
    if not match:
        raise RecipeError(f'found "{value}". Write a number such as 50000, 300M, 1.5B or 2T.')
    return round(float(match["number"]) * COUNT_SUFFIXES[match["suffix"]])


def _validate_protocol(location: str) -> str:
    protocol, _, _ = location.rpartition("://")
    if protocol and protocol not in ENERGON_PROTOCOLS:
        raise RecipeError(f"Energon cannot read {protocol}://. Write a path, or a msc://, s3:// or gs:// URL.")
    return location


WrittenCount = PositiveInt | Annotated[str, Field(pattern="^[0-9]")]
Count = Annotated[PositiveInt, BeforeValidator(_parse_count, json_schema_input_type=WrittenCount)]
"""A positive whole number, which may be written as `300M` or `1.5B`."""
EnergonPath = Annotated[Location, AfterValidator(_validate_protocol)]
"""A path, or a URL that Energon can read."""


class Range(NamedTuple):
    """A part of a member's samples: positions `first` up to `last`, narrowed to the shares from `low` to `high`.

    The recipe gives either the positions or the shares. A range has both once an outer blend has taken its own share.
    """

    first: int = 0
    last: int | None = None
    """The position after the last sample, or None for the end."""
    low: float = 0.0
    high: float = 1.0
    is_absolute: bool = False
    """Whether the recipe gives it in sample numbers."""

    def within(self, outer: "Range") -> "Range":
        """Return what is left when an outer blend takes its share. The arithmetic is Energon's, to the last bit."""
        width = self.high - self.low
        return self._replace(low=self.low + outer.low * width, high=self.low + outer.high * width)

    def bounds(self, samples: int) -> tuple[int, int]:
        """Return the position of the first sample and the position after the last, for a member of this many
        samples."""
        end = samples if self.last is None else self.last
        count = end - self.first
        return self.first + int(count * self.low), self.first + int(count * self.high)


def _parse_range(value: Any) -> Range:
    form_error = RecipeError("write two sample numbers or two percentages, as [100, 200], [100, end] or [20%, 80%].")
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise form_error
    start, end = (str(bound).strip() for bound in value)

    if SAMPLE_NUMBER.fullmatch(start) and (end == "end" or SAMPLE_NUMBER.fullmatch(end)):
        parsed = Range(first=int(start), last=None if end == "end" else int(end), is_absolute=True)
        is_empty = parsed.last is not None and parsed.first >= parsed.last
    elif PERCENTAGE.fullmatch(start) and (end == "end" or PERCENTAGE.fullmatch(end)):
        parsed = Range(low=_parse_percentage(start), high=1.0 if end == "end" else _parse_percentage(end))
        is_empty = parsed.low >= parsed.high
    else:
        raise form_error

    if parsed.high > 1:
        raise RecipeError(f"{end} is more than all of it. Write at most 100%.")
    if is_empty:
        raise RecipeError(f"nothing lies from {start} up to {end}. Put the smaller one first.")
    return parsed


def _parse_percentage(text: str) -> float:
    return float(text.removesuffix("%")) / 100


WrittenRange = Annotated[list[int | str], Field(min_length=2, max_length=2)]


class Subset(Settings):
    """A part of a member's samples. A subset around another takes its share of what the inner one leaves.

    The range may be written by itself.
    """

    short_form = WrittenRange

    range: Annotated[Range, PlainValidator(_parse_range, json_schema_input_type=WrittenRange), PlainSerializer(list)]
    """Write two percentages or two sample numbers, which count from zero. The end is not included, so `[20%, 80%]`
    of 55 samples takes numbers 11 to 43. Sample numbers, as in `[100, 200]` and `[100, end]`, are only for a dataset
    or a join."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        return {"range": data} if isinstance(data, str | list) else data


class Exclude(Settings):
    """The samples and shards that a member leaves out. No shard is rewritten.

    A list by itself is `names`.
    """

    short_form = list[Text]

    names: StringList = ()
    """This lists the ids or keys of samples, and the file names of shards. An unknown id gives a warning, and an
    unknown shard gives an error."""
    file: Location | None = None
    """More names are read from this UTF-8 text file, one on each line."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        if isinstance(data, str):
            raise RecipeError(f"write [{data}] for one id or shard, or {{file: {data}}} for a list of them.")
        return {"names": data} if isinstance(data, list) else data


class Aux(Settings):
    """A dataset or a folder that a cooker, the trainer's function for crude samples, reads files from.

    The short forms are `photos`, `./prepared` and `filesystem://./files`.
    """

    short_form = Text

    dataset: Text | None = None
    """This names a dataset of this recipe."""
    path: EnergonPath | None = None
    """This is the path of an Energon dataset that was made outside this recipe."""
    fs_path: EnergonPath | None = None
    """This is the path of a plain folder of files."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        if data.startswith(("filesystem://", "filesystem+")):
            return {"fs_path": data.removeprefix("filesystem://").removeprefix("filesystem+")}
        return {"path": data} if "/" in data else {"dataset": data}

    @model_validator(mode="after")
    def _require_one_location(self) -> Self:
        if not _exactly_one(self.dataset, self.path, self.fs_path):
            raise RecipeError("write one of: a dataset's name, ./a/prepared/dataset, or filesystem://./a/folder.")
        return self


class Joiner(Settings):
    """The trainer's class or function that makes one sample from the joined ones. Only `verify` tries to import it.

    The short form is `my_project.samples:Pair`.
    """

    short_form = Text

    module: Text = Field(alias="__module__")
    """This is the module's name, as the trainer imports it."""
    class_: Text | None = Field(None, alias="__class__")
    """This names a `Sample` class in that module."""
    function: Text | None = Field(None, alias="__function__")
    """This names a function in that module, in place of a class."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        separator = ":" if ":" in data else "."
        module, _, name = data.rpartition(separator)
        # A class can go under `__function__` too: Energon asks only that it can be called, and then looks at its type.
        # A missing half becomes "?", so that the user gets the message of `_require_importable_name`.
        return {"__module__": module or "?", "__function__": name or "?"}

    @property
    def name(self) -> str:
        return self.class_ or self.function or ""

    @property
    def sample_type(self) -> str | None:
        """The class of the joined samples, or None for a function, which may return anything."""
        is_class = self.class_ or self.name[0].isupper()  # In the short form, only a capital letter tells them apart.
        return self.name if is_class else None

    @model_validator(mode="after")
    def _require_importable_name(self) -> Self:
        identifiers = [*self.module.split("."), self.name]
        is_importable = all(map(str.isidentifier, identifiers)) and not self.module.endswith(".py")
        if not (is_importable and _exactly_one(self.class_, self.function)):
            raise RecipeError("name one class or function as the trainer imports it, such as my_project.samples:Pair.")
        return self


class Budget(Settings):
    """The size of one epoch, and how often a sample may come in it.

    It has exactly one of `samples`, `tokens` and `bytes`.
    """

    samples: Count | None = None
    """An epoch has this many samples, as in `500k`."""
    tokens: Count | None = None
    """An epoch has this many tokens, as in `10B`."""
    bytes: Size | None = None
    """An epoch has this many bytes, as in `2TB`."""
    max_repetitions: PositiveFloat | None = None
    """A sample comes at most this many times in an epoch. What a member then cannot give is shared among the other
    members by their weights."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        if isinstance(data, str):
            raise RecipeError(f"say what it counts, as {{tokens: {data}}}. The others are bytes and samples.")
        return data

    @property
    def unit(self) -> Unit:
        if self.tokens:
            return "tokens"
        return "bytes" if self.bytes else "samples"

    @property
    def amount(self) -> int:
        """The size of an epoch, in `unit`."""
        return self.tokens or self.bytes or self.samples or 0

    @model_validator(mode="after")
    def _require_one_unit(self) -> Self:
        if not _exactly_one(self.samples, self.tokens, self.bytes):
            raise RecipeError("give one of tokens, bytes and samples, as {tokens: 10B, max_repetitions: 4}.")
        return self


def _exactly_one(*settings: object) -> bool:
    """Return whether exactly one of these settings is given."""
    return sum(setting is not None for setting in settings) == 1
