"""The filter that drops documents which quote an evaluation set, so that a model is not trained on its test.

`signals` measures each row, and `checks` returns the conditions that those measurements must meet to keep the row.
`prepare` loads the evaluation sets before the first row is measured.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import compress
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from dj_assets.filters.base import BatchFilter, Supplies, bounded
from dj_assets.filters.lists import Lists, strings_in
from dj_assets.settings import RecipeError, quoted
from dj_assets.values import Encoding, Locations, Share, StringList

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.io.lists import Record
    from dj_assets.text.documents import Documents
    from dj_assets.text.phrases import Phrases

RECORDS_SEARCHED_FOR_FIELDS = 100
"""How many records are looked at to tell the user which fields the evaluation sets have."""
STRING_VIEW_BYTES = 16
"""What Polars needs for each string, besides its characters."""


class Decontaminate(BatchFilter):
    """Drop documents that share a run of `ngram` words with an evaluation set.

    Case and punctuation are ignored, and `explain` names the record that matched.
    """

    name = "decontaminate"
    several_signals = ("overlap", "source")
    version = 2
    files = ("against",)

    against: Locations
    """The evaluation sets, in any format and compression that a source may have. Their hashes are held in memory."""
    fields: StringList = ()
    """The keys or columns of the evaluation sets to take strings from. By default, all their strings are taken."""
    ngram: PositiveInt = 13
    """The number of words in a run."""
    shortest: PositiveInt = 8
    """A text of the set that has fewer than `ngram` words is looked for whole, if it has at least this many."""
    max_overlap: Share = 0
    """The largest share of a document's words that may lie in runs that it shares with an evaluation set."""
    encoding: Encoding | None = None
    """Set this for text files that are not UTF-8 and have no byte order mark. An example is `windows-1252`."""
    _phrases: Phrases
    _places: pl.Series
    """The file and line of each text that is long enough to be looked for, and then a null, which a document with no
    match gets by its index of -1."""

    def prepare(self, supplies: Supplies) -> None:
        import polars as pl

        from dj_assets.text.documents import Documents
        from dj_assets.text.phrases import PhrasesBuilder
        from dj_assets.text.splitting import TERMS

        lists = Lists(supplies, "against", self.encoding)
        texts_with_places = _texts_with_places(lists.records(self.fields), self.fields)
        shortest = min(self.shortest, self.ngram)
        places = []
        places_size = 0
        with closing(PhrasesBuilder(self.ngram)) as builder:
            for batch in lists.in_batches(texts_with_places, lambda text_and_place: len(text_and_place[0])):
                words = Documents.of([text for text, _ in batch]).split(TERMS)
                is_long = words.counts >= shortest
                builder.add(words, is_long)
                batch_places = [place for _, place in compress(batch, is_long)]
                places.append(pl.Series(batch_places, dtype=pl.String))
                places_size += sum(map(len, batch_places)) + STRING_VIEW_BYTES * len(batch_places)
                lists.reserve_memory(builder.memory_needed + places_size)
            self._phrases = builder.build()
        self._places = pl.concat([*places, pl.Series([None], dtype=pl.String)], rechunk=True)
        if not self._phrases:
            raise RecipeError(f"no text here has {shortest} words, so nothing could match. Lower shortest.", "against")

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.text.splitting import TERMS

        words = docs.split(TERMS)
        covered_words, first_match = self._phrases.search(words)
        return {"overlap": docs.share(covered_words, words.counts), "source": self._places.gather(first_match)}

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(overlap=(0, self.max_overlap))


def _texts_with_places(records: Iterable[Record], fields: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield the texts. At the end, raise if no record had a text in one of the fields, which is probably misspelled."""
    fields_without_text = list(fields)
    field_names: dict[str, None] = {}  # A set that keeps its order.
    for index, (place, value) in enumerate(records):
        if fields_without_text:
            fields_without_text = [field for field in fields_without_text if not any(strings_in(value, (field,)))]
        if index < RECORDS_SEARCHED_FOR_FIELDS and isinstance(value, dict):
            field_names.update(dict.fromkeys(map(str, value)))
        for text in strings_in(value, fields):
            yield text, place
    if fields_without_text:
        known = quoted(field_names) or "no fields"
        raise RecipeError(f'no record has text in "{fields_without_text[0]}". They have {known}.', "fields")
