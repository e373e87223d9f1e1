"""One dataset, and the settings of its stages."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from dj_assets.filters import RULES, Rule
from dj_assets.importing import is_import_path
from dj_assets.recipe.operation import Checks
from dj_assets.recipe.source import SourceConfig
from dj_assets.recipe.splits import Splits
from dj_assets.settings import Mistake, Settings, unknown_name_message
from dj_assets.stages.dedup.config import METHODS, DedupConfig
from dj_assets.stages.qa.config import QaConfig
from dj_assets.stages.vocabulary.config import VocabularyConfig
from dj_assets.values import Location, Size, Text, Texts, listed

ExportFormats = Annotated[tuple[Literal["parquet", "jsonl", "tsv", "megatron"], ...], BeforeValidator(listed)]


class ShardsConfig(Settings):
    """How rows become samples, and samples become tars."""

    max_bytes: Size = ByteSize(512_000_000)
    """The size of a shard. A shard also ends with its piece."""
    max_samples: PositiveInt | None = None
    """The samples in a shard."""
    rows_per_sample: PositiveInt | None = None
    """Make each sample a block of rows: 4096 for a table, unless it is set. Not for plain text."""
    pack: PositiveInt | None = None
    """Join the documents' `tokens`, and cut them into sequences of this length."""
    shuffle_seed: Annotated[NonNegativeInt, Field(lt=2**64)] | None = None
    """Shuffle the rows within each piece."""
    index: bool = True
    """Write `index.sqlite`, which Energon needs for joins, `aux` and `mount`. It is built on one core for each
    version."""
    crude: bool = False
    """Load as `CrudeWebdataset`, for a cooker of your own."""


class ExportConfig(Settings):
    """Forms in which the dataset is written beside its shards.

    A format or a list by itself is `formats`.
    """

    short_form = ExportFormats

    formats: ExportFormats = ()
    """Written inside the version, unshuffled and unpacked."""
    file: Location | None = None
    """A path outside the version for a text dataset's kept rows. It ends in `.jsonl`, `.json` or `.parquet`."""
    shard_size: ByteSize = ByteSize(0)
    """Cut `file` into parts, each within this size as JSON Lines."""

    @model_validator(mode="after")
    def _known_file(self) -> Self:
        if self.file and not self.file.endswith((".jsonl", ".json", ".parquet")):
            raise Mistake("write a name that ends in .jsonl, .json or .parquet.", "file")
        if self.shard_size and not self.file:
            raise Mistake("this cuts up export.file, which is not set. For tars, set shards.max_bytes.", "shard_size")
        return self

    @classmethod
    def longhand(cls, data: Any) -> Any:
        return {"formats": data} if isinstance(data, str | list) else data


def _named(entry: Any, example: str, find: Callable[[str], type[Settings]]) -> Settings:
    """From `name`, or `name: {settings}`."""
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, dict) or len(entry) != 1:
        raise Mistake(f"write one name here, with its settings inside it: {example}")
    [(name, settings)] = entry.items()
    kind = find(name)
    # Validated under its name, so that a mistake's place includes it.
    named: TypeAdapter[dict[str, Settings]] = TypeAdapter(dict[str, kind])  # type: ignore[valid-type]
    return named.validate_python({name: settings or {}})[name]


def _rule(entry: Any, info: ValidationInfo) -> Settings:
    def find(name: str) -> type[Rule]:
        if is_import_path(name):
            from dj_assets.filters.custom import custom_rule

            return custom_rule(name, (info.context or {}).get("folder", Path.cwd()))
        if name not in RULES:
            raise Mistake(unknown_name_message("filter", name, RULES))
        return RULES[name]

    return _named(entry, "- length: {min_chars: 200}", find)


def _dedup(entry: Any) -> Settings | None:
    def find(name: str) -> type[DedupConfig]:
        if name not in METHODS:
            raise Mistake(unknown_name_message("kind of dedup", name, METHODS))
        return METHODS[name]

    return None if entry is None else _named(entry, "near: {against: test_set}", find)


def _grouping(rule: str) -> str:
    try:
        re.compile(rule)
    except re.error as error:
        raise Mistake(f"write file, folder or a regular expression. This one cannot be used: {error}.") from None
    return rule


class DatasetConfig(Settings):
    """Where a dataset's rows come from, and the stages that they pass."""

    source: SourceConfig | None = None
    """Its files."""
    from_: Texts = Field((), alias="from")
    """In place of `source`: the rows that another dataset kept, before its vocabulary. A list pools several."""
    partition_by: Annotated[Text, AfterValidator(_grouping)] | None = None
    """Named partitions in Dagster: `file`, `folder`, or a regular expression that finds the name in a path."""
    qa: QaConfig | None = None
    """Makes questions and answers of its documents."""
    filter: Annotated[tuple[Annotated[Rule, BeforeValidator(_rule)], ...], BeforeValidator(listed)] = ()
    """Cleaners and filters, in order. Each is `name` or `name: {settings}`; your own is named `module:name`."""
    dedup: Annotated[DedupConfig | None, BeforeValidator(_dedup)] = None
    """Written `name` or `name: {settings}`."""
    splits: Splits | None = None
    """Without them, everything is `train`."""
    vocabulary: VocabularyConfig | None = None
    """Turns categories or text into ids."""
    shards: ShardsConfig = ShardsConfig()
    """The WebDataset tars."""
    export: ExportConfig = ExportConfig()
    """Other forms of the same rows."""
    checks: Checks = Checks()
    """What is checked before it is published."""

    @property
    def parent(self) -> str | None:
        """The one dataset whose rows it takes, with their pieces, keys and splits."""
        return self.from_[0] if len(self.from_) == 1 else None

    @property
    def pooled(self) -> tuple[str, ...]:
        """The datasets that it puts together, if there are several."""
        return self.from_ if len(self.from_) > 1 else ()

    @property
    def against(self) -> list[str]:
        return list(dict.fromkeys(self.dedup.against if self.dedup else ()))

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.source is None) == (not self.from_):
            raise Mistake("a dataset needs either source (files) or from (another dataset), and not both.")
        if self.parent and self.splits:
            raise Mistake(f'rows keep the split that they have in "{self.parent}", so set the splits there.', "splits")
        if self.from_ and self.partition_by:
            raise Mistake("this groups files, so set it in the dataset that has the source.", "partition_by")
        if repeated := [name for name in self.from_ if self.from_.count(name) > 1]:
            raise Mistake(f'"{repeated[0]}" is named twice. Name it once.', "from")
        return self
