"""Decides whether gigatoken can give a tokenizer's ids, and rewrites the `tokenizer.json` so that it does.

gigatoken loads more tokenizers than it encodes as `tokenizers` does, and ignores the settings that it does not know. So
only the structures that are listed here go to it. Before you add one, or raise the bound on either library, run
`make bench ARGS=tokens-exact`.

An *added token* is one that is looked for in the text before that is cut into words. A *special* one is never looked
for here, because a document that spells it out does not mean it.
"""

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Json = dict[str, Any]

END_MARK = "\uffff"
"""It follows each text, so that many texts can be encoded as one. Unicode keeps it for a program's own use."""
CUT_MARK = "\ufffe"
"""It goes where a word has to end."""

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_SPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
WORD_PATTERNS = {
    "llama3": _CONTRACTION + "|" + _PREFIX + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACE,
    "qwen2": _CONTRACTION + "|" + _PREFIX + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACE,
    "qwen3.5": _CONTRACTION + "|" + _PREFIX + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + _SPACE,
    "o200k": f"{_PREFIX}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_PREFIX}{_UPPER}+{_LOWER}*{_CONTRACTION}?|"
    + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + _SPACE,
}
"""The patterns for words that have been compared, besides GPT-2's."""

DOUBTFUL_CHARACTERS = r"\P{Age=16.0}\x{FFFE}\x{FFFF}"
"""The inside of a regular expression's class: the characters that are newer than the Unicode tables of `tokenizers`,
and the two marks."""
DOUBTFUL_UNDER_NFC = r"[[\p{L}\p{M}]--\p{Age=9.0}]\x{37E}\x{1FEF}\x{212A}"
"""`tokenizers` normalizes by Unicode 9. The last three become ASCII, and so could complete an added token."""
OPTIONAL_BYTES = frozenset([*range(0x80), 0xC0, 0xC1, *range(0xF1, 0x100)])
"""The bytes that a vocabulary may lack, because they are ASCII, not in UTF-8, or only in doubtful characters."""


def _byte_alphabet() -> list[str]:
    """Return the character that stands for each byte in the tokens of a byte-level tokenizer."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    substitutes = iter(range(0x100, 0x200))
    return [chr(byte if byte in printable else next(substitutes)) for byte in range(0x100)]


BYTE_ALPHABET = _byte_alphabet()
NOT_IN_ALPHABET = re.compile(f"[^{re.escape(''.join(BYTE_ALPHABET))}]")


@dataclass(frozen=True)
class Translation:
    """A tokenizer as gigatoken has to be given it. A *doubtful* text is one that has to go to `tokenizers` anyway."""

    definition: str
    end_mark_id: int
    cut_mark_id: int
    cuts_at_digits: bool
    """Whether each digit is a word of its own, which gigatoken has to be told with `CUT_MARK`."""
    doubtful_characters: str
    """A regular expression for the characters that make a text doubtful. None of them is ASCII."""
    doubtful_strings: list[str]


def translate(definition: bytes, tokenizer: "Tokenizer") -> Translation | None:
    """Return None if gigatoken is not known to give this tokenizer's ids. `tokenizer` is the definition, loaded."""
    parsed = json.loads(definition)
    if not _has_known_structure(parsed):
        return None
    vocab = _reachable_vocab(parsed["model"]["vocab"])
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in parsed["model"]["merges"]]
    missing_bytes = [byte for byte, token in enumerate(BYTE_ALPHABET) if token not in vocab]
    if not (OPTIONAL_BYTES.issuperset(missing_bytes) and _is_unambiguous(vocab, merges)):
        return None

    ordinary_tokens = [token["content"] for token in parsed.get("added_tokens", []) if not token["special"]]
    # `tokenizers` may give an added token another id than the file does.
    loaded_ids = {token.content: token_id for token_id, token in tokenizer.get_added_tokens_decoder().items()}
    space_ids = {token: loaded_ids[token] for token in ordinary_tokens if _is_run_of_spaces(token)}
    end_mark_id = max([*vocab.values(), *space_ids.values()]) + 1
    cut_mark_id = end_mark_id + 1
    added_ids = space_ids | {END_MARK: end_mark_id, CUT_MARK: cut_mark_id}

    # gigatoken wants a token for every byte. No text that it is given has these.
    vocab |= {BYTE_ALPHABET[byte]: cut_mark_id + 1 + index for index, byte in enumerate(missing_bytes)}

    pre_tokenizers = _parts(parsed["pre_tokenizer"], "pretokenizers")
    cuts_at_digits = pre_tokenizers[0]["type"] == "Digits"
    translated = {
        "model": {"vocab": vocab, "merges": merges, "ignore_merges": bool(parsed["model"].get("ignore_merges"))},
        "added_tokens": [{"content": token, "id": token_id} for token, token_id in added_ids.items()],
        "normalizer": parsed.get("normalizer"),
        "pre_tokenizer": pre_tokenizers[1] if cuts_at_digits else parsed["pre_tokenizer"],
    }
    doubtful_characters = DOUBTFUL_CHARACTERS + (DOUBTFUL_UNDER_NFC if _normalizers(parsed) else "")
    doubtful_strings = [token for token in ordinary_tokens if token not in space_ids]
    doubtful_strings += [chr(byte) for byte in missing_bytes if byte < 0x80]
    return Translation(
        json.dumps(translated, ensure_ascii=False),
        end_mark_id,
        cut_mark_id,
        cuts_at_digits,
        f"[{doubtful_characters}]",
        doubtful_strings,
    )


