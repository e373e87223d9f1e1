"""Cleaners for the LaTeX source of papers, after those that RedPajama used on arXiv."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dj_assets.filters.base import Cleaner
from dj_assets.filters.python_cleaner import PythonCleaner

if TYPE_CHECKING:
    import polars as pl

    from dj_resources.processes.pool import ProcessPool

HEADING = r"\\(?:chapter|part|(?:sub){0,2}section|(?:sub)?paragraph)\*?(?:\[.*?\])?\{.*?\}"
BACK_MATTER = r"\\appendix|\\begin\{(?:references|REFERENCES|thebibliography)\}|\\bibliography\{.*\}"
COMMENT_LINE = r"(?m)^%.*\n?"
COMMENT_AFTER_TEXT = r"(?m)([^\\\n](?:\\\\)*|^(?:\\\\)+)%.*$"
"""The group is what comes before the comment. A `%` after an odd number of backslashes is a percent sign."""
COMMENT_WITH_CHARACTER = r"(?m)[^\\]%.+$"


class RemoveLatexHeader(Cleaner):
    """Remove all that comes before the first heading, such as `\\section{...}`: the preamble, title and abstract."""

    name = "remove_latex_header"

    drop_no_head: bool = True
    """If true, a text that has no heading becomes empty. If false, it stays as it is."""

    def clean(self, text: pl.Expr) -> pl.Expr:
        body = text.str.extract(f"(?s){HEADING}.*", group_index=0)
        return body.fill_null("" if self.drop_no_head else text)


class RemoveLatexBibliography(Cleaner):
    """Remove the appendix or the bibliography, whichever comes first, and all that follows it."""

    name = "remove_latex_bibliography"

    def clean(self, text: pl.Expr) -> pl.Expr:
        return text.str.replace(f"(?s)(?:{BACK_MATTER}).*", "")


class RemoveLatexComments(Cleaner):
    """Remove comments, which run from a `%` to the end of the line."""

    name = "remove_latex_comments"

    inline: bool = True
    """Remove the comments that follow text on their line."""
    multiline: bool = True
    """Remove the lines that start with `%`."""
    with_previous_character: bool = False
    """Also remove the character before each `inline` comment, even a letter or a line feed, as Data-Juicer does."""

    def clean(self, text: pl.Expr) -> pl.Expr:
        if self.inline and self.with_previous_character:
            text = text.str.replace_all(COMMENT_WITH_CHARACTER, "")
        if self.multiline:
            text = text.str.replace_all(COMMENT_LINE, "")
        if self.inline and not self.with_previous_character:
            text = text.str.replace_all(COMMENT_AFTER_TEXT, "${1}")
        return text


class ExpandLatexMacros(PythonCleaner):
    """Expand the macros that have no arguments, and that `\\newcommand` or `\\def` defines on one line.

    A macro stays as it is if expanding it would make the text over ten times as long as it was, and over a megabyte.
    """

    name = "expand_latex_macros"

    def rewrite_in(self, texts: pl.Series, processes: ProcessPool) -> pl.Series:
        from dj_assets.text.latex_macros import expand_each

        positions = texts.str.contains_any([r"\newcommand", r"\def"]).arg_true()
        if positions.is_empty():
            return texts
        expanded = processes.call_on_rows(expand_each, texts.gather(positions).to_frame("text"), name=self.name)
        return texts.clone().scatter(positions, expanded.to_series())
