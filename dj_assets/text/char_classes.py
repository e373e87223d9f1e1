"""The character classes that filters share. Each is a string to put between the brackets of a regular expression.

The syntax is that of Rust's regex crate, which Polars uses. A leading `^` negates a class, `&&` intersects two
classes, and `--` subtracts one from another.
"""

import re

SPACE = r"\s\x1c-\x1f"
"""White space as Python has it, which includes four control characters that Unicode's does not."""
PYTHON_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
"""The characters of `SPACE` as a plain string, for stripping. The last of them is U+3000."""
LINE_BREAK = r"\n\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029"
"""The characters at which `str.splitlines` cuts."""
LETTER = r"\p{L}"
ALPHANUMERIC = r"\p{L}\p{N}"
PUNCTUATION = r"[:punct:]\p{Cc}\p{Sentence_Terminal}«»´–—’“”„…∶━►、〈〉《》「」【】％（），：；～"

WORD_BY_ITSELF = r"\p{Han}\p{Hiragana}"
"""Scripts in which each character counts as a word."""
SOUTHEAST_ASIAN = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED = rf"{WORD_BY_ITSELF}\p{{Katakana}}{SOUTHEAST_ASIAN}"
"""Scripts that are written without spaces between words."""
STARTS_SYLLABLE = "เ-ไເ-ໄ"
"""The Thai and Lao vowels that are written before their consonant."""
ENDS_SYLLABLE = rf"[[{SOUTHEAST_ASIAN}]&&\p{{M}}]ะาำະາຳ"
"""The marks of Southeast Asian scripts, and the Thai and Lao vowels that are written after their consonant."""

ENDS_SENTENCE = r"\p{Sentence_Terminal}[[\p{Thai}\p{Lao}]&&[\p{L}\p{M}]]"
"""What a sentence may end with. Thai and Lao have no full stop, so that includes all of their letters."""

_OTHER_SPECIAL_HEX = (
    "81-85 91-93 95-99 9c 9d a1-a8 aa ab ad af-b4 b7-bf d7 f7 f8 131 26a 2ba-2bc 2c8 2cc 2d0 2d8 2da 2dc 3c0 413 60c "
    "647 66a 66c 6e9 93e 940 947 94d 97d 9be e51 2002 2003 2005 2008-200b 2010 2011 2013-2016 2018-201a 201c-2020 2022 "
    "2024 2026 202f 2030 2032 2033 2039 203a 203f 2043 2044 20a8 20aa 20ac 2103 2190-2193 21d3 2206 2208 2212 221a "
    "221e 221f 223c 2248 2256 2264 2265 2295 22c5 2550 25a0 25ac 25b2 25b4 25b7 25ba-25bc 25c6 25cf 25e6 2605 2606 "
    "261b 263b 2661 266b 2713 2726 2731 2756 27a4 27a9 2800 3000-3002 300a-300d 3010 3011 309c 30b7 30c3 30c4 30f3 "
    "30fb 30fc 4e00 4e0a 58eb fd3e fd3f feff ff01 ff08 ff09 ff0c ff0e ff11 ff1a ff1b ff1f ff3e ff5e fffc fffd"
)
"""Code points, and ranges of them, in hexadecimal."""


def _class_from_hex(hex_ranges: str) -> str:
    """Return the class of the code points and ranges in a list such as `81-85 9c`."""
    return re.sub(r"[0-9a-f]+", r"\\x{\g<0>}", hex_ranges).replace(" ", "")


SPECIAL = r"[:punct:][:digit:][:space:][\p{Emoji}--\p{Regional_Indicator}]" + _class_from_hex(_OTHER_SPECIAL_HEX)
"""The characters that Data-Juicer, another tool for cleaning data, counts as special. A few are letters, and they stay
in the list because thresholds that were tuned with Data-Juicer depend on it."""
