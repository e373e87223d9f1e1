"""The settings of a dataset's `dedup`: one class for each method of telling that two documents, or lines, match."""

from functools import cached_property
from math import comb
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from dj_assets.media.extras import Extra
from dj_assets.recipe.named_settings import NamedSettings, parse_named
from dj_assets.settings import KeyPath, RecipeError, Settings, unknown_name_message
from dj_assets.values import Pattern, StringList, Text

MAX_MINHASH_HASHES = 10_000
"""The most hashes that a MinHash signature may have, over all its bands."""
MAX_SIMHASH_BANDS = 256
"""The most searches that SimHash may take. There is one band, and one search, for each choice of `distance` blocks."""
SIMILARITY_STEPS = 1000
"""How many similarities between 0 and 1 are tried to judge a choice of bands and rows."""
DEFAULT_EMBEDDERS = {
    "text": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "image": "facebook/dinov2-small",
}


class DedupConfig(NamedSettings):
    """The settings that all methods have."""

    hashed_if_set = frozenset({"per"})

    against: StringList = ()
    """These other datasets of the recipe count as coming first, so whatever matches one of their kept rows is
    dropped."""
    ignore: Pattern | None = None
    """Text that matches this regular expression is left out of the comparison."""
    per: StringList = ()
    """Only rows that have the same value of this field, or of each of these fields, are compared with one another.
    Rows that lack the field form one more group."""

    @property
    def extras(self) -> tuple[Extra, ...]:
        """The extras of dj-assets that the method needs."""
        return ()

    def compared_fields(self) -> list[tuple[str, KeyPath]]:
        """Return each field that decides which rows match, with the setting that names it."""
        return [(name, ("per",)) for name in self.per]

    def named_fields(self) -> list[tuple[str, KeyPath]]:
        """Return each field that is read, with the setting that names it."""
        return self.compared_fields()


