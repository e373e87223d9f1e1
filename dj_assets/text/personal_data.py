"""Finds email addresses, phone numbers and IP addresses in text.

Whether digits are a phone number depends on the words around them, so these patterns look ahead and behind. Polars
cannot do that. It picks out the texts that may have a match, and the `regex` library searches those.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import polars as pl


class Finder(NamedTuple):
    hint: str
    """A quick pattern for Polars, which every text with a match has."""
    pattern: str
    """The pattern for the `regex` library."""

    def replace(self, texts: pl.Series, replacement: str) -> pl.Series:
        """Return the texts with `replacement`, taken literally, in the place of each match."""
        import regex

        positions = texts.str.contains(self.hint).arg_true()
        if len(positions) == 0:
            return texts
        pattern = regex.compile(self.pattern)  # The library caches it.
        template = replacement.replace("\\", "\\\\")
        # `concurrent` releases the GIL.
        replaced = [pattern.sub(template, text, concurrent=True) for text in texts.gather(positions)]
        return texts.clone().scatter(positions, replaced)


def _any_of(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


# None of these is a top-level domain.
_FILE_EXTENSION = (
    "(?i:png|jpe?g|gif|svg|webp|avif|ico|bmp|tiff?|heic|mp[34]|wav|flac|webm|pdf|docx?|xlsx?|txt|csv|jsonl?|xml|html?"
    "|php|aspx?|s?css|[cm]?js|tsx?|jsx|tar|tgz|gz|rar|jar|whl|exe|dll|msi|apk|deb|rpm|woff2?|ttf)(?![A-Za-z])"
)

# Email addresses.

_MAILBOX = r"[\p{Latin}0-9_][\p{Latin}0-9_.%+'-]*+"
_NO_DOMAIN = _any_of(
    r"[0-9](?:\.[0-9]+)?x[.-]",  # An image's scale: logo@2x.png
    r"v?[0-9]+\.[0-9]+\.[0-9x]+[.-]",  # A package's version: react@18.2.0-rc.min
    r"[\w.-]{1,40}?\.min\.(?:js|css)\b",  # A minified script: chart@4.min.js
    r"(?<=\bgit@)[\w.-]+:\w",  # A repository: git@example.org:team/project
)
EMAIL = Finder(
    hint=r"@[\p{Latin}0-9-]+\.",
    # `(*SKIP)` keeps a long word from being tried again at each of its characters.
    pattern=rf"{_MAILBOX}(*SKIP)@(?!{_NO_DOMAIN})(?:[\p{{Latin}}0-9-]++\.){{1,20}}(?!{_FILE_EXTENSION})[A-Za-z]{{2,}}",
)

# Phone numbers.

_SPACE = r"[ \xa0\u202f]"
_GAP = r"[ \xa0\u202f.-]"
_PHONE_SHAPE = _any_of(
    # With a country code: +44 20 7946 0000
    rf"\+[1-9][0-9]{{0,2}}{_GAP}?\([0-9]{{1,4}}\){_GAP}?[0-9](?:{_GAP}?[0-9]){{4,9}}",
    rf"\+[1-9][0-9]{{0,2}}{_GAP}?[0-9](?:{_GAP}?[0-9]){{7,11}}",
    # With 00 for the plus, and eleven digits or more: 0044 20 7946 0000
    r"00[1-9][0-9]{0,2}(?:[ -][0-9]{2,4}){1,3}[ -][0-9]{2,8}(?<=(?:[0-9][ -]?){11})",
    # North American: (202) 555-0100
    rf"(?:1{_GAP}?)?\([2-9][0-9]{{2}}\){_GAP}?[0-9]{{3}}{_GAP}[0-9]{{4}}",
    # North American: 202-555-0100
    rf"(?:1{_GAP})?[2-9][0-9]{{2}}(?:-[0-9]{{3}}-|\.[0-9]{{3}}\.|{_SPACE}[0-9]{{3}}[ \xa0-])[0-9]{{4}}",
    # Brazilian: (11) 4000-0100, but not a span of years
    r"\([1-9]{2}\) ?[0-9]{4,5}-[0-9]{4}(?<!(?:19|20)[0-9]{2}-[0-9]{4})",
    # In five pairs, and no more: 01 23 45 67 89
    r"0[1-9](?:(?: [0-9]{2}){4}|(?:\.[0-9]{2}){4})(?<!(?:[0-9]{2} ){5}[0-9]{2})(?! [0-9]{2}\b)",
    # With a leading 0, nine digits or more, and two pairs at the end: 044 668 18 00
    r"0[1-9][0-9]{0,2}[ -][0-9]{2,3} [0-9]{2} [0-9]{2}(?<=(?:[0-9][ -]?){9})",
    # With a leading 0: 020 7946 0000, but not as a part of a code such as DOC-05-2015-0026
    rf"(?<![A-Za-z]-)(?:0[1-9][0-9]{{0,3}}[ \xa0-]|\(0[1-9][0-9]{{0,3}}\){_SPACE}?)[0-9]{{3,4}}[ \xa0-]?[0-9]{{3,4}}",
    # A Chinese mobile, unless it is a part of a link, of markup or of a file's name
    r"(?<![#=]|=[\"']|[A-Za-z][/-])1[3-9][0-9](?:[0-9]{8}|-[0-9]{4}-[0-9]{4}| [0-9]{4} [0-9]{4})",
)
_PHONE_WORD = _any_of(
    r"(?:tele|cell ?)?phones?|tel|mobile?|mob|cell|fax|whatsapp|hotline|t[eé]l[eé]f\p{L}{0,6}|tél|téléphone|tlf|tfno",
    "puh|puhelin|тел|телефон[ау]?|факс",
)
_PHONE_VERB = "call|text|reach|ring|dial"
_CHINESE_PHONE_WORD = "电话|電話|手机|手機|传真|傳真|热线|熱線"
_WORD_BEFORE = (
    _any_of(
        rf"(?<!\p{{L}})(?i:{_PHONE_WORD})\.?(?i: (?:number|no\.?|nr\.?))?(?: is)?",
        rf"\b(?i:(?:{_PHONE_VERB})(?: (?:me|us|him|her|them))?(?: (?:at|on))?)",
        f"(?:{_CHINESE_PHONE_WORD})(?:号码|號碼|番号|号|號)?[是为為]?",
    )
    + r"""["']?\s{0,3}(?:[:：#=]|(?<!-\w+)-)?\s{0,3}["']?"""
)
_WORD_AFTER = r"[ -]\(?(?i:office|fax|mobile|cell|phone)(?:\)|[ \t]*(?:[\r\n,;|\\]|$))"
_ANY_DIGITS = (
    rf"(?:\+[0-9]{{1,3}}{_GAP}?)?(?:\([0-9]{{1,5}}\){_GAP}?[0-9](?:{_GAP}?[0-9]){{4,9}}|[0-9](?:{_GAP}?[0-9]){{6,13}})"
)
_DATE = _any_of(
    r"(?:19|20)[0-9]{2}[.-][01]?[0-9][.-][0-3]?[0-9]",
    r"[0-3]?[0-9][.-][0-3]?[0-9][.-](?:19|20)[0-9]{2}",
    r"(?:19|20)[0-9]{2}[ -](?:19|20)[0-9]{2}",  # Two years
)
_DECIMAL = r"\+?[0-9]++\.[0-9]++(?![.-][0-9]| [0-9]{2,4}\b(?!\.[0-9]))"
_UNIT = _any_of(
    r"[%‰°\p{Sc}]",
    r"(?:USD|EUR|GBP|RMB|CNY|JPY|(?i:dollars|euros?|yuan)|руб|kg|km|[kKMGT]B|bytes)\b",
    "[元円圆圓]|[万萬亿億](?![先女小])|美元|欧元|日元|港元|人民币|字节",
)
_NO_AMOUNT_AFTER = rf"(?!{_SPACE}?(?:{_UNIT})(?!{_SPACE}?[0-9])|(?<=(?:[ .][0-9]{{3}}){{3}}),[0-9]{{1,2}}\b)"
"""A unit or a currency that no other number follows, or a decimal comma after groups of thousands."""
_NUMBER_STARTS = r"(?<![0-9A-Za-z_]|[0-9][.-])"
_EXTENSION_AND_END = rf"(?: ?(?:x|ext\.? ?)[0-9]{{1,5}})?(?![0-9A-Za-z_]|[.-][0-9]|\.{_FILE_EXTENSION})"
_NO_AMOUNT_BEFORE = rf"(?<!\p{{Sc}}{_SPACE}?|[)\]](?=\+[0-9]{{9}}))"
"""A currency, or the bracket before a term of a sum."""
_NOT_ROUND = r"(?<!000[ \xa0\u202f.]?000)"
_MANY_DIGITS = r"[0-9+(](?:[ \xa0\u202f.()-]{0,3}[0-9]){6}"
# These are three searches because the last two are slow in a table of numbers, which their hints pass over.
# Those two take only a whole run of digits, so that they do not cut into a second number.
PHONE_BY_SHAPE = Finder(
    hint=_MANY_DIGITS,
    pattern=(
        rf"(?=[0-9+(]){_NUMBER_STARTS}(?={_PHONE_SHAPE}){_NO_AMOUNT_BEFORE}(?!{_DECIMAL})"
        rf"{_PHONE_SHAPE}{_NOT_ROUND}{_EXTENSION_AND_END}{_NO_AMOUNT_AFTER}"
    ),
)
PHONE_AFTER_WORD = Finder(
    hint=rf"(?:(?i:{_PHONE_WORD}|{_PHONE_VERB})|{_CHINESE_PHONE_WORD})[^0-9]{{0,24}}{_MANY_DIGITS}",
    pattern=(
        rf"(?={_MANY_DIGITS}){_NUMBER_STARTS}(?<![0-9] )(?<={_WORD_BEFORE})(?!{_DATE}\b)"
        rf"{_ANY_DIGITS}{_EXTENSION_AND_END}(?!{_SPACE}\(?[0-9]{{2}}){_NO_AMOUNT_AFTER}"
    ),
)
PHONE_BEFORE_WORD = Finder(
    hint=rf"[0-9]{_WORD_AFTER}",
    pattern=(
        rf"(?={_MANY_DIGITS}){_NUMBER_STARTS}(?<![0-9)] )(?!{_DATE}\b|{_DECIMAL})"
        rf"{_ANY_DIGITS}{_EXTENSION_AND_END}(?={_WORD_AFTER})"
    ),
)

