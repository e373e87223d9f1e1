"""A mixture of datasets, in the words of Energon's MetadatasetV2."""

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
from dj_assets.settings import Mistake, Place, Settings, unknown_name_message
from dj_assets.values import Location, Name, Plain, Text, listed

Kind = Literal["dataset", "path", "join", "blend", "blend_epochized"]
KINDS: tuple[Kind, ...] = ("dataset", "path", "join", "blend", "blend_epochized")
OF_A_DATASET = ("aux", "dataset_config", "exclude", "split_config", "tokens")
"""The settings that a blend or a metadataset cannot have."""
ONLY_BESIDE = dict.fromkeys(OF_A_DATASET, ("dataset", "path")) | {
    "split_config": ("path",),
    "joiner": ("join",),
    **dict.fromkeys(("weigh_by", "temperature", "budget"), ("blend",)),
}
ONLY_UNDER = {"weight": "blend", "repetitions": "blend_epochized", "nonmatch": "join"}
LISTED = "blend: [{dataset: web, weight: 4}, books]"
THEIRS = {"file": "someone else's"}
"""The context for reading a metadataset that the user may not be able to mend."""


def _numbered(members: Any) -> Any:
    return dict(enumerate(members)) if isinstance(members, list) else members


def _multiplier(value: int) -> int:
    if value < 1 and value != -1:
        raise Mistake("write a number of epochs, -1 to draw with replacement, or null not to shuffle.")
    return value


class Member(Settings):
    """A split of a blend, or a member at any depth: one of the five kinds, and its settings.

    A name by itself is `dataset`.
    """

    short_form = Text

    dataset: Text | None = None
    """A dataset or another blend of this recipe."""
    path: EnergonPath | None = None
    """A dataset or a metadataset that was prepared elsewhere."""
    join: Annotated[dict[int | str, "Member"], BeforeValidator(_numbered)] = Field(default_factory=dict)
    """Datasets joined by id, in a list or by name. The first decides which keys there are."""
    blend: tuple["Member", ...] = ()
    """Members that are drawn for ever, by `weight`."""
    blend_epochized: tuple["Member", ...] = ()
    """Members that each come `repetitions` times in an epoch."""

    weight: PositiveFloat = 1.0
    """Under `blend`: its share, relative to the others."""
    repetitions: PositiveFloat = 1.0
    """Under `blend_epochized`. 0.7 and 1.5 of 55 samples give 38 and 82."""
    nonmatch: Literal["error", "skip", "none"] = "error"
    """Under `join`: what to do about a key that it lacks. `none` gives the joiner `None`."""

    split_part: Text | None = None
    """Which split to draw from, if not the same."""
    subset: Subset | None = None
    """A part of its samples."""
    subflavors: Plain = Field(default_factory=dict)
    """Values that each sample carries. An outer one wins."""
    shuffle_over_epochs_multiplier: Annotated[int, AfterValidator(_multiplier)] | None = 1
    """Shuffle over this many epochs; nested ones multiply. `-1` draws with replacement. `null` does not shuffle, and
    the trainer must then pass `parallel_shard_iters=1`."""

    exclude: Exclude | None = None
    """For one dataset: what to leave out."""
    aux: dict[Text, Aux] = Field(default_factory=dict)
    """For one dataset: what its cooker is given, by argument. The dataset needs `shards.crude`."""
    dataset_config: Location | None = None
    """For one dataset: a file to use in place of its `dataset.yaml`. The Python files that it names lie beside it.
    Beside `path`, a name without a slash is in its `.nv-meta`."""
    split_config: Text | None = None
    """Beside `path`: a file in its `.nv-meta` to use in place of `split.yaml`."""
    tokens: Count | None = None
    """For one dataset: how many tokens the split has, where there is no vocabulary to count them, as in `1.2B`."""

    joiner: Joiner | None = None
    """Beside `join`: what makes one sample of the joined ones."""
    weigh_by: Unit | None = None
    """Beside `blend`: what the weights are shares of. Without it, the budget's unit, or `samples`."""
    temperature: PositiveFloat | None = None
    """Beside `blend`: multiplies each weight by the member's size to the power of 1/T. 1 is in proportion to size, and
    higher is more even."""
    budget: Budget | None = None
    """Beside `blend`: makes it a `blend_epochized` with one epoch of this size."""

    @classmethod
    def longhand(cls, data: Any) -> Any:
        for listing in (data.get(kind) for kind in ("blend", "blend_epochized") if isinstance(data, dict)):
            if isinstance(listing, dict):
                raise Mistake(f"list the members, as {LISTED}")
        if isinstance(data, list) or (isinstance(data, dict) and len(data) == 1 and data.keys().isdisjoint(KINDS)):
            raise Mistake(f"write a name, or one of {', '.join(KINDS)} with its value, as {LISTED}")
        return {"dataset": data} if isinstance(data, str) else data

    @property
    def kind(self) -> Kind:
        return next(kind for kind in KINDS if getattr(self, kind))

    @property
    def unit(self) -> Unit:
        """What its members' weights are shares of."""
        return self.weigh_by or (self.budget.unit if self.budget else "samples")

    def members(self) -> list[tuple[Place, "Member"]]:
        """Those directly under it, each with the way there."""
        found = self.join.items() or enumerate(self.blend or self.blend_epochized)
        return [((self.kind, key), member) for key, member in found]

    def walk(self, place: Place, split: str) -> Iterator[tuple[Place, "Member", str]]:
        """Itself and all that is written under it, each with the split that it draws from."""
        yield place, self, (split := self.split_part or split)
        for step, member in self.members():
            yield from member.walk((*place, *step), split)

    def refuse_settings_outside(self, parent: str, *place: str | int) -> None:
        for name, home in ONLY_UNDER.items():
            if name in self.model_fields_set and parent != home:
                raise Mistake(f"this is for a member of {home}, and has no effect here. Remove it.", *place, name)

    @model_validator(mode="after")
    def _one_kind(self, info: ValidationInfo) -> Self:
        if sum(bool(getattr(self, kind)) for kind in KINDS) != 1:
            raise Mistake("give one of dataset, path, join, blend and blend_epochized, and do not leave it empty.")
        for name, kinds in ONLY_BESIDE.items():
            if getattr(self, name) and self.kind not in kinds:
                advice = "List what to leave out under exclude." if name == "split_config" else "Move or remove it."
                raise Mistake(f"this goes beside {' or '.join(kinds)}, and not beside {self.kind}. {advice}", name)
        seen: dict[str, Place] = {}
        for place, member in self.members():
            member.refuse_settings_outside(self.kind, *place)
            same = repr(member.model_copy(update={"weight": 1, "repetitions": 1, "nonmatch": "error"}))
            if seen.setdefault(same, place) != place and info.context != THEIRS:
                what = f'"{member.dataset or member.path}"' if member.dataset or member.path else f"this {member.kind}"
                raise Mistake(f"{what} is named twice, with the same settings. Name it once.", *place)
        if self.join:
            self._check_join()
        return self

    def _check_join(self) -> None:
        if len(self.join) < 2:
            raise Mistake("a join needs at least two members. Add one.", "join")
        if not self.joiner:
            raise Mistake("name what makes one sample of the joined ones, as joiner: my_project.samples:Pair")
        for number, (place, member) in enumerate(self.members()):
            if member.members():
                raise Mistake(f"Energon joins datasets, and this is a {member.kind}. Name a dataset.", *place)
            if not number and member.nonmatch != "error":
                raise Mistake(
                    "the first member decides which keys there are. Set it on the others.", *place, "nonmatch"
                )
            for name in sorted(member.model_fields_set & {"subset", "shuffle_over_epochs_multiplier", "aux"}):
                advice = "Remove it." if name == "aux" else "Put it beside join."
                raise Mistake(f"Energon ignores this inside a join. {advice}", *place, name)