class KeepConfig(Settings):
    """The field that decides which document of a cluster is kept. Give one of the two settings."""

    highest: Text | None = None
    """The document with the highest number, or the latest date, in this field is kept."""
    lowest: Text | None = None
    """The document with the lowest number, or the earliest date, in this field is kept."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        if not isinstance(data, dict | KeepConfig):
            raise RecipeError("write {highest: FIELD} or {lowest: FIELD} here. To keep the first, leave keep out.")
        return data

    @model_validator(mode="after")
    def _check_one_is_given(self) -> Self:
        if (self.highest is None) == (self.lowest is None):
            raise RecipeError("give either highest or lowest, with the name of a field.")
        return self

    @property
    def direction(self) -> str:
        return "lowest" if self.highest is None else "highest"

    @property
    def field(self) -> str:
        name: str = getattr(self, self.direction)
        return name


class DocumentConfig(DedupConfig):
    """The settings of the methods that drop whole documents."""

    hashed_if_set = DedupConfig.hashed_if_set | {"field", "keep"}

    field: Text | None = None
    """This field, such as the URL, is compared in place of the text and the media. A row that lacks it, or has it
    blank, matches no other."""
    keep: KeepConfig | None = None
    """Keeps the best document of each cluster in place of the first, as in `{highest: score}`. A document without a
    value loses to any that has one, and a tie goes to the first."""

    def compared_fields(self) -> list[tuple[str, KeyPath]]:
        fields = super().compared_fields()
        if self.field:
            fields.append((self.field, ("field",)))
        return fields

    def named_fields(self) -> list[tuple[str, KeyPath]]:
        fields = self.compared_fields()
        if self.keep:
            fields.append((self.keep.field, ("keep", self.keep.direction)))
        return fields


class Exact(DocumentConfig):
    """Two documents match if their 128-bit hashes are equal."""

    name = "exact"

    lowercase: bool = False
    """If true, case is ignored."""
    strip: bool = False
    """If true, white space at both ends of a document is ignored."""


class NgramConfig(DocumentConfig):
    """The settings of the methods that compare the n-grams of documents."""

    lowercase: bool = True
    """If true, case is ignored."""
    unit: Literal["word", "character", "clause"] = "word"
    """N-grams are made of this unit. A clause is the text between two punctuation marks."""
    ngram: PositiveInt
    """Each n-gram has this many units."""


class Near(NgramConfig):
    """Two documents match if their MinHash signatures share a band."""

    name = "near"

    ngram: PositiveInt = 5
    bands: PositiveInt = 14
    """A signature has this many bands, which are groups of hashes. More bands find more pairs of documents."""
    rows: PositiveInt = 8
    """Each band has this many hashes. With more of them, documents have to be more alike to match."""
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None
    """Set this in place of `bands` and `rows`, to have them chosen so that documents match from about this Jaccard
    similarity on."""
    permutations: Annotated[PositiveInt, Field(le=MAX_MINHASH_HASHES)] = 256
    """When `threshold` chooses the bands and rows, their product is at most this."""

    @model_validator(mode="after")
    def _check_banding(self) -> Self:
        unused_settings = {"bands", "rows"} if self.threshold else {"permutations"}
        if given := self.model_fields_set & unused_settings:
            raise RecipeError(
                "give either bands and rows, or threshold and permutations, which choose them.", min(given)
            )
        if self.bands * self.rows > MAX_MINHASH_HASHES:
            raise RecipeError(f"bands times rows is over {MAX_MINHASH_HASHES:,}. Lower one.")
        return self

    @cached_property
    def banding(self) -> tuple[int, int]:
        """The number of bands and the rows in each, as given or as chosen for `threshold`."""
        if self.threshold is None:
            return self.bands, self.rows
        return _choose_banding(self.threshold, self.permutations)


def _choose_banding(threshold: float, max_hashes: int) -> tuple[int, int]:
    """Return the bands and rows with the fewest errors: pairs missed above the threshold, and matched below it."""
    import numpy as np

    similarities = (np.arange(SIMILARITY_STEPS) + 0.5) / SIMILARITY_STEPS
    should_match = similarities >= threshold

    def total_error(banding: tuple[int, int]) -> float:
        bands, rows = banding
        match_probability = 1 - (1 - similarities**rows) ** bands
        return float(abs(match_probability - should_match).sum())

    candidates = []
    for bands in range(1, max_hashes + 1):
        candidates += [(bands, rows) for rows in range(1, max_hashes // bands + 1)]
    return min(candidates, key=total_error)


class Simhash(NgramConfig):
    """Two documents match if their 64-bit SimHashes differ in few bits."""

    name = "simhash"

    ngram: PositiveInt = 6
    distance: NonNegativeInt = 4
    """The hashes of two documents that match differ in at most this many bits."""
    blocks: Annotated[PositiveInt, Field(le=64)] = 6
    """A hash is cut into this many blocks for searching. The number has to be greater than `distance`, and changes
    only the speed."""

    @model_validator(mode="after")
    def _check_blocks(self) -> Self:
        if self.blocks <= self.distance:
            raise RecipeError(f"there have to be more blocks than distance. Write {self.distance + 2}.", "blocks")
        if comb(self.blocks, self.distance) > MAX_SIMHASH_BANDS:
            raise RecipeError(f"this takes over {MAX_SIMHASH_BANDS} searches. Bring it nearer to distance.", "blocks")
        return self


class Image(DocumentConfig):
    """Two rows match if their images look the same, whatever their size, format and compression."""

    name = "image"

    distance: Annotated[NonNegativeInt, Field(le=12)] = 6
    """The perceptual hashes of two images that match differ in at most this many of 64 bits."""
    match: Literal["all", "any"] = "all"
    """Rows that have several images match if `all` of those do, in order, or if `any` image of one matches any of
    the other."""
    parts: StringList = ()
    """Only the images in the parts that have these names, such as `jpg`, are compared."""

    @property
    def extras(self) -> tuple[Extra, ...]:
        return ("images",)

    @model_validator(mode="after")
    def _check_settings_for_text(self) -> Self:
        _refuse_settings(self, {"field", "ignore"}, "texts")
        return self


class Semantic(DocumentConfig):
    """A row is dropped if the cosine of its embedding and that of an earlier row that is kept reaches a threshold."""

    name = "semantic"

    of: Literal["text", "image"] = "text"
    """What is embedded. A row that has several images gets the mean of their embeddings."""
    threshold: Annotated[float, Field(gt=0, le=1)] = 0.9
    """Rows match from this cosine on. Changing it embeds nothing again."""
    model: Text | None = None
    """The model's name on the Hugging Face Hub, or its folder. The default is
    `sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2` for text, and `facebook/dinov2-small` for images."""
    revision: Text | None = None
    """The model's revision on the Hub."""
    tokens: Annotated[int, Field(ge=8)] = 512
    """About this many of a text's first tokens are read. If the model takes fewer at once, it embeds them in parts,
    which are averaged."""
    parts: StringList = ()
    """Only the images in the parts that have these names, such as `jpg`, are embedded."""

    @property
    def model_name(self) -> str:
        return self.model or DEFAULT_EMBEDDERS[self.of]

    @property
    def extras(self) -> tuple[Extra, ...]:
        return ("semantic", "images") if self.of == "image" else ("semantic",)

    @model_validator(mode="after")
    def _check_settings_fit_content(self) -> Self:
        if self.of == "image":
            _refuse_settings(self, {"field", "ignore", "tokens"}, "texts")
        else:
            _refuse_settings(self, {"parts"}, "images")
        return self


def _refuse_settings(config: DedupConfig, names: set[str], content: str) -> None:
    fields = type(config).model_fields
    if given := [name for name in sorted(names) if getattr(config, name) != fields[name].default]:
        raise RecipeError(f"this applies only where {content} are compared. Remove it.", given[0])


class Lines(DedupConfig):
    """Removes every line that is a copy of an earlier one, in any document. Blank lines always stay."""

    name = "lines"

    unit: Literal["line", "paragraph"] = "line"
    """With `paragraph`, runs of lines between blank lines are compared and removed as a whole."""
    min_chars: NonNegativeInt = 0
    """A line that has fewer characters than this, without the white space at its ends, is never removed."""
    lowercase: bool = False
    """If true, case is ignored."""
    strip: bool = False
    """If true, white space at both ends of a line is ignored."""


METHODS = {method.name: method for method in (Exact, Near, Simhash, Image, Semantic, Lines)}


def _find_method(name: str) -> type[DedupConfig]:
    if name not in METHODS:
        raise RecipeError(unknown_name_message("kind of dedup", name, METHODS))
    return METHODS[name]


def _parse_method(entry: Any) -> Settings | None:
    if entry is None:
        return None
    return parse_named(entry, "near: {against: test_set}", _find_method)


DedupSetting = Annotated[DedupConfig | None, BeforeValidator(_parse_method)]
"""The type of the key `dedup`, which a recipe writes as `exact` or as `near: {ngram: 3}`."""
