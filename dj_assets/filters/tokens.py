"""Filters on the number of tokens that a tokenizer of Hugging Face's cuts a text into."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeFloat, NonNegativeInt

from dj_assets.filters.base import Supplies, bounded
from dj_assets.filters.model_files import TOKENIZER, ModelFileFilter, model_path
from dj_assets.text import char_classes
from dj_assets.values import Text
from dj_resources.models.hub import load_tokenizer

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.columnar.arrays import NumpyArray
    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents

DEFAULT_TOKENIZER = "EleutherAI/pythia-70m"
"""All Pythia models have GPT-NeoX's tokenizer."""


class _TokenFilter(ModelFileFilter):
    costly = True
    model_file_settings = (TOKENIZER,)

    tokenizer: Text = DEFAULT_TOKENIZER
    """The tokenizer's name on the Hugging Face Hub, or the path of its `tokenizer.json`."""
    _tokenizer: Any

    def prepare(self, supplies: Supplies) -> None:
        self._tokenizer = load_tokenizer(model_path(supplies, TOKENIZER))

    def count_tokens(self, docs: Documents) -> NumpyArray:
        import numpy as np

        # The batch method releases the GIL. It gets one text at a time because an encoding takes much memory.
        encodings = (self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0] for text in docs.text)
        return np.fromiter(map(len, encodings), np.int64)


class TokenNum(_TokenFilter):
    """Keep documents whose number of tokens is within bounds, not counting any that the tokenizer adds."""

    name = "token_num"

    min_num: NonNegativeInt = 10
    """The fewest tokens."""
    max_num: NonNegativeInt | None = None
    """The most tokens, or `null` for no limit."""

    def signals(self, docs: Documents) -> Signals:
        return {"tokens": self.count_tokens(docs)}

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(tokens=(self.min_num, self.max_num))


class LettersPerToken(_TokenFilter):
    """Keep documents by their number of letters for each token. It is low for data that passes as source code."""

    name = "letters_per_token"

    min_ratio: NonNegativeFloat = 0.25
    """The fewest letters for each token. RedPajama asks 1.5 of source code."""
    max_ratio: NonNegativeFloat | None = None
    """The most letters for each token, or `null` for no limit."""

    def signals(self, docs: Documents) -> Signals:
        return {"ratio": docs.share(docs.characters.count_class(char_classes.LETTER), self.count_tokens(docs))}

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(ratio=(self.min_ratio, self.max_ratio))
