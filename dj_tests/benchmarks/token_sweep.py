"""Compares gigatoken's ids with those of `tokenizers` for every character, under every structure that goes to it."""

import sys
import unicodedata

import pyarrow as pa

from dj_assets.stages.vocabulary.encoding.doubtful import DoubtfulTexts
from dj_assets.stages.vocabulary.encoding.reference import load_tokenizer
from dj_assets.stages.vocabulary.encoding.translation import translate
from dj_tests.byte_level import NFC, PRE_TOKENIZERS, definition_of, fast_encoder, ids_from, pairs_of, plain_encoder

NEIGHBOURS = b"aA1!' \n"
MERGES = pairs_of(NEIGHBOURS, range(256)) + pairs_of(range(128, 256), NEIGHBOURS)
CHARACTERS_PER_CALL = 10_000


def among_neighbours(character):
    return "a_a,A_A,1_1,!_!,a'_a,  _  \n_\n".replace("_", character)


def among_marks(character):
    decomposed = unicodedata.normalize("NFD", character)
    return f"{character} {decomposed} a\u0345{character} a{character}\u0334 a{character}\u0301 \uac00{character}"


def characters_for_gigatoken(definition):
    translation = translate(definition, load_tokenizer(definition))
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    is_doubtful = DoubtfulTexts(translation.doubtful_characters, []).find(pa.array(characters, pa.large_string()))
    return [character for character, doubtful in zip(characters, is_doubtful, strict=True) if not doubtful]


def sweep(name, definition, text_around):
    characters = characters_for_gigatoken(definition)
    fast = fast_encoder(definition)
    plain = plain_encoder(definition)
    differing = []
    for start in range(0, len(characters), CHARACTERS_PER_CALL):
        some = characters[start : start + CHARACTERS_PER_CALL]
        texts = list(map(text_around, some))
        compared = zip(some, ids_from(fast, texts), plain(texts), strict=True)
        differing += [f"U+{ord(character):04X}" for character, ours, theirs in compared if ours != theirs]
    assert not differing, f"{name}: the ids differ for {' '.join(differing[:50])}"
    print(f"  {name}: the same ids for all {len(characters):,} characters that go to gigatoken", flush=True)


if __name__ == "__main__":
    sweep("NFC", definition_of([], normalizer=NFC), among_marks)
    for structure, pre_tokenizer in PRE_TOKENIZERS.items():
        sweep(structure, definition_of(MERGES, pre_tokenizer=pre_tokenizer), among_neighbours)
