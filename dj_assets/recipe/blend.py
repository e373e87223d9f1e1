"""The settings of a blend, which is a mixture of datasets. They use the words of Energon's MetadatasetV2.

A blend has one `Member` for each split. A member names a dataset, or has further members, so each split is a tree.

Energon is NVIDIA's data loader, and a metadataset is its YAML file for a mixture. A member's place is the keys that
lead to it in the recipe.
"""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    ValidationInfo,
    model_validator,
)

from dj_assets.recipe.member_settings import Aux, Budget, Count, EnergonPath, Exclude, Joiner, Subset, Unit
from dj_assets.rows.groups import MISSING_GROUP
from dj_assets.settings import KeyPath, RecipeError, Settings, unknown_name_message
from dj_assets.values import FreeformMapping, Location, Name, Text, as_list

MemberKind = Literal["dataset", "path", "join", "blend", "blend_epochized"]
MEMBER_KINDS: tuple[MemberKind, ...] = ("dataset", "path", "join", "blend", "blend_epochized")

DATASET_SETTINGS = ("aux", "dataset_config", "exclude", "group", "split_config", "tokens")
"""The settings that are for a single dataset. A member that is a blend or a metadataset cannot have them."""
KINDS_BY_SETTING = {
    "aux": ("dataset", "path"),
    "dataset_config": ("dataset", "path"),
    "exclude": ("dataset", "path"),
    "group": ("dataset",),
    "split_config": ("path",),
    "tokens": ("dataset", "path"),
    "joiner": ("join",),
    "weigh_by": ("blend",),
    "temperature": ("blend",),
    "budget": ("blend",),
}
"""The settings that only some kinds of member can have, with those kinds."""
PARENT_KIND_BY_SETTING = {"weight": "blend", "repetitions": "blend_epochized", "nonmatch": "join"}
"""The settings that a member can have only if it is directly under a certain kind of member, with that kind."""
IGNORED_INSIDE_A_JOIN = ("aux", "shuffle_over_epochs_multiplier", "subset")

WITH_REPLACEMENT = -1
"""The `shuffle_over_epochs_multiplier` that makes Energon draw samples with replacement."""
EXTERNAL_FILE_CONTEXT = {"file": "external"}
"""Pydantic's context for a metadataset that was written elsewhere. It may name a member twice, as Energon allows."""
BLEND_EXAMPLE = "blend: [{dataset: web, weight: 4}, books]"


def key_by_position(members: Any) -> Any:
    """Turn a list of members into a mapping from their positions, so that a join has one form."""
    return dict(enumerate(members)) if isinstance(members, list) else members


def _validate_multiplier(value: int) -> int:
    if value < 1 and value != WITH_REPLACEMENT:
        raise RecipeError("write a number of epochs, -1 to draw with replacement, or null not to shuffle.")
    return value


def _group_as_text(value: Any) -> Any:
    if value is None or value == "":  # Taken as unset, it would give the whole dataset.
        raise RecipeError(f"write a value of the field. The rows that have none are in the group {MISSING_GROUP}.")
    if isinstance(value, list):
        raise RecipeError("write one value. For several groups, list a member for each.")
    return json.dumps(value) if isinstance(value, int | float) else value


