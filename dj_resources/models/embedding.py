"""A local model that gives each text an embedding, as those of sentence-transformers do."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models.overflow import require_finite
from dj_resources.models.pretrained import PretrainedModel
from dj_resources.models.scoring import MAX_CHARS_PER_TOKEN

POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "lasttoken": "lasttoken"}
"""The ways to pool that are known, by their older and their newer names in a model's files."""
KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")
MAX_UNKNOWN_SHARE = 0.2
"""With more unknown tokens than this, an embedding says little but that the model lacks the text's script."""
ACCELERATOR_LENGTH_STEP = 32
MIN_BATCH_TOKENS = 64
"""A smaller batch is multiplied by another routine, whose last digits differ."""


class TextEmbedder(PretrainedModel):
    """Embeds a text's first `tokens`. If the model reads fewer at once, the embeddings of the parts are averaged.

    How a text is padded follows from its own length alone, so that its embedding does not depend on its batch.
    """

    auto_class = "AutoModel"
    description = "a model that embeds texts"
    optional_weights = ("pooler.",)

    def __init__(self, source: str, revision: str | None, tokens: int, compute: Compute) -> None:
        super().__init__(source, revision, tokens, compute)
        self._revision = revision
        trained_length = (self._read_json("sentence_bert_config.json") or {}).get("max_seq_length")
        self._max_tokens = min(self._max_tokens, trained_length or tokens)
        self._max_parts = math.ceil(tokens / self._max_tokens)
        self._pooling = self._read_pooling()
        self._special_token_count: int = self._tokenizer.num_special_tokens_to_add()
        self._unknown_id = self._tokenizer.unk_token_id
        self._length_step = 1 if self._device == "cpu" else ACCELERATOR_LENGTH_STEP

    def _is_trained_for_task(self, model: Any) -> bool:
        is_text_model = model.main_input_name == "input_ids" and not hasattr(model, "get_image_features")
        return is_text_model and not model.config.is_encoder_decoder

    def _read_json(self, name: str) -> Any:
        """Return the content of one of the model's files, or None if it has no such file."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        with self._loading():
            path = Path(self._source, name)
            if not path.is_absolute():
                try:
                    path = Path(hf_hub_download(self._source, name, revision=self._revision))
                except EntryNotFoundError:
                    return None
            return json.loads(path.read_bytes()) if path.is_file() else None

    def _read_pooling(self) -> str:
        """A model that has no files of sentence-transformers gets the mean of its tokens, as it does there."""
        pooling = "mean"
        for module in self._read_json("modules.json") or ():
            kind = module["type"].rpartition(".")[2]
            if kind not in KNOWN_MODULES:
                raise UserError(f"{self._source} has a module {kind}, which is not supported. Name another model.")
            if kind == "Pooling":
                config = self._read_json(f"{module['path']}/config.json") or {}
                older_names = [newer for older, newer in POOLINGS.items() if config.get(f"pooling_mode_{older}")]
                pooling = config.get("pooling_mode") or "+".join(older_names)
        if pooling not in POOLINGS.values():
            raise UserError(f"{self._source} pools its tokens in a way that is not supported. Name another model.")
        return pooling

    def embed(self, texts: Sequence[str]) -> list[Any]:
        """Return a NumPy array for each text, or None for one in a script that the model does not know."""
        import numpy as np

        parts_by_text = self._tokenize(texts)
        parts_by_length: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)
        for number, parts in enumerate(parts_by_text):
            if self._knows(parts):
                for ids in parts:
                    parts_by_length[math.ceil(len(ids) / self._length_step) * self._length_step].append((number, ids))

        embeddings: list[Any] = [None] * len(texts)
        for length in sorted(parts_by_length):
            numbers, rows = zip(*parts_by_length[length], strict=True)
            for number, ids, embedding in zip(numbers, rows, self._embed_rows(rows, length), strict=True):
                weighted = embedding * (len(ids) / (np.linalg.norm(embedding) or 1))
                embeddings[number] = weighted if embeddings[number] is None else embeddings[number] + weighted
        return embeddings

    def _tokenize(self, texts: Sequence[str]) -> list[list[list[int]]]:
        """Return the ids of each part of each text."""
        max_chars = self._max_parts * self._max_tokens * MAX_CHARS_PER_TOKEN // 2
        with self._lock:
            encoded = self._tokenizer(
                [text[:max_chars] for text in texts],
                truncation=True,
                max_length=self._max_tokens,
                return_overflowing_tokens=True,
                return_attention_mask=False,
                return_token_type_ids=False,
                split_special_tokens=True,
            )
        parts_by_text: list[list[list[int]]] = [[] for _ in texts]
        for number, ids in zip(encoded["overflow_to_sample_mapping"], encoded["input_ids"], strict=True):
            if len(parts_by_text[number]) < self._max_parts:
                parts_by_text[number].append(ids)
        return parts_by_text

    def _knows(self, parts: list[list[int]]) -> bool:
        token_count = sum(map(len, parts)) - len(parts) * self._special_token_count
        unknown_count = sum(ids.count(self._unknown_id) for ids in parts)
        return token_count > 0 and unknown_count <= MAX_UNKNOWN_SHARE * token_count

    def _embed_rows(self, rows: Sequence[list[int]], length: int) -> list[Any]:
        import torch

        length = min(length, self._max_tokens)
        padding_id = self._tokenizer.pad_token_id or 0

        def run_batch(indexes: list[int]) -> Any:
            batch = [rows[index] for index in indexes]
            batch += batch[:1] * max(math.ceil(MIN_BATCH_TOKENS / length) - len(batch), 0)
            ids = torch.tensor([row + [padding_id] * (length - len(row)) for row in batch], device=self._device)
            lengths = torch.tensor(list(map(len, batch)), device=self._device)
            mask = torch.arange(length, device=self._device) < lengths[:, None]
            states = self._model(input_ids=ids, attention_mask=mask.long()).last_hidden_state.float()
            if self._pooling == "mean":
                pooled = (states * mask[:, :, None]).sum(1)
            else:
                pooled = states[torch.arange(len(batch)), 0 if self._pooling == "cls" else lengths - 1]
            require_finite(pooled, self._model)
            return pooled[: len(indexes)].cpu().numpy()

        embedding_by_index = dict(self._run_in_batches(rows, run_batch))
        return [embedding_by_index[index] for index in range(len(rows))]
