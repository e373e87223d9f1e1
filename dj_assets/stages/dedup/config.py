"""The ways of telling that two documents are the same."""

from functools import cached_property
from math import comb
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from dj_assets.recipe.named_settings import NamedSettings, parse_named
from dj_assets.settings import Mistake, Settings, unknown_name_message
from dj_assets.values import Pattern, Texts

MOST_HASHES = 10_000
MOST_TABLES = 256


class DedupConfig(NamedSettings):
    against: Texts = ()
    """Datasets of the recipe whose kept rows count as coming first."""
    ignore: Pattern | None = None
    """A regular expression for what to remove before comparing."""


class Exact(DedupConfig):
    """Two documents match if their 128-bit hashes are equal."""

    name = "exact"

    lowercase: bool = False
    """Ignore case."""
    strip: bool = False
    """Ignore white space at both ends."""


class ByGrams(DedupConfig):
    lowercase: bool = True
    """Ignore case."""
    unit: Literal["word", "character", "clause"] = "word"
    """What n-grams are made of. A clause is the text between punctuation."""
    ngram: PositiveInt
    """The units in an n-gram."""


class Near(ByGrams):
    """Two documents match if their MinHash signatures share a band."""

    name = "near"

    ngram: PositiveInt = 5
    bands: PositiveInt = 14
    """More bands find more pairs."""
    rows: PositiveInt = 8
    """The hashes in a band. More of them ask for closer pairs."""
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None
    """In place of `bands` and `rows`: the Jaccard similarity for which to choose them."""
    permutations: Annotated[PositiveInt, Field(le=MOST_HASHES)] = 256
    """With `threshold`: the most that bands times rows may be."""

    @model_validator(mode="after")
    def _one_way_to_band(self) -> Self:
        for name in sorted(self.model_fields_set & ({"bands", "rows"} if self.threshold else {"permutations"})):
            raise Mistake("give either bands and rows, or threshold and permutations, which choose them.", name)
        if self.bands * self.rows > MOST_HASHES:
            raise Mistake(f"bands times rows is over {MOST_HASHES:,}. Lower one.")
        return self

    @cached_property
    def banding(self) -> tuple[int, int]:
        """Bands and rows. For a threshold, those that miss the least above it and catch the least below."""
        if self.threshold is None:
            return self.bands, self.rows
        import numpy as np

        similarity = (np.arange(1000) + 0.5) / 1000
        wanted, most = similarity >= self.threshold, self.permutations
        shapes = [(bands, rows) for bands in range(1, most + 1) for rows in range(1, most // bands + 1)]
        return min(shapes, key=lambda shape: float(abs(1 - (1 - similarity ** shape[1]) ** shape[0] - wanted).sum()))


class Simhash(ByGrams):
    """Two documents match if their 64-bit SimHashes differ in few bits."""

    name = "simhash"

    ngram: PositiveInt = 6
    distance: NonNegativeInt = 4
    """The most bits that may differ."""
    blocks: Annotated[PositiveInt, Field(le=64)] = 6
    """The parts that a hash is cut into for searching. It is more than `distance`, and changes only the speed."""

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        if self.blocks <= self.distance:
            raise Mistake(f"there have to be more blocks than distance. Write {self.distance + 2}.", "blocks")
        if comb(self.blocks, self.distance) > MOST_TABLES:
            raise Mistake(f"this takes over {MOST_TABLES} searches. Bring it nearer to distance.", "blocks")
        return self


METHODS = {method.name: method for method in (Exact, Near, Simhash)}


def _find_method(name: str) -> type[DedupConfig]:
    if name not in METHODS:
        raise Mistake(unknown_name_message("kind of dedup", name, METHODS))
    return METHODS[name]


def _parse_method(entry: Any) -> Settings | None:
    if entry is None:
        return None
    return parse_named(entry, "near: {against: test_set}", _find_method)


DedupSetting = Annotated[DedupConfig | None, BeforeValidator(_parse_method)]
