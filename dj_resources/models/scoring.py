"""Local transformers models that filters use to give a text a score."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from dj_resources.models.overflow import require_finite
from dj_resources.models.pretrained import PretrainedModel

MAX_CHARS_PER_TOKEN = 32
"""No text averages this many, so a long document can be cut by characters before it is tokenized."""


class Scorer(PretrainedModel, ABC):
    """A model that gives each text one number."""

    def score(self, texts: Sequence[str]) -> list[float]:
        """Return a score for each text, judged by as much of its start as the model reads, or NaN if it has no
        tokens."""
        max_chars = self._max_tokens * MAX_CHARS_PER_TOKEN
        with self._lock:
            rows = self._encode([text[:max_chars] for text in texts])

        def score_batch(indexes: list[int]) -> Any:
            inputs = self._tokenizer.pad({"input_ids": [rows[index] for index in indexes]}, return_tensors="pt")
            return self._score_batch(inputs.to(self._device)).tolist()

        scores = [math.nan] * len(rows)
        for index, score in self._run_in_batches(rows, score_batch):
            scores[index] = score
        return scores

    def _encode(self, texts: list[str], **options: Any) -> list[list[int]]:
        rows: list[list[int]] = self._tokenizer(
            texts, truncation=True, max_length=self._max_tokens, split_special_tokens=True, **options
        )["input_ids"]
        return rows

    @abstractmethod
    def _score_batch(self, inputs: Any) -> Any:
        """Return a tensor with one score for each row of a batch that is padded on the right."""


class PerplexityScorer(Scorer):
    """Scores a text by its perplexity under a causal language model. Lower means more predictable."""

    auto_class = "AutoModelForCausalLM"
    description = "a causal language model"

    def _is_trained_for_task(self, model: Any) -> bool:
        # A masked model such as BERT loads as a causal one with no weights missing.
        return not any("MaskedLM" in name for name in model.config.architectures or ())

    def _encode(self, texts: list[str], **options: Any) -> list[list[int]]:
        rows = super()._encode(texts, add_special_tokens=False)
        # The text's first token is scored too, so it needs a token before it to be predicted from.
        start_id = self._tokenizer.bos_token_id
        if start_id is None:
            start_id = self._tokenizer.eos_token_id
        if start_id is None:
            return rows
        return [[start_id, *row][: self._max_tokens] if row else [] for row in rows]

    def _score_batch(self, inputs: Any) -> Any:
        import torch

        logits = self._model(**inputs, use_cache=False).logits
        # One row at a time, so that the batch's logits are never all held in float32.
        losses = [
            torch.nn.functional.cross_entropy(row_logits[:-1].float(), row_ids[1:], reduction="none")
            for row_logits, row_ids in zip(logits, inputs["input_ids"], strict=True)
        ]
        is_real_token = inputs["attention_mask"][:, 1:]
        real_losses = torch.stack(losses).where(is_real_token.bool(), 0)
        require_finite(real_losses, self._model)
        mean_losses = real_losses.sum(1) / is_real_token.sum(1)
        return mean_losses.exp()


class ClassScorer(Scorer):
    """Scores a text by a classifier's probability for one label, or by the raw output of a regression model."""

    auto_class = "AutoModelForSequenceClassification"
    description = "a text classifier"
    label_index = 0
    """The position in `labels` of the label that is scored."""

    @property
    def labels(self) -> list[str]:
        return labels_of(self._model)

    def _score_batch(self, inputs: Any) -> Any:
        return class_scores(self._model, self._model(**inputs).logits)[:, self.label_index]


def labels_of(classifier: Any) -> list[str]:
    return [label for _, label in sorted(classifier.config.id2label.items())]


def class_scores(classifier: Any, logits: Any) -> Any:
    """Return each row's probability for each label, or the raw outputs of a regression model."""
    logits = logits.float()
    require_finite(logits, classifier)
    problem_type = classifier.config.problem_type
    if problem_type == "multi_label_classification":
        return logits.sigmoid()
    if problem_type == "regression" or len(classifier.config.id2label) == 1:
        return logits
    return logits.softmax(-1)
