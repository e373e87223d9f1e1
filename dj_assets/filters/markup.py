"""Cleaners that remove HTML's tags, and the copyright notices of source code."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dj_assets.filters.base import Cleaner
from dj_assets.filters.python_cleaner import PythonCleaner

if TYPE_CHECKING:
    import polars as pl

    from dj_resources.processes.pool import ProcessPool

BLOCK_COMMENT = r"(?s)/\*.*?\*/"
OPENING_COMMENT_LINES = r"\A(?:(?://|#|--).*(?:\n|\z)|\n)*"


class CleanHtml(PythonCleaner):
    """Remove HTML's tags, decode its entities, and start each item of a list with `*` on a new line.

    All of the text stays, so it suits fragments such as posts. For whole pages, let the source extract the main text.
    """

    name = "clean_html"

    def rewrite_in(self, texts: pl.Series, processes: ProcessPool) -> pl.Series:
        from dj_assets.text.html_tags import strip_each

        with_bullets = texts.str.replace_all("<(?:li|ol)>", "\n*").str.replace_all("</(?:li|ol)>", "")
        return processes.call_on_rows(strip_each, with_bullets.to_frame("text"), name=self.name).to_series()


class CleanCopyright(Cleaner):
    """Remove the first `/* ... */` comment of source code, if it has the word "copyright".

    A text with no such kind of comment loses its opening lines that are empty or start with `//`, `#` or `--`, whatever
    they say. That includes `#include` and Markdown's headings.
    """

    name = "clean_copyright"

    def clean(self, text: pl.Expr) -> pl.Expr:
        import polars as pl

        block = text.str.extract(BLOCK_COMMENT, group_index=0)
        return (
            pl.when(block.is_null())
            .then(text.str.replace(OPENING_COMMENT_LINES, ""))
            .when(block.str.contains("(?i)copyright"))
            .then(text.str.replace(BLOCK_COMMENT, ""))
            .otherwise(text)
        )
