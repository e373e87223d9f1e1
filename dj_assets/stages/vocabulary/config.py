"""How categories or text become ids."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from dj_assets.settings import Settings
from dj_assets.values import Location, Text, Texts


def _minus_one(value: Any) -> Any:
    return -1 if value == "-1" else value


class VocabularyConfig(Settings):
    """How categories or text become ids. Text takes one of `bpe_size`, `tokenizer` and `from`. `true` takes the
    defaults."""

    short_form = Literal[True]

    from_: Location | None = Field(None, alias="from")
    """Apply another dataset's vocabulary, or a frozen one: a published version, or a folder of `feature_<n>_vocab`
    files. Write a folder with a slash, as in `./frozen`."""
    fit: Texts = ("train",)
    """The splits to learn from."""
    min_count: PositiveInt = 1
    """Rarer values are unknown. For BPE, rarer pairs are not merged."""

    modulus: Annotated[int, Field(gt=0, le=2**32)] | None = None
    """For Criteo: a value is its hex number modulo this, or else 10,000,000."""
    max_size: PositiveInt | None = None
    """For categories: the most values that a column keeps."""
    unknown: Annotated[Literal["next", -1], BeforeValidator(_minus_one)] = "next"
    """For categories: the id of unknown values. tensorflow-transform has -1."""
    keep_ids: bool = False
    """For categories: extend the published vocabulary."""
    log_numeric: bool = True
    """For a table: a number becomes log(max(x, 0) + 1), and a missing one 0. If false it stays as it is, NaN when
    missing."""

    bpe_size: Annotated[int, Field(ge=257)] | None = None
    """For text: train a byte-level BPE tokenizer of up to this many tokens, with `<|endoftext|>` as id 0."""
    tokenizer: Text | None = None
    """For text: use this one. A hub name, a folder, or a `tokenizer.json`."""
    append_eos: bool = True
    """For text: end each document with the end token. No other special token is added."""

    @classmethod
    def longhand(cls, data: Any) -> Any:
        return {} if data == "true" else data

    @property
    def is_fitted(self) -> bool:
        """Whether it is learnt from this dataset's rows."""
        return not (self.from_ or self.tokenizer)
