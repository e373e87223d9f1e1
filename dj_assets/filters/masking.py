"""Cleaners that remove or mask email addresses, URLs, phone numbers, IP addresses and other patterns.

A cleaner's `rewrite` returns the new texts of a batch of rows. Data-Juicer is another tool for cleaning data, and the
cleaners whose names start with `clean_` follow its rules, and so change only the text.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from dj_assets.filters.base import BatchCleaner
from dj_assets.text import personal_data
from dj_assets.values import Pattern, StringList

if TYPE_CHECKING:
    import polars as pl

# John Gruber's definition of a link in running text, which Data-Juicer follows.
_LINK_START = r"[a-z][\w-]+:(?:/{1,3}|[a-z0-9%])|www\d{0,3}\.|[a-z0-9.-]+\.[a-z]{2,4}/"
_LINK_CHAR = r"[^\s()<>]"
_BRACKETED = rf"\((?:{_LINK_CHAR}|\({_LINK_CHAR}+\))*\)"
_LINK_END = r"""[^\s()<>\[\]{}`!?.,:;'"«»“”‘’]"""
LINK = rf"(?i)\b(?:{_LINK_START})(?:{_LINK_CHAR}|{_BRACKETED})+(?:{_BRACKETED}|{_LINK_END})"
_OCTET = r"(?:1[0-9]{2}|2[0-4][0-9]|25[0-5]|[1-9]?[0-9])"


class _Replacer(BatchCleaner):
    """The base of cleaners that put a fixed string in the place of whatever they find."""

    repl: str = ""
    """What to put in the place of each match. It is taken literally."""

    @property
    def _literal_replacement(self) -> str:
        """`repl` with each `$` escaped, since Polars would read `$1` as a group."""
        return self.repl.replace("$", "$$")

    def _replace_pattern(self, texts: pl.Series, pattern: str) -> pl.Series:
        return texts.str.replace_all(f"(?s){pattern}", self._literal_replacement)  # `(?s)`: a dot matches a newline.


class _PatternReplacer(_Replacer):
    """The base of cleaners whose regular expression a recipe may replace."""

    default_pattern: ClassVar[str]

    pattern: Pattern | None = None
    """A regular expression to use in place of the built-in one."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        return self._replace_pattern(texts, self.pattern or self.default_pattern)


class CleanEmail(_PatternReplacer):
    """Remove email addresses as Data-Juicer does. An address whose domain has capitals is missed."""

    name = "clean_email"
    default_pattern = r"[A-Za-z0-9_.+-]+@[a-z0-9_.+-]+\.[a-z]+"


class CleanIp(_PatternReplacer):
    """Remove IP addresses as Data-Juicer does, with whatever else looks like one. A short IPv6 address is missed."""

    name = "clean_ip"
    default_pattern = rf"(?:{_OCTET}\.){{3}}{_OCTET}|(?:[\da-fA-F]{{1,4}}:){{7}}[\da-fA-F]{{1,4}}"


class Replace(_Replacer):
    """Replace whatever a regular expression finds."""

    name = "replace"

    pattern: Pattern
    """The regular expression. A dot in it also matches a line feed."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        return self._replace_pattern(texts, self.pattern)


class CleanLinks(_PatternReplacer):
    """Remove URLs."""

    name = "clean_links"

    def rewrite(self, texts: pl.Series) -> pl.Series:
        from dj_assets.text.editing import replace_in_words

        if self.pattern:
            return super().rewrite(texts)
        # LINK is slow, so it is tried only on words that have one of the marks that every link has.
        return replace_in_words(texts, ":/.", f"(?i){_LINK_START}", LINK, self._literal_replacement)


class Mask(_Replacer):
    """The base of cleaners that hide personal data. They reach a row's other fields too, and not only its text."""

    version = 2
    finders: ClassVar[tuple[personal_data.Finder, ...]]

    skip_fields: StringList = ()
    """Fields to leave as they are, besides ids, links and the paths of files. Dots lead into nested objects."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        for finder in self.finders:
            texts = finder.replace(texts, self.repl)
        return texts


class MaskEmails(Mask):
    """Replace email addresses, in the text and in the row's other fields.

    It also finds capitals and accents, which `clean_email` misses, and leaves file names such as `logo@2x.png`.
    """

    name = "mask_emails"
    finders = (personal_data.EMAIL,)

    repl: str = "<EMAIL>"
    pattern: Pattern | None = None
    """A regular expression to use in place of the built-in one."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        if self.pattern:
            return self._replace_pattern(texts, self.pattern)
        return super().rewrite(texts)


class MaskPhones(Mask):
    """Replace phone numbers, in the text and in the row's other fields.

    It finds numbers with a country code, North American ones, grouped ones with a leading 0, Chinese mobiles, and any
    number beside a word such as "phone" or "fax". It leaves decimals, amounts, dates and file names.
    """

    name = "mask_phones"
    finders = (personal_data.PHONE_AFTER_WORD, personal_data.PHONE_BEFORE_WORD, personal_data.PHONE_BY_SHAPE)

    repl: str = "<PHONE>"


class MaskIps(Mask):
    """Replace IPv4 and IPv6 addresses, in the text and in the row's other fields.

    It leaves what the words around it show to be a version. It also leaves a number with only small parts, such as
    `1.2.3.4`, unless it has a port or follows a word such as "IP" or "server".
    """

    name = "mask_ips"
    finders = (personal_data.IP_ADDRESS,)

    repl: str = "<IP>"
