"""Stores a tokenizer, and applies it to text."""

import json
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.files import (
    DESCRIPTION,
    TOKENIZER,
    TOKENIZER_CONFIG,
    VocabularyFiles,
    description_bytes,
)
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.blobs import put_work_blob

USUAL_ENDS = ("<|endoftext|>", "</s>", "[SEP]")
"""For tokenizers whose configuration leaves the end token to their class."""
BYTES_AT_ONCE = 1 << 19
"""An encoding takes some hundred bytes for each token."""


def save(task: TaskContext, definition: bytes, config: dict[str, Any]) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_buffer(definition)
    size = max(tokenizer.get_vocab().values()) + 1
    named = config.get("eos_token") or config.get("sep_token")
    ends = [named["content"] if isinstance(named, dict) else named] if named else USUAL_ENDS
    end = next((token for token in ends if tokenizer.token_to_id(token) is not None), None)
    if "tokenizer_class" not in config:  # It was left to the model's config.json, which is not published.
        config = config | {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": end}
    files = task.result.files
    files[TOKENIZER] = put_work_blob(task.output, definition)
    files[TOKENIZER_CONFIG] = put_work_blob(task.output, json.dumps(config, indent=2).encode())
    description = {
        "kind": "tokenizer",
        "size": size,
        "dtype": "uint8" if size <= 2**8 else "uint16" if size <= 2**16 else "int32",
        "eos": end and tokenizer.token_to_id(end),
        "xxh3_128": PurePath(files[TOKENIZER].path).name,
    }
    files[DESCRIPTION] = put_work_blob(task.output, description_bytes(description))
    task.result.rows = size


def adopt(task: TaskContext, spec: VocabularySpec, frozen: VocabularyFiles) -> None:
    from tokenizers import Tokenizer

    definition = frozen.read(TOKENIZER)
    try:
        Tokenizer.from_buffer(definition)
        config = json.loads(frozen.read(TOKENIZER_CONFIG)) if TOKENIZER_CONFIG in frozen.paths else {}
    except ValueError as error:
        raise spec.error(f"{frozen.folder.location} does not hold a tokenizer: {error}") from None
    save(task, definition, config)


class TextEncoder:
    def __init__(self, spec: VocabularySpec, files: VocabularyFiles) -> None:
        from tokenizers import Tokenizer

        description = files.description()
        if spec.config.append_eos and description["eos"] is None:
            raise spec.error("this tokenizer has no token to end a document with. Set append_eos: false.")
        self._end = [description["eos"]] if spec.config.append_eos else []
        self._dtype = description["dtype"]
        self._tokenizer = Tokenizer.from_buffer(files.read(TOKENIZER))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "<|endoftext|>" in a document is text, and does not end it.

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        texts, lengths, values = batch["text"], [], []
        firsts = np.unique(arrays.offsets(texts)[:-1] // BYTES_AT_ONCE, return_index=True)[1].tolist()
        for start, end in zip(firsts, [*firsts[1:], len(texts)], strict=True):
            encodings = self._tokenizer.encode_batch_fast(texts[start:end].to_pylist(), add_special_tokens=False)
            ids = [encoding.ids + self._end for encoding in encodings]
            lengths += list(map(len, ids))
            values.append(np.fromiter(chain.from_iterable(ids), self._dtype))
        tokens = arrays.lists(arrays.starts_of(np.array(lengths)), np.concatenate(values))
        return arrays.with_columns(batch, tokens=tokens)
