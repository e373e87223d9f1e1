"""ftfy's repairs. Its plain replacements are made in Polars, and ftfy itself sees only texts that may need more."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator

from dj_assets.filters.base import BatchCleaner

if TYPE_CHECKING:
    import polars as pl


class FixUnicode(BatchCleaner):
    """Repair mojibake, HTML entities, ligatures, curly quotes and control characters, as `ftfy.fix_text` does."""

    name = "fix_unicode"

    normalization: Annotated[Literal["NFC", "NFKC", "NFD", "NFKD"], BeforeValidator(lambda form: str(form).upper())] = (
        "NFC"
    )
    """The Unicode normal form."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        import ftfy

        table, suspicious = _plain_repairs(), _suspicious()
        fixed = texts.str.replace_all(r"\r\n?", "\n").str.replace_many(list(table), list(table.values()))
        fixed = fixed.str.normalize(self.normalization)
        # ftfy goes round until nothing changes, and one repair can uncover another.
        hard = texts.str.contains(suspicious) | fixed.str.contains(suspicious) | fixed.str.contains_any(list(table))
        repaired = [ftfy.fix_text(text, normalization=self.normalization) for text in texts.filter(hard)]
        return fixed.scatter(hard.arg_true(), repaired) if repaired else fixed


@cache
def _plain_repairs() -> dict[str, str]:
    from ftfy import chardata, fix_text

    points = [*chardata.LIGATURES, *chardata.WIDTH_MAP, *chardata.CONTROL_CHARS, *range(0x2018, 0x202A), 0x2BC]
    repairs = {char: fix_text(char, normalization=None, fix_encoding=False) for char in map(chr, points)}
    return {char: repair for char, repair in repairs.items() if repair != char}


@cache
def _suspicious() -> str:
    """ftfy's signs of mojibake and of entities, and terminal escapes, in the syntax that Polars reads."""
    from ftfy.badness import BADNESS_RE
    from ftfy.chardata import HTML_ENTITY_RE

    # Python's verbose patterns keep the spaces inside brackets, and its classes are a little wider.
    compact = re.sub(r"(\[[^\]]*\])|#.*|[ \n]", lambda match: match[1] or "", BADNESS_RE.pattern)
    compact = compact.replace(r"\s", r"[\s\x1c-\x1f]").replace(r"\w", r"[\w\p{N}]")
    return rf"(?m){compact}|{HTML_ENTITY_RE.pattern}|\x1b"
