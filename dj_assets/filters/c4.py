"""The `c4_quality` rule: the heuristics that made the C4 corpus. It is both a cleaner and a filter."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeInt, PositiveInt

from dj_assets.filters.base import BatchCleaner, BatchFilter, bounded
from dj_assets.text import char_classes

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents

CITATION = r"\[(?:\d*|edit|citation needed)\]"
POLICY_PHRASES = ["terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies"]
SENTENCE_END = rf"""[{char_classes.ENDS_SENTENCE}"'」』]$"""
SENTENCE_BREAK = r"""(?:(?:\w\w[.]|[!?])["'”’)]*\s+|[。！？।])\S|[\p{Thai}\p{Lao}] [\p{Thai}\p{Lao}]"""
"""Where one sentence ends and another begins. Thai and Lao mark that with a space alone."""
ABBREVIATION = r"(?-u:\b)(?:Mrs?|Ms|Dr|St|Prof|Inc|Co|Jr|vs)\.\s"
"""These match `SENTENCE_BREAK` too, and end no sentence."""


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
    """The fewest sentences that have to be left. They are counted by their punctuation."""
    max_lorem_ipsum: NonNegativeInt | None = 0
    """The most lines that may have "lorem ipsum"."""
    max_curly_brackets: NonNegativeInt | None = 0
    """The most lines that may have `{`."""

    def signals(self, docs: Documents) -> Signals:
        import numpy as np
        import polars as pl

        line = pl.col("line")
        breaks = line.str.count_matches(SENTENCE_BREAK).cast(pl.Int64) - line.str.count_matches(ABBREVIATION)
        by_line = self._sentence_lines(docs.text).select(
            "row",
            lorem_ipsum=_line_mentions("lorem ipsum"),
            curly_brackets=line.str.contains("{", literal=True) & ~pl.col("mentions_javascript"),
            sentences=(1 + breaks).clip(1) * pl.col("is_kept"),
        )
        rows = by_line["row"].to_numpy()
        totals = {}
        for column in by_line.drop("row"):
            totals[column.name] = np.bincount(rows, column.to_numpy(), minlength=len(docs.text)).astype(np.int64)
        return totals

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(
            lorem_ipsum=(0, self.max_lorem_ipsum),
            curly_brackets=(0, self.max_curly_brackets),
            sentences=(self.min_sentences, None),
        )

    def rewrite(self, texts: pl.Series) -> pl.Series:
        import polars as pl

        kept_lines = self._sentence_lines(texts).filter("is_kept")
        by_row = kept_lines.group_by("row", maintain_order=True).agg("line")
        new_texts = by_row["line"].list.join("\n").str.strip_chars()
        return pl.repeat("", len(texts), eager=True).scatter(by_row["row"], new_texts)

    def _sentence_lines(self, texts: pl.Series) -> pl.DataFrame:
        """Return the lines that pass for sentences, without their citation marks.

        The columns are `row`, which is the index of the line's text, `line`, `mentions_javascript`, and `is_kept`,
        which is false for boilerplate about JavaScript or a policy.
        """
        import polars as pl

        from dj_assets.text.documents import Documents
        from dj_assets.text.splitting import CHUNKS

        line = pl.col("line")
        uncited = pl.col("uncited")
        lines_by_text = texts.str.replace_all(rf"[{char_classes.LINE_BREAK}--\n]", "\n").str.split("\n")
        lines = (
            pl.DataFrame({"line": lines_by_text})
            .with_row_index("row")
            .explode("line")
            .with_columns(line.str.strip_chars())
            .with_columns(uncited=line.str.replace_all(CITATION, ""))
            .filter(line != "")
        )
        if self.terminal_punctuation:
            lines = lines.filter(uncited.str.contains(SENTENCE_END), ~uncited.str.ends_with("..."))
        words = Documents.of(lines["line"]).split(CHUNKS)
        has_enough_words = words.counts >= self.line_words
        has_no_long_word = words.max_by_text(words.lengths) <= self.longest_word
        lines = lines.filter(has_enough_words & has_no_long_word)
        return lines.select("row", line=uncited).with_columns(
            mentions_javascript=_line_mentions("javascript"),
            is_kept=~_line_mentions("javascript", *POLICY_PHRASES),
        )


def _line_mentions(*phrases: str) -> pl.Expr:
    """Return whether the column `line` has any of the phrases, in any case."""
    import polars as pl

    return pl.col("line").str.contains_any(list(phrases), ascii_case_insensitive=True)