def _parts(component: Json | None, key: str) -> list[Json]:
    """Return the parts of a normalizer or the like, which is absent, single, or a sequence that has them at `key`."""
    if component is None:
        return []
    return list(component[key]) if component.get("type") == "Sequence" else [component]


def _normalizers(parsed: Json) -> list[Json]:
    return _parts(parsed.get("normalizer"), "normalizers")


def _has_known_structure(parsed: Json) -> bool:
    normalizers = _normalizers(parsed)
    return (
        _is_plain_bpe(parsed["model"])
        and normalizers in ([], [{"type": "NFC"}])
        and _cuts_known_words(_parts(parsed.get("pre_tokenizer"), "pretokenizers"))
        and all(map(_keeps_the_ids, _parts(parsed.get("post_processor"), "processors")))
        and _has_plain_added_tokens(parsed.get("added_tokens", []), is_normalized=bool(normalizers))
    )


def _is_plain_bpe(model: Json) -> bool:
    options = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    return model.get("type", "BPE") == "BPE" and "merges" in model and not any(map(model.get, options))


def _cuts_known_words(pre_tokenizers: list[Json]) -> bool:
    if not pre_tokenizers or pre_tokenizers[-1].get("type") != "ByteLevel":
        return False
    *earlier, byte_level = pre_tokenizers
    uses_gpt2_pattern = byte_level.get("use_regex", True)
    if not earlier:
        return bool(uses_gpt2_pattern)
    if byte_level["add_prefix_space"]:
        return False
    if uses_gpt2_pattern:
        return earlier == [{"type": "Digits", "individual_digits": True}]
    return any(
        earlier == [{"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}]
        for pattern in WORD_PATTERNS.values()
    )


def _keeps_the_ids(post_processor: Json) -> bool:
    """Return whether it leaves a text's ids as they are when no special tokens are asked for."""
    if post_processor.get("type") == "TemplateProcessing":
        return [piece["Sequence"]["id"] for piece in post_processor["single"] if "Sequence" in piece] == ["A"]
    return post_processor.get("type") in ("ByteLevel", "RobertaProcessing")


def _is_run_of_spaces(token: str) -> bool:
    return len(token) > 1 and not token.strip(" ")


def _has_plain_added_tokens(tokens: list[Json], is_normalized: bool) -> bool:
    """gigatoken finds the runs of spaces, which are common. A text with any other added token is doubtful."""
    ordinary = [token for token in tokens if not token["special"]]
    if not all(token["content"] for token in ordinary):
        return False
    if is_normalized and any(token["normalized"] and not token["content"].isascii() for token in ordinary):
        return False  # A text may hold it only once it is normalized.
    spaces = [token for token in ordinary if _is_run_of_spaces(token["content"])]
    if not spaces:
        return True
    return (
        len({token["normalized"] for token in spaces}) == 1  # The two kinds are looked for one after the other.
        and not any(token["single_word"] or token["lstrip"] or token["rstrip"] for token in spaces)
        and not any(" " in token["content"] for token in tokens if token["special"])  # It would hide a run.
    )


def _reachable_vocab(vocab: dict[str, int]) -> dict[str, int]:
    """Leave out the tokens that no bytes stand for. gigatoken would take them for their own UTF-8."""
    if NOT_IN_ALPHABET.search("".join(vocab)):
        return {token: token_id for token, token_id in vocab.items() if not NOT_IN_ALPHABET.search(token)}
    return vocab


def _is_unambiguous(vocab: dict[str, int], merges: list[str]) -> bool:
    """Return whether each id has one token, and each merge has one rank and joins two tokens of bytes."""
    all_merges = "".join(merges)
    return (
        len(set(vocab.values())) == len(vocab)
        and len(set(merges)) == len(merges)
        and all_merges.count(" ") == len(merges)
        and not NOT_IN_ALPHABET.search(all_merges.replace(" ", ""))
        and "#version" not in all_merges  # `tokenizers` takes a merge that starts so for a comment.
    )
