"""gigatoken gives the ids of `tokenizers` for every text, or is not used."""

import json
import random
from functools import cache

import gigatoken
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import pre_tokenizers

from dj_assets.stages.vocabulary import bpe
from dj_assets.stages.vocabulary.encoding import fast
from dj_assets.stages.vocabulary.encoding.translation import BYTE_ALPHABET, WORD_PATTERNS
from dj_resources.models.hub import hub_file
from dj_tests.byte_level import (
    NFC,
    PRE_TOKENIZERS,
    added_token,
    as_token,
    byte_level,
    definition_of,
    fast_encoder,
    ids_from,
    in_turn,
    pairs_of,
    plain_encoder,
    split_by,
)
from dj_tests.pages import real_pages
from dj_tests.project import docs

GPT2 = "openai-community/gpt2"
HUB_TOKENIZERS = [GPT2, "FacebookAI/roberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"]
FRAGMENTS = [
    *"aAsStT1209!/.'_<> \t\r\n\0\x04\x0b\x1c\x7f\x85\xa0éÉſ²٣中ǅʰก\u0e31\u2000\u2028\u3000\u200d\ufeff🙂",
    *["  ", "     ", "\r\n", "'s", "'LL", "'re", "1234", "the", " The", "e\u0301", "\u0323", "\u0338", "\u1100\u1161"],
    *["<|endoftext|>", "<|im_end|>", "<mask>", "</s>", "<tool>", "<K>", "<\u212a>"],
    *"\uffff\ufffe\u088f\U000323b0\U000e0067\U0010ffff",  # Our marks, letters of Unicode 17, and the last planes.
    *["\u1df9", "\U00011935\U00011930"],  # Unicode 9 does not reorder the first, nor join the second.
]
CHARACTER = (st.integers(0, 0xD7FF) | st.integers(0xE000, 0x10FFFF)).map(chr)
TEXT = st.lists(st.sampled_from(FRAGMENTS) | CHARACTER, max_size=25).map("".join)
TEXTS = st.lists(TEXT, min_size=1)
ODD_TEXTS = ["", " ", "\n \n", *FRAGMENTS, *(f"a{fragment}\u0334b {fragment * 20}." for fragment in FRAGMENTS)]
ADDED_TOKENS = [
    added_token("<|endoftext|>", special=True),
    added_token("<mask>", special=True, lstrip=True),
    added_token("<tool>", rstrip=True),
    added_token("<K>", normalized=True),
    added_token("mask"),
    added_token("  ", normalized=True),
    added_token("     ", normalized=True),
]


@cache
def hub_definition(name):
    return hub_file(name, "tokenizer.json").read_bytes()


@cache
def hub_encoders(name):
    return fast_encoder(hub_definition(name)), plain_encoder(hub_definition(name))


@cache
def built_encoders(structure, is_elaborate):
    used_bytes = sorted(set("".join(FRAGMENTS).encode()))
    merges = pairs_of(used_bytes, used_bytes)
    random.Random(1).shuffle(merges)
    sections = {"pre_tokenizer": PRE_TOKENIZERS[structure]}
    if is_elaborate:
        tokens = [*BYTE_ALPHABET[5:0xF1], as_token(" The"), as_token("<tool>"), "  ", "\n", "中"]
        sections |= {"normalizer": NFC, "added_tokens": ADDED_TOKENS, "model": {"ignore_merges": True}}
        sections["tokens"] = tokens
        merges = [merge for merge in merges if set(merge) <= set(tokens)]
    definition = definition_of(merges, **sections)
    return fast_encoder(definition), plain_encoder(definition)


def assert_same_ids(encoders, texts):
    encoder, plain = encoders
    assert ids_from(encoder, texts) == plain(texts)


def test_the_alphabet_of_bytes_is_that_of_tokenizers():
    assert sorted(BYTE_ALPHABET) == sorted(pre_tokenizers.ByteLevel.alphabet())
    text = "".join(FRAGMENTS)
    [(token, _)] = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)
    assert as_token(text) == token


@pytest.mark.parametrize("name", HUB_TOKENIZERS)
@settings(max_examples=40, deadline=None)
@given(texts=TEXTS)
@example(texts=ODD_TEXTS)
def test_a_tokenizer_of_the_hub_gives_the_same_ids(name, texts):
    assert_same_ids(hub_encoders(name), texts)


@pytest.mark.parametrize("is_elaborate", [False, True])
@pytest.mark.parametrize("structure", PRE_TOKENIZERS)
@settings(max_examples=20, deadline=None)
@given(texts=TEXTS)
@example(texts=ODD_TEXTS)
def test_each_structure_gives_the_same_ids(structure, is_elaborate, texts):
    assert_same_ids(built_encoders(structure, is_elaborate), texts)


def test_real_pages_in_many_languages_get_the_same_ids(real_data):
    texts = real_pages()[::100]
    for path in sorted(real_data.glob("wiki/xquad.*.json")):
        texts += [article["paragraphs"][0]["context"] for article in json.loads(path.read_bytes())["data"][:10]]
    for name in HUB_TOKENIZERS:
        assert_same_ids(hub_encoders(name), texts)
    for structure in WORD_PATTERNS:
        assert_same_ids(built_encoders(structure, True), texts)


