from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from dj_assets.filters.base import BatchFilter, Supplies, bounded
from dj_assets.filters.lists import read_records, strings_in
from dj_assets.settings import Mistake, quoted
from dj_assets.values import Locations, Share, Texts

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents
    from dj_assets.text.phrases import Phrases


class Decontaminate(BatchFilter):
    """Drop documents that share a run of `ngram` words with an evaluation set.

    Case and punctuation are ignored, and `explain` names the record that matched.
    """

    name = "decontaminate"
    files = ("against",)

    against: Locations
    """JSON Lines, JSON, CSV, TSV, Parquet or text files. They are held in memory."""
    fields: Texts = ()
    """Only the strings under keys of these names count. Without it, all do."""
    ngram: PositiveInt = 13
    """The words in a run."""
    shortest: PositiveInt = 8
    """A text of the set that is shorter than `ngram` is looked for whole, if it has this many words."""
    max_overlap: Share = 0
    """The share of a document's words that may lie in such runs."""
    _phrases: Phrases
    _places: pl.Series

    def prepare(self, supplies: Supplies) -> None:
        import numpy as np
        import polars as pl

        from dj_assets.text.documents import Documents
        from dj_assets.text.phrases import Phrases
        from dj_assets.text.splitting import TERMS

        records = [record for file in supplies.read("against") for record in read_records(*file)]
        for field in self.fields:
            if not any(text for _, record in records for text in strings_in(record, (field,))):
                seen = dict.fromkeys(
                    str(key) for _, record in records[:100] if isinstance(record, dict) for key in record
                )
                raise Mistake(f'no record has text in "{field}". They have {quoted(seen) or "no fields"}.', "fields")
        found = [(place, text) for place, record in records for text in strings_in(record, self.fields)]
        words = Documents.of([text for _, text in found]).split(TERMS)
        shortest = min(self.shortest, self.ngram)
        self._phrases = Phrases(words.where(np.repeat(words.counts >= shortest, words.counts)), self.ngram)
        self._places = pl.Series([*(place for place, _ in found), None], dtype=pl.String)
        if not self._phrases:
            raise Mistake(f"no text here has {shortest} words, so nothing could match. Lower shortest.", "against")

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.text.splitting import TERMS

        words = docs.split(TERMS)
        covered, first = self._phrases.search(words)
        return {"overlap": docs.share(covered, words.counts), "source": self._places.gather(first)}

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(overlap=(0, self.max_overlap))
