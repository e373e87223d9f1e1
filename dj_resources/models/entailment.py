"""A local model of natural language inference, which tells whether a claim follows from a text."""

from collections.abc import Sequence
from typing import Any

from dj_resources.models.overflow import require_finite
from dj_resources.models.pretrained import PretrainedModel

ENTAILMENT_LABEL = "entailment"


class EntailmentScorer(PretrainedModel):
    auto_class = "AutoModelForSequenceClassification"
    description = f'an inference model with the label "{ENTAILMENT_LABEL}"'

    def _is_trained_for_task(self, model: Any) -> bool:
        config = model.config
        return _entailment_index(config) is not None

    def score(self, premises: Sequence[str], claims: Sequence[str]) -> list[float]:
        """Return the probability that each claim follows from its premise.

        A long premise is read in overlapping windows, and the one that best supports the claim counts. A long claim is
        read in parts, and the part with the least support counts, so that none of it goes unchecked.
        """
        if not claims:
            return []
        with self._lock:
            parts_by_claim = self._split_by_tokens(claims, self._max_tokens // 3)
            rows = [row for row, parts in enumerate(parts_by_claim) for _ in parts]
            all_parts = [part for parts in parts_by_claim for part in parts]
            windows = self._encode_windows([premises[row] for row in rows], all_parts, "only_first")

        def score_windows(indexes: list[int]) -> Any:
            logits = self._model(**self._pad_batch(windows, indexes)).logits.float()
            require_finite(logits, self._model)
            return logits.softmax(-1)[:, _entailment_index(self._model.config)].tolist()

        part_scores = [0.0] * len(all_parts)
        for index, score in self._run_in_batches(windows["input_ids"], score_windows):
            part_index = windows["overflow_to_sample_mapping"][index]
            part_scores[part_index] = max(part_scores[part_index], score)

        scores = [1.0] * len(claims)
        for row, score in zip(rows, part_scores, strict=True):
            scores[row] = min(scores[row], score)
        return scores


def _entailment_index(config: Any) -> int | None:
    for index, label in config.id2label.items():
        if label.lower() == ENTAILMENT_LABEL:
            return int(index)
    return None
