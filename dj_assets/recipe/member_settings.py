"""The settings that a blend's member can carry, each with its short forms."""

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

from dj_assets.settings import Mistake, Settings
from dj_assets.values import Location, Size, Text, Texts

Unit = Literal["samples", "tokens", "bytes"]
POWERS = {"": 0, "k": 3, "m": 6, "b": 9, "t": 12}


def _count(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?) ?([kmbt]?)", value.lower().replace("_", ""))
    if not found:
        raise Mistake(f'found "{value}". Write a number such as 50000, 300M, 1.5B or 2T.')
    return round(float(found[1]) * 10 ** POWERS[found[2]])


def _within_reach(location: str) -> str:
    if (protocol := location.rpartition("://")[0]) not in ("", "file", "msc", "s3", "gs", "gcs"):
        raise Mistake(f"Energon cannot read {protocol}://. Write a path, or a msc://, s3:// or gs:// URL.")
    return location


Count = Annotated[PositiveInt, BeforeValidator(_count, PositiveInt | Annotated[str, Field(pattern="^[0-9]")])]
EnergonPath = Annotated[Location, AfterValidator(_within_reach)]


class Range(NamedTuple):
    """Samples `first` to `last`, and then of those the part between two shares."""

    first: int = 0
    last: int | None = None
    low: float = 0.0
    high: float = 1.0
    is_absolute: bool = False

    def within(self, outer: "Range") -> "Range":
        """What is left when an outer level takes its share. The arithmetic is Energon's, to the last bit."""
        width = self.high - self.low
        return self._replace(low=self.low + outer.low * width, high=self.low + outer.high * width)

    def of(self, samples: int) -> tuple[int, int]:
        count = (samples if self.last is None else self.last) - self.first
        return self.first + int(count * self.low), self.first + int(count * self.high)


def _range(value: Any) -> Range:
    ends = [str(end).strip() for end in value] if isinstance(value, list | tuple) else []
    if re.fullmatch(r"\d+ (\d+|end)", " ".join(ends)) and len(ends) == 2:
        found = Range(int(ends[0]), None if ends[1] == "end" else int(ends[1]), is_absolute=True)
    elif re.fullmatch(r"\d*\.?\d+% (\d*\.?\d+%|end)", " ".join(ends)) and len(ends) == 2:
        low, high = (float(end.replace("end", "100").removesuffix("%")) / 100 for end in ends)
        found = Range(low=low, high=high)
    else:
        raise Mistake("write two sample numbers or two percentages, as [100, 200], [100, end] or [20%, 80%].")
    if found.high > 1:
        raise Mistake(f"{ends[1]} is more than all of it. Write at most 100%.")
    if found.low >= found.high or (found.last is not None and found.first >= found.last):
        raise Mistake(f"nothing lies from {ends[0]} up to {ends[1]}. Put the smaller one first.")
    return found


Ends = Annotated[list[int | str], Field(min_length=2, max_length=2)]


class Subset(Settings):
    """A part of a member's samples. Nested ones compose. The range may be written by itself."""

    short_form = Ends

    range: Annotated[Range, PlainValidator(_range, Ends), PlainSerializer(list)]
    """`[20%, 80%]`, which of 55 samples is 11 to 43. `[100, 200]` and `[100, end]` are for a dataset or a join only."""

    @classmethod
    def longhand(cls, data: Any) -> Any:
        return {"range": data} if isinstance(data, str | list) else data


class Exclude(Settings):
    """Samples by their id or key, and shards by their file's name.

    It becomes a `split_config`. A list by itself is `names`.
    """

    short_form = list[Text]

    names: Texts = ()
    """An id that matches nothing is a warning, and a shard that does is an error."""
    file: Location | None = None
    """More of them, one to a line."""

    @classmethod
    def longhand(cls, data: Any) -> Any:
        if isinstance(data, str):
            raise Mistake(f"write [{data}] for one id or shard, or {{file: {data}}} for a list of them.")
        return {"names": data} if isinstance(data, list) else data


class Aux(Settings):
    """A dataset or a folder that a cooker reads files from.

    The short forms are `photos`, `./prepared` and `filesystem://./files`.
    """

    short_form = Text

    dataset: Text | None = None
    """A dataset of this recipe."""
    path: EnergonPath | None = None
    """A dataset that was prepared elsewhere."""
    fs_path: EnergonPath | None = None
    """A plain folder."""

    @classmethod
    def longhand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        if data.startswith(("filesystem://", "filesystem+")):
            return {"fs_path": data.removeprefix("filesystem://").removeprefix("filesystem+")}
        return {"path" if "/" in data else "dataset": data}

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if sum(map(bool, (self.dataset, self.path, self.fs_path))) != 1:
            raise Mistake("write one of: a dataset's name, ./a/prepared/dataset, or filesystem://./a/folder.")
        return self


class Joiner(Settings):
    """A class or a function of the trainer's. Only `verify` imports it, if it can.

    The short form is `my_project.samples:Pair`.
    """

    short_form = Text

    module: Text = Field(alias="__module__")
    """As the trainer imports it."""
    class_: Text | None = Field(None, alias="__class__")
    """A `Sample` class in that module."""
    function: Text | None = Field(None, alias="__function__")
    """Or a function."""

    @classmethod
    def longhand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        # Energon asks only that a `__function__` can be called, and then tells a sample class by its type.
        module, _, name = data.rpartition(":" if ":" in data else ".")
        return {"__module__": module or "?", "__function__": name or "?"}

    @property
    def name(self) -> str:
        return self.class_ or self.function or ""

    @property
    def sample_type(self) -> str | None:
        """None for a function, which may give anything. In the short form a capital letter tells a class."""
        return self.name if self.class_ or self.name[0].isupper() else None

    @model_validator(mode="after")
    def _can_be_imported(self) -> Self:
        names = [*self.module.split("."), self.name]
        if (self.class_ and self.function) or self.module.endswith(".py") or not all(map(str.isidentifier, names)):
            raise Mistake("name one class or function as the trainer imports it, such as my_project.samples:Pair.")
        return self


class Budget(Settings):
    """The size of one epoch, and how often a sample may come in it.

    It has one of the first three.
    """

    samples: Count | None = None
    """As in `500k`."""
    tokens: Count | None = None
    """As in `10B`."""
    bytes: Size | None = None
    """As in `2TB`."""
    max_repetitions: PositiveFloat | None = None
    """A member that reaches it gives no more, and the rest of its share goes to the others by their weights."""

    @classmethod
    def longhand(cls, data: Any) -> Any:
        if isinstance(data, str):
            raise Mistake(f"say what it counts, as {{tokens: {data}}}. The others are bytes and samples.")
        return data

    @property
    def unit(self) -> Unit:
        return "tokens" if self.tokens else "bytes" if self.bytes else "samples"

    @property
    def amount(self) -> int:
        return self.tokens or self.bytes or self.samples or 0

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if sum(map(bool, (self.samples, self.tokens, self.bytes))) != 1:
            raise Mistake("give one of tokens, bytes and samples, as {tokens: 10B, max_repetitions: 4}.")
        return self
