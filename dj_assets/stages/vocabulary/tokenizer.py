"""Stores a tokenizer as a dataset's vocabulary, and applies it to text.

A tokenizer's *definition* is its `tokenizer.json`, and its *configuration* is its `tokenizer_config.json`.
"""

import json
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.description import TokenizerDescription, content_hash, description_bytes
from dj_assets.stages.vocabulary.files import DESCRIPTION_FILE, TOKENIZER_CONFIG_FILE, TOKENIZER_FILE, VocabularyFiles
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.blobs import put_work_blob

if TYPE_CHECKING:
    from tokenizers import Tokenizer

USUAL_END_TOKENS = ("<|endoftext|>", "</s>", "[SEP]")
"""These are tried if a tokenizer's configuration leaves the end token to its class in transformers."""
TEXT_BYTES_PER_CALL = 1 << 19
"""The tokenizer gets only about this much text at once, because its output takes some hundred bytes for each token."""


def store_tokenizer(task: TaskContext, definition: bytes, configuration: dict[str, Any]) -> None:
    """Add a tokenizer's files and their description to the task's result, and set its `rows` to the number of ids."""
    tokenizer = _load_tokenizer(definition)
    size = max(tokenizer.get_vocab().values()) + 1
    end_token = _find_end_token(tokenizer, configuration)
    if "tokenizer_class" not in configuration:  # The class is in the model's config.json, which is not published.
        configuration = configuration | {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": end_token}
    files = task.result.files
    files[TOKENIZER_FILE] = put_work_blob(task.output, definition)
    files[TOKENIZER_CONFIG_FILE] = put_work_blob(task.output, json.dumps(configuration, indent=2).encode())
    description = TokenizerDescription(
        kind="tokenizer",
        size=size,
        dtype=_id_dtype(size),
        eos=None if end_token is None else tokenizer.token_to_id(end_token),
        xxh3_128=content_hash(files[TOKENIZER_FILE]),
    )
    files[DESCRIPTION_FILE] = put_work_blob(task.output, description_bytes(description))
    task.result.rows = size


def store_frozen_tokenizer(task: TaskContext, spec: VocabularySpec, frozen: VocabularyFiles) -> None:
    """Like `store_tokenizer`, for the files of a tokenizer that was made elsewhere."""
    definition = frozen.read(TOKENIZER_FILE)
    try:
        _load_tokenizer(definition)
        configuration = json.loads(frozen.read(TOKENIZER_CONFIG_FILE)) if TOKENIZER_CONFIG_FILE in frozen.paths else {}
    except ValueError as error:
        raise spec.error(f"{frozen.folder.location} does not hold a tokenizer: {error}") from None
    store_tokenizer(task, definition, configuration)


def _load_tokenizer(definition: bytes) -> "Tokenizer":
    from tokenizers import Tokenizer

    return Tokenizer.from_buffer(definition)


def _find_end_token(tokenizer: "Tokenizer", configuration: dict[str, Any]) -> str | None:
    configured = configuration.get("eos_token") or configuration.get("sep_token")
    if not configured:
        candidates = list(USUAL_END_TOKENS)
    elif isinstance(configured, dict):  # It is an `AddedToken` of transformers.
        candidates = [configured["content"]]
    else:
        candidates = [configured]
    return next((token for token in candidates if tokenizer.token_to_id(token) is not None), None)


def _id_dtype(size: int) -> str:
    if size <= 2**8:
        return "uint8"
    if size <= 2**16:
        return "uint16"
    return "int32"


class TextEncoder:
    """Gives rows the column `tokens`, with the ids of their `text`."""

    def __init__(self, spec: VocabularySpec, files: VocabularyFiles) -> None:
        description = files.tokenizer_description()
        if spec.config.append_eos and description["eos"] is None:
            raise spec.error("this tokenizer has no token to end a document with. Set append_eos: false.")
        self._end_ids = [description["eos"]] if spec.config.append_eos else []
        self._dtype = description["dtype"]
        self._tokenizer = _load_tokenizer(files.read(TOKENIZER_FILE))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "<|endoftext|>" in a document is text, and does not end it.

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        texts = batch["text"]
        token_counts: list[int] = []
        id_chunks = []
        for start, end in pairwise(_call_boundaries(texts)):
            encodings = self._tokenizer.encode_batch_fast(texts[start:end].to_pylist(), add_special_tokens=False)
            ids_by_text = [encoding.ids + self._end_ids for encoding in encodings]
            token_counts += map(len, ids_by_text)
            id_chunks.append(np.fromiter(chain.from_iterable(ids_by_text), self._dtype))
        tokens = arrays.lists_from_values(
            arrays.offsets_from_lengths(np.array(token_counts)), np.concatenate(id_chunks)
        )
        return arrays.with_columns(batch, tokens=tokens)


def _call_boundaries(texts: pa.Array) -> list[int]:
    """Return the first row of each call of the tokenizer, and then the number of rows."""
    call_numbers = arrays.offsets(texts)[:-1] // TEXT_BYTES_PER_CALL
    _, first_rows = np.unique(call_numbers, return_index=True)
    return [*first_rows.tolist(), len(texts)]
