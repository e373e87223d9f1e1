"""One dataset of a recipe: where its rows come from, and how they are published.

The keys of the stages in between, such as `filter`, are declared by those stages. `dj_assets.stages.recipe_model` adds
them.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from dj_assets.filters import Rule
from dj_assets.importing import is_import_path
from dj_assets.recipe.automation import CHECKS_OF_VERSIONS, ChecksConfig
from dj_assets.recipe.named_settings import NamedSettings
from dj_assets.recipe.source import SourceConfig
from dj_assets.recipe.splits import Splits
from dj_assets.settings import RecipeError, Settings, nested_settings
from dj_assets.values import Location, Size, StringList, Text, as_boolean, as_list

ExportFormats = Annotated[tuple[Literal["parquet", "jsonl", "tsv", "megatron"], ...], BeforeValidator(as_list)]


def _read_mix(value: Any) -> Any:
    """Accept the American spelling, and turn `false`, `no` and `none` into None."""
    if str(value).lower() in ("false", "no", "none"):
        return None
    return "neighbours" if value == "neighbors" else value


def _check_index(value: Any) -> Any:
    if str(value).lower() == "auto":
        return "auto"
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise RecipeError("write true, false or auto.") from None


class ShardsConfig(Settings):
    """How rows become samples, and how samples are put into WebDataset tar files, the shards."""

    hashed_if_set = frozenset({"group_by", "mix"})

    max_bytes: Size = ByteSize(512_000_000)
    """A shard is at most this large, unless a single sample is larger. Without `mix`, it never has rows from more
    than one piece of the source, so it may be much smaller."""
    max_samples: PositiveInt | None = None
    """A shard has at most this many samples."""
    rows_per_sample: PositiveInt | None = None
    """Make each sample a block of this many rows. For a table the default is 4096. Plain text cannot use it."""
    pack: PositiveInt | None = None
    """Join the documents' `tokens`, and cut them into sequences of this many tokens. With a `chat_template`, no
    conversation is cut, and one that is longer is set aside."""
    shuffle_seed: Annotated[NonNegativeInt, Field(lt=2**64)] | None = None
    """Shuffle the rows within each piece of the source, with this seed. By default, the rows keep their order. With
    `mix: dataset` it is the seed of that shuffle, and is 0 by default."""
    mix: Annotated[Literal["dataset", "neighbours"] | None, BeforeValidator(_read_mix)] = None
    """Fill shards with rows from several pieces of the source. `dataset` shuffles all rows into full shards, and any
    change rewrites them all. `neighbours` only combines neighbouring pieces, so a change rewrites few shards. `false`
    keeps the pieces apart, as the default does, and turns off the warning about tiny shards."""
    group_by: Text | None = None
    """Keep the rows with each value of this field in shards of their own, so that a blend can name that value as its
    `group`. There may be up to 1,000 values. Rows without a value are in the group `(missing)`."""
    index: Annotated[bool | Literal["auto"], BeforeValidator(_check_index)] = True
    """Write `index.sqlite`, in which samples are looked up by key. It is built on one core for each version. With
    `auto`, it is written only if a blend of this recipe needs it, or the samples are `crude`."""
    crude: bool = False
    """Have Energon load the samples undecoded, as a `CrudeWebdataset`, for a function of your own (a cooker) to
    convert."""


def shards_on_or_off(value: Any) -> Any:
    """Turn `false`, `no` and `none` into None, for no shards, and `true` into the default settings."""
    if isinstance(value, dict | ShardsConfig):
        return value
    if value in (None, "", []):  # Commenting out the last setting must not turn publishing off.
        raise RecipeError("this is empty. Fill it in, or remove it.")
    if str(value).lower() in ("false", "no", "none"):
        return None
    if as_boolean(value):
        return {}
    raise RecipeError("write its settings, as {max_bytes: 100MB}, or false for no shards.")


class ExportConfig(Settings):
    """Other formats in which the dataset is written, beside its shards.

    A format, or a list of them, may be written by itself in place of `formats`.
    """

    short_form = ExportFormats

    formats: ExportFormats = ()
    """The rows are written in these formats, into the version's folder. They are neither shuffled nor packed."""
    file: Location | None = None
    """The rows that a text dataset keeps are also written to this file, outside the version's folder. Its name must
    end in `.jsonl`, `.json` or `.parquet`."""
    shard_size: ByteSize = ByteSize(0)
    """Cut `file` into numbered parts, whose rows take at most this size as JSON Lines. With 0, it is not cut."""

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        if self.file and not self.file.endswith((".jsonl", ".json", ".parquet")):
            raise RecipeError("write a name that ends in .jsonl, .json or .parquet.", "file")
        if self.shard_size and not self.file:
            raise RecipeError(
                "this cuts up export.file, which is not set. For tars, set shards.max_bytes.", "shard_size"
            )
        return self

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        return {"formats": data} if isinstance(data, str | list) else data