class Member(Settings):
    """A split of a blend, or a member of it at any depth.

    It has exactly one of `dataset`, `path`, `join`, `blend` and `blend_epochized`. A name may be written by itself in
    place of `dataset`.
    """

    short_form = Text
    hashed_if_set = frozenset({"group"})

    dataset: Text | None = None
    """This names a dataset or another blend of this recipe."""
    path: EnergonPath | None = None
    """This is the path of an Energon dataset that was made outside this recipe, or of a metadataset, which is
    Energon's YAML file for a mixture."""
    join: Annotated[dict[int | str, "Member"], BeforeValidator(key_by_position)] = Field(default_factory=dict)
    """The samples of these datasets are joined by id. Write them as a list or by name. The first dataset decides
    which keys there are."""
    blend: tuple["Member", ...] = ()
    """These members are drawn from without end, each in proportion to its `weight`."""
    blend_epochized: tuple["Member", ...] = ()
    """These members are drawn from in epochs, in which each sample comes `repetitions` times."""

    weight: PositiveFloat = 1.0
    """Under `blend`, this sets the member's share, relative to the other members' weights."""
    repetitions: PositiveFloat = 1.0
    """Under `blend_epochized`, an epoch makes this many passes over the member. For example, 1.5 passes over 55
    samples give 82."""
    nonmatch: Literal["error", "skip", "none"] = "error"
    """Under `join`, this says what happens when the member lacks a key. `skip` leaves that sample out, and `none`
    gives the joiner `None`."""

    split_part: Text | None = None
    """The member is drawn from this split. By default, that is the one with the same name as the blend's split."""
    group: Annotated[Text | None, BeforeValidator(_group_as_text)] = None
    """For a dataset with `shards.group_by`, only the samples that have this value of that field are used. `subset`
    and `tokens` then refer to that group."""
    subset: Subset | None = None
    """Only this part of the member's samples is used."""
    subflavors: FreeformMapping = Field(default_factory=dict)
    """Each of the member's samples carries these values. Where a blend around the member sets the same name, that
    blend's value wins."""
    shuffle_over_epochs_multiplier: Annotated[int, AfterValidator(_validate_multiplier)] | None = 1
    """This many epochs are shuffled together. Nested values multiply. `-1` draws with replacement. `null` does not
    shuffle, and the trainer must then pass `parallel_shard_iters=1`."""

    exclude: Exclude | None = None
    """For a single dataset, this lists the samples and shards to leave out."""
    aux: dict[Text, Aux] = Field(default_factory=dict)
    """For a single dataset, this names other data to give its cooker, the trainer's function for undecoded samples.
    Each key is the name of an argument. The dataset needs `shards.crude`."""
    dataset_config: Location | None = None
    """For a single dataset, this file is used in place of its `dataset.yaml`. Any Python files that this file names
    must be in the same folder. Beside `path`, a name without a slash is looked for in the dataset's `.nv-meta`."""
    split_config: Text | None = None
    """Beside `path`, this names a file in the dataset's `.nv-meta` to use in place of `split.yaml`."""
    tokens: Count | None = None
    """For a single dataset that has no vocabulary to count tokens with, this states how many its split has, as in
    `1.2B`."""

    joiner: Joiner | None = None
    """Beside `join`, this names the class or function that makes one sample from the joined ones."""
    weigh_by: Unit | None = None
    """Beside `blend`, this says what the weights are shares of. By default that is the budget's unit, or `samples`
    if there is no budget."""
    temperature: PositiveFloat | None = None
    """Beside `blend`, this multiplies each weight by the member's size to the power of 1/temperature. With 1,
    members are drawn in proportion to their size, and higher values make the shares more even."""
    budget: Budget | None = None
    """Beside `blend`, this turns the blend into a `blend_epochized` whose epoch has this size."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"dataset": data}
        if isinstance(data, dict) and any(isinstance(data.get(kind), dict) for kind in ("blend", "blend_epochized")):
            raise RecipeError(f"list the members, as {BLEND_EXAMPLE}")
        # A user may write `web: 4` for a dataset and its weight.
        is_name_with_value = isinstance(data, dict) and len(data) == 1 and not _looks_like_member(data)
        if is_name_with_value or isinstance(data, list):
            raise RecipeError(f"write a name, or one of {', '.join(MEMBER_KINDS)} with its value, as {BLEND_EXAMPLE}")
        return data

    @property
    def kind(self) -> MemberKind:
        return next(kind for kind in MEMBER_KINDS if getattr(self, kind))

    @property
    def dataset_or_path(self) -> str:
        """The name or the path of a member whose kind is `dataset` or `path`."""
        name = self.dataset or self.path
        assert name is not None
        return name

    @property
    def label(self) -> str:
        """What messages call a member whose kind is `dataset` or `path`."""
        return member_label(self.dataset_or_path, self.group)

    @property
    def is_epochized(self) -> bool:
        """Whether its members come a set number of times in an epoch."""
        return bool(self.blend_epochized or self.budget)

    @property
    def unit(self) -> Unit:
        """What its members' weights are shares of."""
        if self.weigh_by:
            return self.weigh_by
        return self.budget.unit if self.budget else "samples"

    def members(self) -> list[tuple[KeyPath, "Member"]]:
        """Return each member that is directly under this one, as a pair of the keys that lead to it and the member."""
        keyed_members = self.join.items() if self.join else enumerate(self.blend or self.blend_epochized)
        return [((self.kind, key), member) for key, member in keyed_members]

    def walk(self, place: KeyPath, outer_split: str) -> Iterator[tuple[KeyPath, "Member", str]]:
        """Yield this member and all that are under it, each with its place and the split that it draws from."""
        split = self.split_part or outer_split
        yield place, self, split
        for keys, member in self.members():
            yield from member.walk((*place, *keys), split)

    def refuse_settings_for_other_parents(self, parent_kind: MemberKind | None, *place: str | int) -> None:
        """Raise a `RecipeError` if it has a setting that has no effect under this kind of member."""
        for setting, needed_kind in PARENT_KIND_BY_SETTING.items():
            if setting in self.model_fields_set and parent_kind != needed_kind:
                message = f"this is for a member of {needed_kind}, and has no effect here. Remove it."
                raise RecipeError(message, *place, setting)

    @model_validator(mode="after")
    def _validate_for_kind(self, info: ValidationInfo) -> Self:
        given_kinds = [kind for kind in MEMBER_KINDS if getattr(self, kind)]
        if len(given_kinds) != 1:
            raise RecipeError("give one of dataset, path, join, blend and blend_epochized, and do not leave it empty.")
        self._refuse_settings_of_other_kinds()
        self._validate_members(allow_repeats=info.context == EXTERNAL_FILE_CONTEXT)
        if self.join:
            self._validate_join()
        return self

    def _refuse_settings_of_other_kinds(self) -> None:
        for setting, kinds in KINDS_BY_SETTING.items():
            if getattr(self, setting) and self.kind not in kinds:
                advice = "List what to leave out under exclude." if setting == "split_config" else "Move or remove it."
                raise RecipeError(
                    f"this goes beside {' or '.join(kinds)}, and not beside {self.kind}. {advice}", setting
                )

    def _validate_members(self, allow_repeats: bool) -> None:
        seen = set()
        for place, member in self.members():
            member.refuse_settings_for_other_parents(self.kind, *place)
            # A member that differs from an earlier one only in its weight, for example, is still a repeat.
            identity = repr(member.model_copy(update=dict.fromkeys(PARENT_KIND_BY_SETTING)))
            if identity in seen and not allow_repeats:
                subject = f"this {member.kind}" if member.members() else member.label
                raise RecipeError(f"{subject} is named twice, with the same settings. Name it once.", *place)
            seen.add(identity)

    def _validate_join(self) -> None:
        if len(self.join) < 2:
            raise RecipeError("a join needs at least two members. Add one.", "join")
        if not self.joiner:
            raise RecipeError("name what makes one sample of the joined ones, as joiner: my_project.samples:Pair")
        for position, (place, member) in enumerate(self.members()):
            if member.members():
                raise RecipeError(f"Energon joins datasets, and this is a {member.kind}. Name a dataset.", *place)
            if position == 0 and member.nonmatch != "error":
                message = "the first member decides which keys there are. Set it on the others."
                raise RecipeError(message, *place, "nonmatch")
            for setting in IGNORED_INSIDE_A_JOIN:
                if setting in member.model_fields_set:
                    advice = "Remove it." if setting == "aux" else "Put it beside join."
                    raise RecipeError(f"Energon ignores this inside a join. {advice}", *place, setting)