BlendFormats = Annotated[tuple[Literal["jsonl", "parquet", "megatron"], ...], BeforeValidator(listed)]


class BlendExport(Settings):
    """Forms in which the mixture is written beside its metadataset.

    A format or a list by itself is `formats`.
    """

    short_form = BlendFormats

    formats: BlendFormats = ()
    """Written inside the version."""
    seed: Annotated[NonNegativeInt, Field(lt=2**64)] = 0
    """For the order of the rows in `jsonl` and `parquet`."""
    samples: Count | None = None
    """The rows of a weighted split, as in `500k`. Without it, as many as its members hold together."""

    @classmethod
    def longhand(cls, data: Any) -> Any:
        return {"formats": data} if isinstance(data, str | list) else data

    @property
    def has_rows(self) -> bool:
        return "jsonl" in self.formats or "parquet" in self.formats

    @model_validator(mode="after")
    def _rows_to_draw(self) -> Self:
        for name in sorted(self.model_fields_set & {"seed", "samples"}) if not self.has_rows else ():
            raise Mistake("this is for jsonl and parquet. Add one of them under formats.", name)
        return self


class Blend(BaseModel):
    """Every key but the two below is a split, and holds one member."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)
    __pydantic_extra__: dict[Name, Member]

    export: BlendExport = BlendExport()
    """Other forms of the mixture."""
    mixed_types: bool = False
    """Allow members of different sample types, for a task encoder that makes them alike."""

    @property
    def splits(self) -> dict[str, Member]:
        return self.__pydantic_extra__

    def walk(self, name: str) -> Iterator[tuple[Place, Member, str]]:
        for split, member in self.splits.items():
            yield from member.walk(("blends", name, split), split)

    @model_validator(mode="before")
    @classmethod
    def _splits_come_first(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key in Member.model_fields:
                raise Mistake(f"this belongs inside a split, as train: {{{key}: ...}}", key)
            if key == "splits" and isinstance(data[key], dict) and data[key].keys().isdisjoint(KINDS):
                raise Mistake("a blend's splits stand directly under its name. Remove this level.", key)
            is_split = isinstance(data[key], dict) and data[key].keys() & set(KINDS)
            if not is_split and key not in cls.model_fields and get_close_matches(key, cls.model_fields, cutoff=0.8):
                raise Mistake(unknown_name_message("setting", key, cls.model_fields), key)
        return data

    @model_validator(mode="after")
    def _has_splits(self) -> Self:
        if not self.splits:
            raise Mistake("a blend needs a split, as train: {blend: [...]}")
        for split, member in self.splits.items():
            member.refuse_settings_outside("" if member.members() else "blend", split)
        return self