def _check_partition_by(partition_by: str) -> str:
    try:
        re.compile(partition_by)
    except re.error as error:
        raise RecipeError(f"write file, folder or a regular expression. This one cannot be used: {error}.") from None
    return partition_by


class DatasetOrigin(Settings):
    """The keys that say where a dataset's rows come from."""

    source: SourceConfig | None = None
    """The rows are read from these files."""
    from_: StringList = Field((), alias="from")
    """In place of `source`, take the rows that another dataset kept, as they were before its vocabulary. With a
    list, the rows of several datasets are put together, which is called a pool."""
    partition_by: Annotated[Text, AfterValidator(_check_partition_by)] | None = None
    """Name the partitions in Dagster by `file`, by `folder`, or by what a regular expression finds in each path."""

    @property
    def parent(self) -> str | None:
        """The dataset that this one is made from, if there is just one. The two have the same pieces, keys and
        splits."""
        return self.from_[0] if len(self.from_) == 1 else None

    @property
    def pooled(self) -> tuple[str, ...]:
        """The datasets that it puts together, if it is made from several."""
        return self.from_ if len(self.from_) > 1 else ()


class DatasetConfig(DatasetOrigin):
    """Where a dataset's rows come from, and the stages that they pass."""

    splits: Splits | None = None
    """This divides the rows into splits such as `train` and `val`. By default, every row is in `train`."""
    shards: Annotated[ShardsConfig | None, BeforeValidator(shards_on_or_off)] = ShardsConfig()
    """This says how the rows are written as WebDataset shards. With `false`, the dataset has no shards and is not
    published, but other datasets can take its rows."""
    export: ExportConfig = ExportConfig()
    """This names other formats to write the same rows in."""
    checks: ChecksConfig = ChecksConfig()
    """This says what is checked before the dataset is published."""

    def stage_config(self, key: str) -> Any:
        """Return the value of a key that a stage has added."""
        return getattr(self, key)

    def referenced_datasets(self) -> list[str]:
        """Return the datasets that this one names. A subclass adds those that the stages' settings name."""
        return list(self.from_)

    @property
    def rules(self) -> list[Rule]:
        """The filters and cleaners of all its stages."""
        return [settings for settings in nested_settings(self) if isinstance(settings, Rule)]

    @property
    def user_code(self) -> dict[str, str]:
        """Maps each `module:name` that its steps call to a version that ends with the hash of that code's source."""
        named = [settings for settings in nested_settings(self) if isinstance(settings, Rule | NamedSettings)]
        return {settings.name: str(settings.version) for settings in named if is_import_path(settings.name)}

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if bool(self.source) == bool(self.from_):
            raise RecipeError("a dataset needs either source (files) or from (another dataset), and not both.")
        if self.parent and self.splits:
            raise RecipeError(
                f'rows keep the split that they have in "{self.parent}", so set the splits there.', "splits"
            )
        if self.from_ and self.partition_by:
            raise RecipeError("this groups files, so set it in the dataset that has the source.", "partition_by")
        if repeated := [name for name in self.from_ if self.from_.count(name) > 1]:
            raise RecipeError(f'"{repeated[0]}" is named twice. Name it once.', "from")
        return self

    @model_validator(mode="after")
    def _refuse_settings_that_need_shards(self) -> Self:
        if self.shards:
            return self
        cause = "and a dataset with shards: false publishes none."
        if self.export.formats:
            message = f"these formats are written into a version, {cause}"
            raise RecipeError(f"{message} Use export.file, or remove one of the two.", "export")
        if "max_shrink" in self.checks.model_fields_set:
            raise RecipeError(f"this compares with the last version, {cause} Remove it.", "checks", "max_shrink")
        for name in self.checks.blocking:
            if name in CHECKS_OF_VERSIONS:
                raise RecipeError(f"{name} checks a version, {cause} Remove it.", "checks", "blocking")
        return self