def member_label(name: str, group: str | None) -> str:
    """Return what messages call a dataset, or one group of it."""
    return f'the group "{group}" of "{name}"' if group else f'"{name}"'


def _looks_like_member(value: Any) -> bool:
    return isinstance(value, dict) and any(kind in value for kind in MEMBER_KINDS)


BlendFormats = Annotated[tuple[Literal["jsonl", "parquet", "megatron"], ...], BeforeValidator(as_list)]


class BlendExport(Settings):
    """The formats in which the mixture is written for readers other than Energon.

    A format or a list by itself is `formats`.
    """

    short_form = BlendFormats

    formats: BlendFormats = ()
    """The mixture is written in these formats, into the folder of the blend's version."""
    seed: Annotated[NonNegativeInt, Field(lt=2**64)] = 0
    """This seed chooses and shuffles the rows for `jsonl` and `parquet`."""
    samples: Count | None = None
    """This many rows are written for a weighted split, as in `500k`. By default, it is as many as the split's
    members hold together."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        return {"formats": data} if isinstance(data, str | list) else data

    @property
    def has_rows(self) -> bool:
        """Whether a format holds the drawn rows themselves. Megatron's only lists the members' files."""
        return "jsonl" in self.formats or "parquet" in self.formats

    @model_validator(mode="after")
    def _refuse_unused_row_settings(self) -> Self:
        for setting in ("samples", "seed"):
            if setting in self.model_fields_set and not self.has_rows:
                raise RecipeError("this is for jsonl and parquet. Add one of them under formats.", setting)
        return self


MISSPELLING_SIMILARITY = 0.8
"""A key that is at least this similar to one of a blend's settings is taken for a misspelling, and not for a split."""


