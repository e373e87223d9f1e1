"""What a stage declares: its settings, the rows that it needs and gives, and the steps that do its work.

A *stage* is a kind of processing that a recipe asks for, such as `dedup`. It adds one or more *steps* to a dataset,
each of which stores its results and is an asset in Dagster.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from dj_assets.engine.step import PieceStep, Step
from dj_assets.recipe import DatasetConfig, Recipe, RecipeFile
from dj_assets.rows.schema import ALL_KINDS, TABLE_KINDS, RowKind, RowSchema
from dj_assets.settings import KeyPath, RecipeError, unknown_name_message

Config = TypeVar("Config")


class Phase(IntEnum):
    """The part of a dataset's pipeline that a stage belongs to."""

    CURATE = 1
    """Reads, changes or drops rows. A dataset that is made `from` this one takes the rows that this phase leaves."""
    PACKAGE = 2
    """Turns the rows that were kept into what is published."""
    AFTER_PUBLISH = 3


class Setting(NamedTuple):
    """The key that a stage adds to every dataset of a recipe."""

    annotation: Any
    """Its type, which Pydantic validates."""
    description: str
    """What the reference and the JSON schema say about it."""
    default: Any = None


@dataclass(frozen=True)
class Need:
    """Something that a stage requires of the rows that reach it."""

    message: str
    """What to tell the user if the rows do not meet it: the cause and the cure."""
    place: KeyPath
    """The setting to point at, as the recipe keys from the stage's own on, such as `("shards", "pack")`."""
    kinds: frozenset[RowKind] = ALL_KINDS
    columns: frozenset[str] = frozenset()
    array: str | None = None
    """The name of a column of arrays that is needed. Unlike `columns`, it passes if the source's files may have it."""

    def is_met_by(self, rows: RowSchema) -> bool:
        has_array = self.array is None or self.array in rows.columns or rows.may_be_arrays
        return rows.kind in self.kinds and self.columns <= rows.columns and has_array


def needs_text(key: str, or_table: bool = False) -> Need:
    """Return the need of a stage that works on the column `text`. With `or_table`, a table's columns will do too."""
    kinds = TABLE_KINDS | {RowKind.TEXT} if or_table else frozenset({RowKind.TEXT})
    return Need(f"{key} works on text, and these rows have none. Remove it.", (key,), kinds=kinds)


def unknown_column_message(name: str, rows: RowSchema) -> str:
    """Return the message for a field that a table does not have."""
    message = unknown_name_message("column", name, dict.fromkeys([*rows.column_names, *sorted(rows.fields.known)]))
    return (
        message if rows.is_criteo else f"{message} To read another column of the files, add it to source.keep_fields."
    )


class DatasetReference(NamedTuple):
    """Another dataset of the recipe that a stage's settings name."""

    name: str
    place: KeyPath
    advice: str = ""
    """A sentence to add to the error if there is no such dataset."""


class ModelReference(NamedTuple):
    """A language model that a stage's settings name."""

    name: str
    place: KeyPath
    parameters: Mapping[str, Any]
    """What is passed to the model, from the setting `parameters` beside the model's name."""


class FieldUse(NamedTuple):
    """A field of the rows that a stage reads."""

    name: str
    place: KeyPath
    """The setting that names it, given as for a `Need`."""


class StepsItem(NamedTuple):
    """Where a stage stands in a dataset's `steps`."""

    position: int
    name: str
    """The name of its asset: the recipe's, or else the stage's key, with a number from the second use on."""


@dataclass(frozen=True)
class ValidationContext:
    """What a stage may look at to check its settings against the rest of the recipe."""

    recipe: Recipe
    dataset: str
    rows: RowSchema
    """The rows that reach the stage."""
    kept_rows: Mapping[str, RowSchema]
    """The schema of the rows that each dataset keeps, by name. All the datasets that this one names are in it."""


@dataclass(frozen=True)
class BuildContext:
    """Where in a dataset's pipeline a stage adds its steps."""

    recipe_file: RecipeFile
    dataset: str
    previous: Step | None
    """The last step so far. It is None for the stage that reads a source, or pools several datasets."""
    kept: Mapping[str, PieceStep]
    """The last step of `Phase.CURATE` in each dataset that this one names, and in later phases in this dataset too."""
    steps: Mapping[str, Sequence[Step]]
    """All the steps of each dataset that this one names."""

    @property
    def rows(self) -> PieceStep:
        """The step whose rows the stage reads."""
        assert isinstance(self.previous, PieceStep)
        return self.previous


class Stage(ABC, Generic[Config]):
    """One use of a stage, in one dataset, with the settings that the recipe gives it there."""

    key: ClassVar[str]
    """The dataset's key that turns the stage on and holds its settings."""
    setting: ClassVar[Setting | None] = None
    """How that key is added to the recipe. It is None for a key that `DatasetConfig` has itself."""
    phase: ClassVar[Phase] = Phase.CURATE
    in_steps: ClassVar[bool] = False
    """Whether it can be an item of a dataset's `steps`."""
    only_in_steps: ClassVar[bool] = False
    """Whether a dataset cannot have its key directly."""
    asset_suffixes: ClassVar[tuple[str, ...]] = ()
    """What its steps other than the last add to its name, such as `_merge`."""
    spread_suffixes: ClassVar[tuple[str, ...]] = ()
    """The same for the steps that it has only under `spread_merges`."""

    def __init__(self, config: Config, item: StepsItem | None = None) -> None:
        self.config = config
        self.item = item
        """None unless it is listed under `steps`."""

    def locate(self, place: KeyPath) -> KeyPath:
        """Return the keys that lead from the dataset to a place that starts with the stage's key."""
        return ("steps", self.item.position, *place) if self.item else place

    @classmethod
    def config_in(cls, dataset: DatasetConfig) -> Config | None:
        """Return the stage's settings in a dataset, or None if the dataset does not use the stage."""
        if cls.only_in_steps:
            return None
        config: Config | None = dataset.stage_config(cls.key) or None
        return config

    def needs(self) -> Iterable[Need]:
        """Return what it requires of the rows that reach it. `dj-assets check` reports each need that is not met."""
        return ()

    def gives(self, rows: RowSchema) -> RowSchema:
        """Return the schema of the rows that it passes on, given those that reach it."""
        return rows

    def field_uses(self) -> Iterable[FieldUse]:
        """Return the fields that it reads. A field that no row has is an error, from `check` if the recipe shows it."""
        return ()

    def annotated_fields(self) -> Iterable[str]:
        """Return the fields that it scores the rows into. `check` reports an earlier stage that reads one."""
        return ()

    def dataset_references(self) -> Iterable[DatasetReference]:
        """Return the other datasets that it reads. They are checked to exist, and are built first."""
        return ()

    def model_references(self) -> Iterable[ModelReference]:
        """Return the language models that it calls. They are checked to exist."""
        return ()

    def find_mistakes(self, context: ValidationContext) -> Iterable[RecipeError]:
        """Return any other mistakes in its settings, placed as a `Need` is. Its needs are met by now."""
        return ()

    @abstractmethod
    def build(self, context: BuildContext) -> Step:
        """Return its last step. Any others are that step's dependencies."""
