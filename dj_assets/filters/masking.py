"""Cleaners that remove or mask email addresses, URLs, phone numbers and IP addresses.

A cleaner's `rewrite` returns the new texts of a batch of rows. Data-Juicer is another tool for cleaning data, and the
cleaners whose names start with `clean_` follow its rules.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from dj_assets.filters.base import BatchCleaner
from dj_assets.values import Pattern

if TYPE_CHECKING:
    import polars as pl

# John Gruber's definition of a link in running text, which Data-Juicer follows.
_LINK_START = r"[a-z][\w-]+:(?:/{1,3}|[a-z0-9%])|www\d{0,3}\.|[a-z0-9.-]+\.[a-z]{2,4}/"
_LINK_CHAR = r"[^\s()<>]"
_BRACKETED = rf"\((?:{_LINK_CHAR}|\({_LINK_CHAR}+\))*\)"
_LINK_END = r"""[^\s()<>\[\]{}`!?.,:;'"«»“”‘’]"""
LINK = rf"(?i)\b(?:{_LINK_START})(?:{_LINK_CHAR}|{_BRACKETED})+(?:{_BRACKETED}|{_LINK_END})"

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_HEX_GROUP = "[0-9A-Fa-f]{1,4}"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
# The short form of IPv6 needs a full first group, or code such as `a::b` would pass for one.
_FIRST_HEX_GROUP = "(?:[0-9][0-9A-Fa-f]{3}|[Ff][C-Fc-f][0-9A-Fa-f]{2})"
_MORE_HEX_GROUPS = f"(?::{_HEX_GROUP}){{0,5}}"
_SHORT_IPV6 = f"{_FIRST_HEX_GROUP}{_MORE_HEX_GROUPS}::(?:{_HEX_GROUP}{_MORE_HEX_GROUPS})?"

PHONE_FORMATS = (
    # With a country code: +44 20 7946 0000
    r"\+[1-9][0-9]{0,2}[ .-]?(?:\([0-9]{1,4}\)[ .-]?[0-9](?:[ .-]?[0-9]){4,9}|[0-9](?:[ .-]?[0-9]){7,11})",
    # North American: (202) 555-0100
    r"(?:1[ .-]?)?\([2-9][0-9]{2}\)[ .-]?[0-9]{3}[ .-][0-9]{4}",
    # North American: 202-555-0100
    r"(?:1[ .-])?[2-9][0-9]{2}(?:-[0-9]{3}-|\.[0-9]{3}\.| [0-9]{3}[ -])[0-9]{4}",
    # With a leading 0: 020 7946 0000
    r"(?:0[1-9][0-9]{0,3}[ -]|\(0[1-9][0-9]{0,3}\) ?)[0-9]{3,4}[ -]?[0-9]{3,4}",
    # In pairs: 01 23 45 67 89
    r"0[1-9](?:[ .][0-9]{2}){4}",
    # A Chinese mobile
    r"1[3-9][0-9]{9}",
)


class _Replacer(BatchCleaner):
    """The base of cleaners that put a fixed string in the place of whatever they find."""

    repl: str = ""
    """What to put in the place of each match. It is taken literally."""

    @property
    def _literal_replacement(self) -> str:
        """`repl` with each `$` escaped, since Polars would read `$1` as a group."""
        return self.repl.replace("$", "$$")


class _PatternReplacer(_Replacer):
    """The base of cleaners whose regular expression a recipe may replace."""

    default_pattern: ClassVar[str]

    pattern: Pattern | None = None
    """A regular expression to use in place of the built-in one."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        pattern = self.pattern or self.default_pattern
        return texts.str.replace_all(f"(?s){pattern}", self._literal_replacement)  # `(?s)`: a dot matches a newline.


class CleanEmail(_PatternReplacer):
    """Remove email addresses as Data-Juicer does. An address whose domain has capitals is missed."""

    name = "clean_email"
    default_pattern = r"[A-Za-z0-9_.+-]+@[a-z0-9_.+-]+\.[a-z]+"


class CleanLinks(_PatternReplacer):
    """Remove URLs."""

    name = "clean_links"

    def rewrite(self, texts: pl.Series) -> pl.Series:
        from dj_assets.text.editing import replace_in_words

        if self.pattern:
            return super().rewrite(texts)
        # LINK is slow, so it is tried only on words that have one of the marks that every link has.
        return replace_in_words(texts, ":/.", LINK, self._literal_replacement)


class MaskEmails(_PatternReplacer):
    """Replace email addresses.

    It also finds capitals and accents, which `clean_email` misses.
    """

    name = "mask_emails"
    default_pattern = r"[\p{Latin}0-9_][\p{Latin}0-9_.%+'-]*@(?:[\p{Latin}0-9-]+\.)+[A-Za-z]{2,}"

    repl: str = "<EMAIL>"


class _NumberReplacer(_Replacer):
    """The base of cleaners that replace a kind of number, unless it is a part of a longer word or number."""

    number_pattern: ClassVar[str]
    joiners: ClassVar[str]
    """The characters that make one longer number when they stand between digits."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        separator = f"[^0-9A-Za-z_{self.joiners}]"
        joiner = f"[{self.joiners}]"
        before = f"(^|{separator}|(?:^|[^0-9]){joiner})"
        after = f"($|{separator}|{joiner}(?:$|[^0-9]))"
        pattern = f"{before}(?:{self.number_pattern}){after}"
        replacement = f"${{1}}{self._literal_replacement}${{2}}"
        # The regex engine cannot look around, so a match uses up the characters beside the number. A second pass finds
        # any number that needed one of those characters for its own match.
        for _ in range(2):
            texts = texts.str.replace_all(pattern, replacement)
        return texts


class MaskPhones(_NumberReplacer):
    """Replace phone numbers: those with a country code, and the usual national forms.

    The national forms are North American ones, grouped ones with a leading 0, and Chinese mobiles.
    """

    name = "mask_phones"
    number_pattern = rf"(?:{'|'.join(PHONE_FORMATS)})(?: ?(?:x|ext\.? ?)[0-9]{{1,5}})?"
    joiners = ".-"

    repl: str = "<PHONE>"


class MaskIps(_NumberReplacer):
    """Replace IPv4 and IPv6 addresses.

    A version number such as `1.2.3.4` looks the same, and is replaced too.
    """

    name = "mask_ips"
    number_pattern = rf"{_IPV4}|{_HEX_GROUP}(?::{_HEX_GROUP}){{7}}|{_SHORT_IPV6}"
    joiners = "."

    repl: str = "<IP>"