@pytest.mark.parametrize("seed", range(8))
def test_merges_that_give_the_same_token_apply_in_their_order(seed):
    chance = random.Random(seed)
    words = sorted({"".join(chance.choices("ab", k=chance.randint(2, 5))) for _ in range(40)}, key=len)
    known = {"a", "b", *words}
    merges = []
    for word in words:
        halves = [(word[:cut], word[cut:]) for cut in range(1, len(word)) if {word[:cut], word[cut:]} <= known]
        merges += chance.sample(halves, len(halves))
    definition = definition_of(merges, tokens=[*BYTE_ALPHABET, *words])
    texts = ["".join(chance.choices("ab", k=chance.randint(1, 60))) for _ in range(300)]
    assert_same_ids((fast_encoder(definition), plain_encoder(definition)), texts)


def test_long_words_runs_and_texts_get_the_same_ids():
    runs = [fragment * 20_000 for fragment in ("a", " ", "\n", "1", "中", "\0")]
    assert_same_ids(hub_encoders(GPT2), [*runs, " responsibilities" * (fast.MAX_UNCUT_BYTES // 16), "after it"])


def test_the_cache_of_words_is_emptied_to_stay_within_its_memory(monkeypatch):
    loads = []
    from_json = gigatoken.Tokenizer.from_json
    monkeypatch.setattr(gigatoken.Tokenizer, "from_json", lambda data: loads.append(1) or from_json(data))
    monkeypatch.setattr(fast, "MIN_CACHE_BYTES", 0)
    encoder = fast_encoder(definition_of([]), end_id=7, cache_bytes=fast.MAX_CACHE_BYTES_PER_TEXT_BYTE * 150)
    for _ in range(6):
        assert ids_from(encoder, ["a" * 100]) == [[ord("a")] * 100 + [7]]
    assert len(loads) == 3


TWICE = {"type": "TemplateProcessing", "single": [{"Sequence": {"id": "A", "type_id": 0}}] * 2, "pair": []}
UNVERIFIED = {
    "dropout": {"model": {"dropout": 0.1}},
    "byte fallback": {"model": {"byte_fallback": True}},
    "a suffix": {"model": {"end_of_word_suffix": "</w>"}},
    "two tokens with one id": {"model": {"vocab": dict.fromkeys(BYTE_ALPHABET, 0)}},
    "a merge with two ranks": {"merges": [("a", "b"), ("b", "c"), ("a", "b")]},
    "a merge of other characters": {"merges": [("\n", "\n")], "tokens": [*BYTE_ALPHABET, "\n"]},
    "a missing byte": {"tokens": BYTE_ALPHABET[:0xC3]},
    "another normalizer": {"normalizer": {"type": "NFKC"}},
    "no pre-tokenizer": {"pre_tokenizer": None},
    "no words": {"pre_tokenizer": byte_level(use_regex=False)},
    "the words of bpe_size": {"pre_tokenizer": split_by(bpe.WORD_PATTERN)},
    "another behaviour": {"pre_tokenizer": split_by(WORD_PATTERNS["qwen2"], behavior="Removed")},
    "whole numbers": {"pre_tokenizer": in_turn({"type": "Digits", "individual_digits": False}, byte_level())},
    "a template that repeats": {"post_processor": TWICE | {"special_tokens": {}}},
    "spaces that strip": {"added_tokens": [added_token("  ", lstrip=True)]},
    "spaces of two kinds": {"added_tokens": [added_token("  "), added_token("   ", normalized=True)]},
    "spaces in a special token": {"added_tokens": [added_token("  "), added_token("<  >", special=True)]},
    "a token that NFC makes": {"normalizer": NFC, "added_tokens": [added_token("é", normalized=True)]},
}


@pytest.mark.parametrize("case", UNVERIFIED)
def test_any_other_tokenizer_does_not_go_to_gigatoken(case):
    assert fast_encoder(definition_of(**{"merges": []} | UNVERIFIED[case])) is None


@pytest.mark.parametrize("name", [GPT2, "google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_the_shards_have_the_ids_of_tokenizers(project, name):
    texts = [text for text in ODD_TEXTS if text.strip()]
    project.write("data/a.jsonl", [{"text": text} for text in texts])
    project.dataset(vocabulary={"tokenizer": name, "append_eos": False})
    project.build()
    ids = [sample["tokens.npy"].tolist() for sample in project.samples().values()]
    assert ids == plain_encoder(hub_definition(name))(texts)


def test_the_library_can_be_chosen_and_changes_nothing(project, monkeypatch):
    project.write("data/a.jsonl", docs("a", 200) + [{"text": text} for text in ODD_TEXTS])
    stages = {"filter": [{"length": {"min_chars": 3}}], "vocabulary": {"tokenizer": GPT2}, "shards": {"pack": 64}}
    project.dataset(**stages)
    project.build()
    project.dataset(compute={"tokenizer_library": "tokenizers"}, **stages)
    assert project.computed() == {}
    monkeypatch.delattr(gigatoken, "Tokenizer")
    assert project.published() == project.published_from_nothing()
