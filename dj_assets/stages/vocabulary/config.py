"""The settings of a dataset's `vocabulary`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from dj_assets.settings import Settings
from dj_assets.values import Location, StringList, Text


def _parse_minus_one(value: Any) -> Any:
    """A recipe's values arrive as text, and Pydantic does not convert text for a `Literal`."""
    return -1 if value == "-1" else value


class VocabularyConfig(Settings):
    """These settings say how a table's categories, or text, become ids. Text needs one of `bpe_size`, `tokenizer` and
    `from`. Writing `true` takes all the defaults."""

    short_form = Literal[True]

    from_: Location | None = Field(None, alias="from")
    """This applies an existing vocabulary instead of learning one. Name another dataset, a published version, or a
    folder of `feature_<n>_vocab` files. Write a folder with a slash, as in `./frozen`."""
    fit: StringList = ("train",)
    """The vocabulary is learnt from the rows of these splits."""
    min_count: PositiveInt = 1
    """A category that occurs fewer times than this is left out of the vocabulary, and so is unknown. For BPE, a pair of
    tokens that occurs fewer times than this is not merged."""

    modulus: Annotated[int, Field(gt=0, le=2**32)] | None = None
    """In Criteo's format, each hexadecimal value is taken modulo this number. The default is 10,000,000."""
    max_size: PositiveInt | None = None
    """Each categorical column keeps at most this many values, the most frequent."""
    unknown: Annotated[Literal["next", -1], BeforeValidator(_parse_minus_one)] = "next"
    """A category that is not in the vocabulary gets this id. `next` is the id after those of the column's values, and
    -1 is what tensorflow-transform gives."""
    keep_ids: bool = False
    """If true, the categories of the published vocabulary keep their ids, and new ones are added after them."""
    log_numeric: bool = True
    """If true, each number x in a table becomes log(max(x, 0) + 1), and a missing one becomes 0. If false, numbers stay
    as they are, and a missing one is NaN. Unless you set it, a run warns if a named column has negative numbers."""

    bpe_size: Annotated[int, Field(ge=257)] | None = None
    """This trains a byte-level BPE tokenizer on the text, with up to this many tokens. Its id 0 is `<|endoftext|>`."""
    tokenizer: Text | None = None
    """This applies an existing tokenizer to the text. Give its name on the Hugging Face Hub, its folder, or its
    `tokenizer.json`."""
    append_eos: bool = True
    """If true, the tokens of each document end with the tokenizer's end token. No other special token is added."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        return {} if data == "true" else data

    @property
    def is_fitted(self) -> bool:
        """Whether the vocabulary is learnt from this dataset's rows."""
        return not (self.from_ or self.tokenizer)