class Blend(BaseModel):
    """A mixture of datasets. Every key but `export` and `mixed_types` is the name of a split, and holds one member."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)
    __pydantic_extra__: dict[Name, Member]

    export: BlendExport = BlendExport()
    """The mixture is also written in these formats, for readers other than Energon."""
    mixed_types: bool = False
    """Set this to true to allow members with different sample types, if your task encoder makes them alike."""

    @property
    def splits(self) -> dict[str, Member]:
        return self.__pydantic_extra__

    def walk(self, name: str) -> Iterator[tuple[KeyPath, Member, str]]:
        """Yield every member of the blend called `name`, each with its place and the split that it draws from."""
        for split, member in self.splits.items():
            yield from member.walk(("blends", name, split), split)

    @model_validator(mode="before")
    @classmethod
    def _refuse_keys_that_are_no_splits(cls, data: Any) -> Any:
        """Any unknown key would become a split, so the likely mistakes are caught first."""
        if not isinstance(data, dict):
            return data
        for key, value in data.items():
            if key in Member.model_fields:
                raise RecipeError(f"this belongs inside a split, as train: {{{key}: ...}}", key)
            if key in cls.model_fields or _looks_like_member(value):
                continue
            if key == "splits" and isinstance(value, dict):
                raise RecipeError("a blend's splits stand directly under its name. Remove this level.", key)
            if get_close_matches(key, cls.model_fields, cutoff=MISSPELLING_SIMILARITY):
                raise RecipeError(unknown_name_message("setting", key, cls.model_fields), key)
        return data

    @model_validator(mode="after")
    def _validate_splits(self) -> Self:
        if not self.splits:
            raise RecipeError("a blend needs a split, as train: {blend: [...]}")
        for split, member in self.splits.items():
            # A split that names a single dataset counts as a blend of one, so it may have a weight.
            parent_kind: MemberKind | None = None if member.members() else "blend"
            member.refuse_settings_for_other_parents(parent_kind, split)
        return self
