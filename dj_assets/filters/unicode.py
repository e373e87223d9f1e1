"""The `fix_unicode` cleaner, which gives the same results as ftfy, a library that repairs text, but faster.

ftfy's replacements of single characters are made in Polars. ftfy itself sees only the lines that may need more.
"""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator

from dj_assets.filters.python_cleaner import PythonCleaner

if TYPE_CHECKING:
    import polars as pl

    from dj_resources.processes.pool import ProcessPool

NormalForm = Annotated[Literal["NFC", "NFKC", "NFD", "NFKD"], BeforeValidator(lambda form: str(form).upper())]

QUOTES_AND_LINE_SEPARATORS = (*range(0x2018, 0x202A), 0x2BC)
"""These code points include the curly quotes and the line breaks that ftfy replaces, for which it has no table."""


class FixUnicode(PythonCleaner):
    """Repair mojibake, HTML entities, ligatures, curly quotes and control characters, as `ftfy.fix_text` does."""

    name = "fix_unicode"

    normalization: NormalForm = "NFC"
    """The Unicode normal form."""

    def rewrite_in(self, texts: pl.Series, processes: ProcessPool) -> pl.Series:
        fixed = _replace_characters(texts).str.normalize(self.normalization)
        needs_ftfy = _needs_ftfy(texts, fixed)
        if not needs_ftfy.any():
            return fixed
        repaired = self._repair_lines(texts.filter(needs_ftfy), processes)
        return fixed.scatter(needs_ftfy.arg_true(), repaired)

    def _repair_lines(self, texts: pl.Series, processes: ProcessPool) -> pl.Series:
        """ftfy takes each line alone, except that it leaves HTML entities as they are once a text has had a `<`."""
        import polars as pl
        from ftfy import TextFixerConfig

        from dj_assets.text.repairing import repair_each

        line = pl.col("line")
        lines = texts.str.split("\n", inclusive=True).to_frame("line").with_row_index("text").explode("line")
        has_tag = line.str.contains("<", literal=True)
        lines = lines.with_columns(follows_tag=(has_tag.cum_sum() > has_tag).over("text"))

        fixed = _replace_characters(lines["line"])
        needs_ftfy = _needs_ftfy(lines["line"], fixed)
        needs_ftfy |= fixed.str.normalize(self.normalization) != fixed  # Python may know an older Unicode than Polars.
        needs_ftfy |= lines["line"].str.len_bytes() > TextFixerConfig().max_decode_length  # ftfy cuts such a line.
        damaged_lines = lines.filter(needs_ftfy).drop("text")
        repaired = processes.call_on_rows(repair_each, damaged_lines, self.normalization, name=self.name)
        lines = lines.with_columns(line=fixed.scatter(needs_ftfy.arg_true(), repaired.to_series()))
        return lines.group_by("text", maintain_order=True).agg(line.str.join(""))["line"]


def _replace_characters(texts: pl.Series) -> pl.Series:
    repairs = _character_repairs()
    return texts.str.replace_all(r"\r\n?", "\n").str.replace_many(list(repairs), list(repairs.values()))


def _needs_ftfy(texts: pl.Series, fixed: pl.Series) -> pl.Series:
    """ftfy repeats its repairs until nothing changes, and one can uncover another, so the result is searched too."""
    pattern = _needs_ftfy_pattern()
    replaced_characters = list(_character_repairs())
    return texts.str.contains(pattern) | fixed.str.contains(pattern) | fixed.str.contains_any(replaced_characters)


@cache
def _character_repairs() -> dict[str, str]:
    """Return the single characters that ftfy replaces wherever they stand, each with its replacement."""
    from ftfy import chardata, fix_text

    code_points = [*chardata.LIGATURES, *chardata.WIDTH_MAP, *chardata.CONTROL_CHARS, *QUOTES_AND_LINE_SEPARATORS]
    repairs = {char: fix_text(char, normalization=None, fix_encoding=False) for char in map(chr, code_points)}
    return {char: repair for char, repair in repairs.items() if repair != char}


@cache
def _needs_ftfy_pattern() -> str:
    """Return a pattern for ftfy's signs of mojibake, HTML entities and terminal escapes, in Polars's syntax."""
    from ftfy.badness import BADNESS_RE
    from ftfy.chardata import HTML_ENTITY_RE

    # BADNESS_RE is in verbose syntax. Remove its comments and layout as Python does, which keeps what is in brackets.
    mojibake = re.sub(r"(\[[^\]]*\])|#.*|[ \n]", lambda match: match[1] or "", BADNESS_RE.pattern)
    # Python's classes match a few more characters than those of Rust, whose regex engine Polars uses.
    mojibake = mojibake.replace(r"\s", r"[\s\x1c-\x1f]").replace(r"\w", r"[\w\p{N}]")
    return rf"(?m){mojibake}|{HTML_ENTITY_RE.pattern}|\x1b"