# IP addresses.

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_HEX_GROUP = "[0-9A-Fa-f]{1,4}"
# The short form of IPv6 needs a full first group, or code such as `a::b` would pass for one.
_FIRST_HEX_GROUP = "(?:[0-9][0-9A-Fa-f]{3}|[Ff][C-Fc-f][0-9A-Fa-f]{2})"
_MORE_HEX_GROUPS = f"(?::{_HEX_GROUP}){{0,5}}"
_IPV6 = _any_of(
    rf"{_HEX_GROUP}(?::{_HEX_GROUP}){{7}}",
    f"{_FIRST_HEX_GROUP}{_MORE_HEX_GROUPS}::(?:{_HEX_GROUP}{_MORE_HEX_GROUPS})?",
)
_BEFORE_VERSION = _any_of(
    r"(?:(?i:versi[oó]ne?|vers[aã]o|версия|\b(?:ver|v|release|build|firmware|section|clause|chapter))\.?|版本号?|§)"
    r"""["']?\s?[:：=]?\s?["']?""",
    r"\w[=~<>]=",  # A requirement: name==1.2.3.4
    r"[ (][A-Z][A-Za-z]+/(?=[0-9]+\.0\.)",  # A browser: Chrome/120.0.0.0
)
_AFTER_VERSION = rf"[.-](?i:alpha|beta|rc|dev|post|final|release|snapshot)(?![A-Za-z])|\.{_FILE_EXTENSION}|\.zip\b"
_SMALL_PARTS = r"[0-9](?:\.1?[0-9]){3}(?![0-9]|:[0-9])"
"""Few addresses have only small parts, as in 2.4.17.1, and most numbers of versions and sections do."""
_NETWORK_WORD = r"(?:(?<![A-Za-z])(?i:ip|ipv4|address|addr|host|server|nameserver|dns|ping|client|from)|地址|://|@)"
_LIKELY_ADDRESS = _any_of(rf"(?!{_SMALL_PARTS})", rf"(?<={_NETWORK_WORD}(?: is| at)?\W{{0,4}})")
IP_ADDRESS = Finder(
    hint=r"\.[0-9]{1,3}\.[0-9]{1,3}\.[0-9]|:[0-9A-Fa-f]{1,4}:[0-9A-Fa-f]{1,4}:|[0-9A-Fa-f]::",
    pattern=r"(?<![0-9A-Za-z_]|[0-9]\.)"
    + _any_of(rf"(?={_IPV4})(?<!{_BEFORE_VERSION}){_LIKELY_ADDRESS}{_IPV4}(?!{_AFTER_VERSION})", _IPV6)
    + r"(?![0-9A-Za-z_]|\.[0-9])",
)
