"""The filter that drops documents which quote an evaluation set, so that a model is not trained on its test.

`signals` measures each row, and `checks` returns the conditions that those measurements must meet to keep the row.
`prepare` loads the evaluation sets before the first row is measured.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from dj_assets.filters.base import BatchFilter, Supplies, bounded
from dj_assets.filters.lists import strings_in
from dj_assets.settings import RecipeError, quoted
from dj_assets.values import Locations, Share, StringList

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.io.lists import Record
    from dj_assets.text.documents import Documents
    from dj_assets.text.phrases import Phrases

RECORDS_SEARCHED_FOR_FIELDS = 100
"""How many records are looked at to tell the user which fields the evaluation sets have."""


class Decontaminate(BatchFilter):
    """Drop documents that share a run of `ngram` words with an evaluation set.

    Case and punctuation are ignored, and `explain` names the record that matched.
    """

    name = "decontaminate"
    files = ("against",)

    against: Locations
    """The evaluation sets, in any format and compression that a source may have. They are held in memory."""
    fields: StringList = ()
    """The keys or columns of the evaluation sets to take strings from. By default, all their strings are taken."""
    ngram: PositiveInt = 13
    """The number of words in a run."""
    shortest: PositiveInt = 8
    """A text of the set that has fewer than `ngram` words is looked for whole, if it has at least this many."""
    max_overlap: Share = 0
    """The largest share of a document's words that may lie in runs that it shares with an evaluation set."""
    _phrases: Phrases
    _places: pl.Series
    """The file and line of each text of the sets, and then a null, which a document with no match gets by its index of
    -1."""

    def prepare(self, supplies: Supplies) -> None:
        import numpy as np
        import polars as pl

        from dj_assets.io.lists import read_records
        from dj_assets.text.documents import Documents
        from dj_assets.text.phrases import Phrases
        from dj_assets.text.splitting import TERMS

        records = []
        for name, content in supplies.read("against"):
            records += read_records(name, content, self.fields)
        for field in self.fields:
            _check_field_has_text(records, field)

        texts = []
        places = []
        for record in records:
            for text in strings_in(record.value, self.fields):
                texts.append(text)
                places.append(record.place)
        words = Documents.of(texts).split(TERMS)
        shortest = min(self.shortest, self.ngram)
        is_in_long_text = np.repeat(words.counts >= shortest, words.counts)
        self._phrases = Phrases(words.where(is_in_long_text), self.ngram)
        self._places = pl.Series([*places, None], dtype=pl.String)
        if not self._phrases:
            raise RecipeError(f"no text here has {shortest} words, so nothing could match. Lower shortest.", "against")

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.text.splitting import TERMS

        words = docs.split(TERMS)
        covered_words, first_match = self._phrases.search(words)
        return {"overlap": docs.share(covered_words, words.counts), "source": self._places.gather(first_match)}

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(overlap=(0, self.max_overlap))


def _check_field_has_text(records: list[Record], field: str) -> None:
    """Raise if no record has a text in the field, which is then probably misspelled."""
    if any(any(strings_in(record.value, (field,))) for record in records):
        return
    field_names: dict[str, None] = {}  # A set that keeps its order.
    for record in records[:RECORDS_SEARCHED_FOR_FIELDS]:
        if isinstance(record.value, dict):
            field_names.update(dict.fromkeys(map(str, record.value)))
    raise RecipeError(f'no record has text in "{field}". They have {quoted(field_names) or "no fields"}.', "fields")
