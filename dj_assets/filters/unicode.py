"""The `fix_unicode` cleaner, which gives the same results as ftfy, a library that repairs text, but faster.

ftfy's replacements of single characters are made in Polars. ftfy itself sees only the texts that may need more.
"""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator

from dj_assets.filters.base import BatchCleaner
from dj_resources.processes.pool import ProcessPool

if TYPE_CHECKING:
    import polars as pl

NormalForm = Annotated[Literal["NFC", "NFKC", "NFD", "NFKD"], BeforeValidator(lambda form: str(form).upper())]

QUOTES_AND_LINE_SEPARATORS = (*range(0x2018, 0x202A), 0x2BC)
"""These code points include the curly quotes and the line breaks that ftfy replaces, for which it has no table."""


class FixUnicode(BatchCleaner):
    """Repair mojibake, HTML entities, ligatures, curly quotes and control characters, as `ftfy.fix_text` does."""

    name = "fix_unicode"

    normalization: NormalForm = "NFC"
    """The Unicode normal form."""

    def rewrite(self, texts: pl.Series, processes: ProcessPool | None = None) -> pl.Series:
        from dj_assets.text.repairing import repair_each

        repairs = _character_repairs()
        damaged = list(repairs)
        fixed = texts.str.replace_all(r"\r\n?", "\n").str.replace_many(damaged, list(repairs.values()))
        fixed = fixed.str.normalize(self.normalization)

        # ftfy repeats its repairs until nothing changes, and one can uncover another, so the result is searched too.
        damage_pattern = _needs_ftfy_pattern()
        needs_ftfy = (
            texts.str.contains(damage_pattern) | fixed.str.contains(damage_pattern) | fixed.str.contains_any(damaged)
        )
        if not needs_ftfy.any():
            return fixed
        processes = processes or ProcessPool()
        damaged_texts = texts.filter(needs_ftfy).to_frame()
        repaired = processes.call_on_rows(repair_each, damaged_texts, self.normalization, name=self.name)
        return fixed.scatter(needs_ftfy.arg_true(), repaired.to_series())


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
