from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeInt, PositiveInt

from dj_assets.filters.base import BatchCleaner, BatchFilter, bounded
from dj_assets.text import classes

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents

CITATION = r"\[(?:\d*|edit|citation needed)\]"
POLICY = ["terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies"]
LINE_END = rf"""[{classes.ENDS_SENTENCE}"'」』]$"""
SENTENCE_BREAK = r"""(?:(?:\w\w[.]|[!?])["'”’)]*\s+|[。！？।])\S|[\p{Thai}\p{Lao}] [\p{Thai}\p{Lao}]"""
TITLE = r"(?-u:\b)(?:Mrs?|Ms|Dr|St|Prof|Inc|Co|Jr|vs)\.\s"


class C4Quality(BatchFilter, BatchCleaner):
    """Remove lines that are not sentences, and drop what is then short or holds code, as in Raffel et al. (2020).

    It is a cleaner too: citation marks go, and so do lines that mention JavaScript or a policy.
    """

    name = "c4_quality"

    terminal_punctuation: bool = True
    """Remove lines that do not end as a sentence does."""
    line_words: NonNegativeInt = 3
    """Remove lines with fewer words."""
    longest_word: PositiveInt = 1000
    """Remove lines that have a word of more characters."""
    min_sentences: NonNegativeInt = 5
    """Sentences that are left, counted by pattern."""
    max_lorem_ipsum: NonNegativeInt | None = 0
    """Lines with "lorem ipsum"."""
    max_curly_brackets: NonNegativeInt | None = 0
    """Lines with `{`."""

    def _lines(self, texts: pl.Series) -> pl.DataFrame:
        """The lines that are sentences, each with its `row` and whether it is `kept`."""
        import polars as pl

        from dj_assets.text.documents import Documents
        from dj_assets.text.splitting import CHUNKS

        line = pl.col("line")
        lines = (
            pl.DataFrame({"line": texts.str.replace_all(rf"[{classes.LINE_BREAK}--\n]", "\n").str.split("\n")})
            .with_row_index("row")
            .explode("line")
            .with_columns(line.str.strip_chars())
            .with_columns(bare=line.str.replace_all(CITATION, ""))
            .filter(line != "")
        )
        if self.terminal_punctuation:
            lines = lines.filter(pl.col("bare").str.contains(LINE_END), ~pl.col("bare").str.ends_with("..."))
        words = Documents.of(lines["line"]).split(CHUNKS)
        lines = lines.filter((words.counts >= self.line_words) & (words.greatest(words.lengths) <= self.longest_word))
        return lines.select("row", line="bare").with_columns(
            script=_mentions("javascript"), kept=~_mentions("javascript", *POLICY)
        )

    def signals(self, docs: Documents) -> Signals:
        import numpy as np
        import polars as pl

        line = pl.col("line")
        counts = self._lines(docs.text).select(
            "row",
            lorem_ipsum=_mentions("lorem ipsum"),
            curly_brackets=line.str.contains("{", literal=True) & ~pl.col("script"),
            sentences=(1 + line.str.count_matches(SENTENCE_BREAK).cast(pl.Int64) - line.str.count_matches(TITLE))
            .clip(1)
            .mul(pl.col("kept")),
        )
        rows = counts["row"].to_numpy()
        return {
            name: np.bincount(rows, counts[name].to_numpy(), len(docs.text)).astype(np.int64)
            for name in counts.columns[1:]
        }

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(
            lorem_ipsum=(0, self.max_lorem_ipsum),
            curly_brackets=(0, self.max_curly_brackets),
            sentences=(self.min_sentences, None),
        )

    def rewrite(self, texts: pl.Series) -> pl.Series:
        import polars as pl

        kept = self._lines(texts).filter("kept").group_by("row", maintain_order=True).agg("line")
        joined = kept["line"].list.join("\n").str.strip_chars()
        return pl.repeat("", len(texts), eager=True).scatter(kept["row"], joined)


def _mentions(*phrases: str) -> pl.Expr:
    import polars as pl

    return pl.col("line").str.contains_any(list(phrases), ascii_case_insensitive=True)
