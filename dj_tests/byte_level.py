"""Builds byte-level tokenizers of each structure that goes to gigatoken, and encodes with both libraries."""

import json
from itertools import product

import pyarrow as pa
from tokenizers import Tokenizer

from dj_assets.stages.vocabulary.encoding.fast import FastEncoder
from dj_assets.stages.vocabulary.encoding.reference import ReferenceEncoder, load_tokenizer
from dj_assets.stages.vocabulary.encoding.translation import BYTE_ALPHABET, WORD_PATTERNS, translate


def byte_level(**settings):
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True} | settings


def in_turn(*pre_tokenizers):
    return {"type": "Sequence", "pretokenizers": list(pre_tokenizers)}


def split_by(pattern, **settings):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False} | settings
    return in_turn(split, byte_level(use_regex=False))


PRE_TOKENIZERS = {
    "gpt2": byte_level(),
    "prefix space": byte_level(add_prefix_space=True),
    "digits": in_turn({"type": "Digits", "individual_digits": True}, byte_level()),
    **{name: split_by(pattern) for name, pattern in WORD_PATTERNS.items()},
}
NFC = {"type": "NFC"}


def as_token(text):
    return "".join(BYTE_ALPHABET[byte] for byte in text.encode())


def pairs_of(first_bytes, second_bytes):
    """Merges of two bytes. One applies only within a word, so the ids show where the words end."""
    return [(BYTE_ALPHABET[first], BYTE_ALPHABET[second]) for first, second in product(first_bytes, second_bytes)]


def added_token(content, **settings):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": 0, "content": content} | flags | settings


def definition_of(merges, model=(), tokens=BYTE_ALPHABET, **sections):
    """A `tokenizer.json`. The ids are in the order of `tokens`, and then of the merges."""
    all_tokens = dict.fromkeys([*tokens, *map("".join, merges)])
    vocab = {token: token_id for token_id, token in enumerate(all_tokens)}
    bpe = {"type": "BPE", "vocab": vocab, "merges": merges, **dict(model)}
    return json.dumps({"version": "1.0", "pre_tokenizer": byte_level(), "model": bpe} | sections).encode()


def fast_encoder(definition, end_id=None, cache_bytes=10**9):
    """None if the tokenizer does not go to gigatoken."""
    tokenizer = load_tokenizer(definition)
    translation = translate(definition, tokenizer)
    return translation and FastEncoder(translation, ReferenceEncoder(tokenizer, end_id, "int32"), cache_bytes)


def ids_from(encoder, texts):
    with_offset = pa.array(["not encoded", *texts], pa.large_string())[1:]
    return encoder.encode(with_offset).to_lists().to_pylist()


def plain_encoder(definition):
    """A function from texts to the ids that they must get."""
    tokenizer = Tokenizer.from_buffer(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return lambda texts: [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
