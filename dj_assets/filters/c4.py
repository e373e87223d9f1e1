"""The `c4_quality` rule: the heuristics that made the C4 corpus. It is both a cleaner and a filter.

As a filter, it counts things in each text with `signals`, and `checks` returns the bounds on those counts. As a
cleaner, it removes lines with `rewrite`.
"""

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
CLOSING_QUOTES = "\"'”’»«“›」』"
"""German closes a quotation with the marks that open one in English and French."""
SENTENCE_END = rf"[{char_classes.ENDS_SENTENCE}{CLOSING_QUOTES}]$"
SENTENCE_BREAK = (
    rf"\p{{Sentence_Terminal}}[{CLOSING_QUOTES})\]]*\s"
    rf"|[。！？।][{CLOSING_QUOTES}）]*[^。！？।{CLOSING_QUOTES}）]"
    r"|[\p{Thai}\p{Lao}] [\p{Thai}\p{Lao}]"
)
"""Where one sentence ends and another begins, in a trimmed line. Thai and Lao mark that with a space alone."""
ABBREVIATIONS = r"(?:^|[\s(])(?:(?:Mrs?|Ms|Dr|St|Prof|Inc|Ltd|Co|Jr|vs|Jan|Feb|Aug|Sept|Oct|Nov|Dec|\p{L})\.\s?)+"
"""One or more abbreviations or initials, as in "Dr. J. Smith" and "U.S."."""
SENTENCE_OPENER = "(?:The|This|That|These|There|It|He|She|They|We|You|In|But|And|However|If|When)[ ,]"
"""A word that begins a sentence even after an abbreviation, since it is no name."""


class C4Quality(BatchFilter, BatchCleaner):
    """Remove lines that are not sentences, and drop documents with too few sentences left, filler text or code.

    These are the rules of Raffel et al. (2020). They also remove citation marks, such as `[1]`, and lines that mention
    JavaScript, terms of use, a privacy policy or the use of cookies.
    """

    name = "c4_quality"
    several_signals = ("lorem_ipsum", "curly_brackets", "sentences")
    version = 2

    terminal_punctuation: bool = True
    """Remove lines that do not end as a sentence does."""
    line_words: NonNegativeInt = 3
    """The fewest words that a line needs. A line with fewer is removed."""
    longest_word: PositiveInt = 1000
    """The most characters that a word may have. A line with a longer word is removed."""
    min_sentences: NonNegativeInt = 5
    """The fewest sentences that a document has to have left. They are counted by their punctuation."""
    max_lorem_ipsum: NonNegativeInt | None = 0
    """The most lines with "lorem ipsum" that a document may have, or `null` for no limit. Lines that are removed for
    their punctuation or the number or length of their words do not count."""
    max_curly_brackets: NonNegativeInt | None = 0
    """The most lines with `{` that a document may have, or `null` for no limit. Lines count as for `max_lorem_ipsum`,
    except for those that mention JavaScript."""

    def signals(self, docs: Documents) -> Signals:
        import numpy as np
        import polars as pl

        line = pl.col("line")
        unabbreviated = line.str.replace_all(rf"\.\s{SENTENCE_OPENER}", "! ").str.replace_all(ABBREVIATIONS, " ")
        breaks = unabbreviated.str.count_matches(SENTENCE_BREAK)
        # C4 removes a line that mentions JavaScript before it looks for a bracket, so that line's brackets are ignored.
        by_line = self._sentence_lines(docs.text).select(
            "row",
            lorem_ipsum=_line_mentions("lorem ipsum"),
            curly_brackets=line.str.contains("{", literal=True) & ~pl.col("mentions_javascript"),
            sentences=(1 + breaks) * pl.col("stays_in_text"),
        )
        row_of_line = by_line["row"].to_numpy()
        totals = {}
        for column in by_line.drop("row"):
            totals[column.name] = np.bincount(row_of_line, column.to_numpy(), minlength=len(docs.text)).astype(np.int64)
        return totals

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(
            lorem_ipsum=(0, self.max_lorem_ipsum),
            curly_brackets=(0, self.max_curly_brackets),
            sentences=(self.min_sentences, None),
        )

    def rewrite(self, texts: pl.Series) -> pl.Series:
        import polars as pl

        kept_lines = self._sentence_lines(texts).filter("stays_in_text")
        by_row = kept_lines.group_by("row", maintain_order=True).agg("line")
        new_texts = by_row["line"].list.join("\n").str.strip_chars()
        return pl.repeat("", len(texts), eager=True).scatter(by_row["row"], new_texts)

    def _sentence_lines(self, texts: pl.Series) -> pl.DataFrame:
        """Return the lines that pass for sentences, without their citation marks.

        The columns are `row` (the index of the line's text), `line`, `mentions_javascript` and `stays_in_text`. The
        last is false for boilerplate about JavaScript or a policy, which `rewrite` removes but `signals` still reads.
        """
        import polars as pl

        from dj_assets.text.documents import Documents
        from dj_assets.text.splitting import CHUNKS

        line = pl.col("line")
        uncited = pl.col("uncited")
        # In a character class, `--` subtracts: this matches every line break other than a newline.
        lines_by_text = texts.str.replace_all(rf"[{char_classes.LINE_BREAK}--\n]", "\n").str.split("\n")
        lines = (
            pl.DataFrame({"line": lines_by_text})
            .with_row_index("row")
            .explode("line")
            .with_columns(line.str.strip_chars())
            .with_columns(uncited=line.str.replace_all(CITATION, "").str.strip_chars())
            .filter(line != "")
        )
        if self.terminal_punctuation:
            lines = lines.filter(uncited.str.contains(SENTENCE_END), ~uncited.str.ends_with("..."))
        # Each line is a text of its own here, so the counts and maxima are by line. CHUNKS cuts words at white space.
        words = Documents.of(lines["line"]).split(CHUNKS)
        has_enough_words = words.counts >= self.line_words
        has_no_long_word = words.max_by_text(words.lengths) <= self.longest_word
        lines = lines.filter(has_enough_words & has_no_long_word)
        return lines.select("row", line=uncited).with_columns(
            mentions_javascript=_line_mentions("javascript"),
            stays_in_text=~_line_mentions("javascript", *POLICY_PHRASES),
        )


def _line_mentions(*phrases: str) -> pl.Expr:
    """Return whether the column `line` has any of the phrases, in any case."""
    import polars as pl

    return pl.col("line").str.contains_any(list(phrases), ascii_case_insensitive=True)
