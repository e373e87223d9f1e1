"""Cleaners that replace addresses and numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from dj_assets.filters.base import BatchCleaner
from dj_assets.values import Pattern

if TYPE_CHECKING:
    import polars as pl

# John Gruber's definition of a link in running text, which Data-Juicer follows.
_OPENING = r"[a-z][\w-]+:(?:/{1,3}|[a-z0-9%])|www\d{0,3}\.|[a-z0-9.-]+\.[a-z]{2,4}/"
_PLAIN = r"[^\s()<>]"
_BRACKETED = rf"\((?:{_PLAIN}|\({_PLAIN}+\))*\)"
_LAST = r"""[^\s()<>\[\]{}`!?.,:;'"«»“”‘’]"""
LINK = rf"(?i)\b(?:{_OPENING})(?:{_PLAIN}|{_BRACKETED})+(?:{_BRACKETED}|{_LAST})"

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_GROUP = "[0-9A-Fa-f]{1,4}"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
# A short form needs a full first group, or code such as `a::b` would pass for one.
_SHORT_IPV6 = (
    rf"(?:[0-9][0-9A-Fa-f]{{3}}|[Ff][C-Fc-f][0-9A-Fa-f]{{2}})(?::{_GROUP}){{0,5}}::(?:{_GROUP}(?::{_GROUP}){{0,5}})?"
)
PHONES = (
    r"\+[1-9][0-9]{0,2}[ .-]?(?:\([0-9]{1,4}\)[ .-]?[0-9](?:[ .-]?[0-9]){4,9}|[0-9](?:[ .-]?[0-9]){7,11})",
    r"(?:1[ .-]?)?\([2-9][0-9]{2}\)[ .-]?[0-9]{3}[ .-][0-9]{4}",
    r"(?:1[ .-])?[2-9][0-9]{2}(?:-[0-9]{3}-|\.[0-9]{3}\.| [0-9]{3}[ -])[0-9]{4}",
    r"(?:0[1-9][0-9]{0,3}[ -]|\(0[1-9][0-9]{0,3}\) ?)[0-9]{3,4}[ -]?[0-9]{3,4}",
    r"0[1-9](?:[ .][0-9]{2}){4}",
    r"1[3-9][0-9]{9}",
)


class _Replace(BatchCleaner):
    repl: str = ""
    """What to put in its place, as it is written."""

    @property
    def literally(self) -> str:
        return self.repl.replace("$", "$$")


class _ByPattern(_Replace):
    default: ClassVar[str]

    pattern: Pattern | None = None
    """A regular expression to use in place of ours."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        return texts.str.replace_all(f"(?s){self.pattern or self.default}", self.literally)


class CleanEmail(_ByPattern):
    """Remove email addresses as Data-Juicer finds them, which misses a domain with capitals."""

    name = "clean_email"
    default = r"[A-Za-z0-9_.+-]+@[a-z0-9_.+-]+\.[a-z]+"


class CleanLinks(_ByPattern):
    """Remove URLs."""

    name = "clean_links"

    def rewrite(self, texts: pl.Series) -> pl.Series:
        from dj_assets.text.editing import replace_in_chunks

        return super().rewrite(texts) if self.pattern else replace_in_chunks(texts, ":/.", LINK, self.literally)


class MaskEmails(_ByPattern):
    """Replace email addresses.

    It also finds capitals and accents, which `clean_email` misses.
    """

    name = "mask_emails"
    default = r"[\p{Latin}0-9_][\p{Latin}0-9_.%+'-]*@(?:[\p{Latin}0-9-]+\.)+[A-Za-z]{2,}"

    repl: str = "<EMAIL>"


class _Number(_Replace):
    """Replaces what is not a part of a longer word or number."""

    number: ClassVar[str]
    joiners: ClassVar[str]
    """Between digits, these make one longer number."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        # The regex engine cannot look around, so a match uses up its neighbours, and a second pass finds what they hid.
        apart, joiner = f"[^0-9A-Za-z_{self.joiners}]", f"[{self.joiners}]"
        before, after = f"(^|{apart}|(?:^|[^0-9]){joiner})", f"($|{apart}|{joiner}(?:$|[^0-9]))"
        for _ in range(2):
            texts = texts.str.replace_all(f"{before}(?:{self.number}){after}", f"${{1}}{self.literally}${{2}}")
        return texts


class MaskPhones(_Number):
    """Replace phone numbers: those with a country code, and the usual national forms.

    The national forms are North American ones, grouped ones with a leading 0, and Chinese mobiles.
    """

    name = "mask_phones"
    number, joiners = rf"(?:{'|'.join(PHONES)})(?: ?(?:x|ext\.? ?)[0-9]{{1,5}})?", ".-"

    repl: str = "<PHONE>"


class MaskIps(_Number):
    """Replace IPv4 and IPv6 addresses.

    A version such as `1.2.3.4` looks the same.
    """

    name = "mask_ips"
    number = rf"{_IPV4}|{_GROUP}(?::{_GROUP}){{7}}|{_SHORT_IPV6}"
    joiners = "."

    repl: str = "<IP>"
