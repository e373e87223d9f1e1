"""Local transformers models that filters use to give a text a score, or to find an answer in it."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models.overflow import require_finite
from dj_resources.models.placement import is_out_of_memory

# Batches are small because a language model's logits take four bytes for each token times its whole vocabulary.
CPU_BATCH_TOKENS = 1024
ACCELERATOR_BATCH_TOKENS = 8192

MAX_CHARS_PER_TOKEN = 32
"""No text averages this many, so a long document can be cut by characters before it is tokenized."""
MAX_SPAN_TOKENS = 30
"""How many tokens after its first an answer's last token may be."""


class _PretrainedModel:
    """A model and its tokenizer on one device. Creating one loads the weights. Threads may share it.

    `source` is a folder or a name on the model hub. `tokens` is the most that the model reads at once, and is lowered
    to the model's own limit where that is less.
    """

    auto_class: ClassVar[str]
    """The name of the transformers class that loads the model."""
    description: ClassVar[str]
    """What error messages call this kind of model."""

    def __init__(self, source: str, revision: str | None, tokens: int, compute: Compute) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        self._source = source
        self._compute = compute
        self._device = compute.torch_devices()[0]
        self._batch_tokens = CPU_BATCH_TOKENS if self._device == "cpu" else ACCELERATOR_BATCH_TOKENS
        self._lock = threading.Lock()  # torch spreads one batch over all cores by itself, so threads take turns.
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                source, revision=revision, padding_side="right"
            )
            model, loading_info = getattr(transformers, self.auto_class).from_pretrained(
                source, revision=revision, dtype=compute.torch_dtype(), output_loading_info=True
            )
        except (OSError, ValueError) as error:
            raise UserError(f"{source} did not load as {self.description}: {str(error).splitlines()[0]}") from error
        # transformers fills missing weights with random numbers, which would give meaningless scores.
        if loading_info["missing_keys"] or not self._is_trained_for_task(model.config):
            raise UserError(f"{source} was not trained as {self.description}. Name a model that was.")

        # Batches need a padding token, and many causal models define none.
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        if getattr(model.config, "pad_token_id", None) is None:
            model.config.pad_token_id = self._tokenizer.pad_token_id

        try:
            self._model = model.to(self._device).eval()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(f"{source} does not fit in the memory of {self._device}. Name a smaller model.") from None
        context_length = getattr(model.config, "max_position_embeddings", tokens)
        self._max_tokens = min(tokens, context_length, self._tokenizer.model_max_length)

    def _is_trained_for_task(self, config: Any) -> bool:
        """Return False for a model that has all the right weights, but was trained to do something else."""
        return True

    def _run_in_batches(
        self, rows: Sequence[Sequence[int]], run_batch: Callable[[list[int]], Iterable[Any]]
    ) -> Iterator[tuple[int, Any]]:
        """Yield the index of each non-empty row with its output. `run_batch` is given the indexes of one batch.

        A batch has rows of similar length, so that little is padding. Batches are halved when memory runs out.
        """
        import torch

        indexes = [index for index, row in enumerate(rows) if row]
        indexes.sort(key=lambda index: len(rows[index]), reverse=True)
        start = 0
        while start < len(indexes):
            longest_row = rows[indexes[start]]
            batch = indexes[start : start + max(1, self._batch_tokens // len(longest_row))]
            try:
                with self._lock, torch.inference_mode():
                    self._compute.stop_if_cancelled()
                    outputs = run_batch(batch)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise UserError(f"{self._source} runs out of memory on one text. Lower tokens.") from None
                self._batch_tokens = len(batch) // 2 * len(longest_row)
                continue
            yield from zip(batch, outputs, strict=True)
            start += len(batch)


class Scorer(_PretrainedModel, ABC):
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

    def _is_trained_for_task(self, config: Any) -> bool:
        # A masked model such as BERT loads as a causal one with no weights missing.
        return not any("MaskedLM" in name for name in config.architectures or ())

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
        return [label for _, label in sorted(self._model.config.id2label.items())]

    def _score_batch(self, inputs: Any) -> Any:
        logits = self._model(**inputs).logits.float()
        require_finite(logits, self._model)
        problem_type = self._model.config.problem_type
        if problem_type == "multi_label_classification":
            scores = logits.sigmoid()
        elif problem_type == "regression" or len(self.labels) == 1:
            scores = logits
        else:
            scores = logits.softmax(-1)
        return scores[:, self.label_index]


class _Answer(NamedTuple):
    score: float
    text: str


class SpanFinder(_PretrainedModel):
    """An extractive question-answering model, which answers a question by quoting a passage."""

    auto_class = "AutoModelForQuestionAnswering"
    description = "an extractive QA model"

    def find(self, questions: Sequence[str], passages: Sequence[str]) -> list[str]:
        """Return the part of each passage that best answers its question.

        A long passage is read in overlapping windows, and the best answer of any window wins.
        """
        with self._lock:
            windows = self._encode_windows(self._shorten(questions), passages)

        def read_windows(indexes: list[int]) -> Iterable[tuple[Any, Any]]:
            rows = {name: [windows[name][index] for index in indexes] for name in self._tokenizer.model_input_names}
            inputs = self._tokenizer.pad(rows, return_tensors="pt").to(self._device)
            output = self._model(**inputs)
            is_real_token = inputs["attention_mask"].bool()
            require_finite((output.start_logits + output.end_logits)[is_real_token], self._model)
            return zip(output.start_logits, output.end_logits, strict=True)

        best_answers = [_Answer(-math.inf, "")] * len(passages)
        for index, (start_logits, end_logits) in self._run_in_batches(windows["input_ids"], read_windows):
            passage_index = windows["overflow_to_sample_mapping"][index]
            answer = _best_answer_in_window(windows, index, passages[passage_index], start_logits, end_logits)
            if answer is not None:
                best_answers[passage_index] = max(best_answers[passage_index], answer)
        return [answer.text for answer in best_answers]

    def _shorten(self, questions: Sequence[str]) -> list[str]:
        """Cut each question to a quarter of a window, which leaves the rest for the passage."""
        encoded = self._tokenizer(
            list(questions),
            add_special_tokens=False,
            truncation=True,
            max_length=self._max_tokens // 4,
            return_offsets_mapping=True,
            split_special_tokens=True,
        )
        shortened = []
        for question, token_offsets in zip(questions, encoded["offset_mapping"], strict=True):
            last_token_end = token_offsets[-1][1] if token_offsets else 0
            shortened.append(question[:last_token_end])
        return shortened

    def _encode_windows(self, questions: list[str], passages: Sequence[str]) -> Any:
        """Tokenize the pairs into windows, each of which holds a whole question and a part of its passage."""
        return self._tokenizer(
            questions,
            list(passages),
            truncation="only_second",
            max_length=self._max_tokens,
            stride=self._max_tokens // 4,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            split_special_tokens=True,
        )


def _best_answer_in_window(
    windows: Any, index: int, passage: str, start_logits: Any, end_logits: Any
) -> _Answer | None:
    """Return the best span of the passage within one window, or None if the window holds none of the passage."""
    import torch

    # The tokenizer numbers the question's tokens 0 and the passage's 1.
    passage_positions = [position for position, part in enumerate(windows.sequence_ids(index)) if part == 1]
    if not passage_positions:
        return None
    # `scores[i, j]` is for the span from the passage's token i to its token j.
    scores = (start_logits[passage_positions, None] + end_logits[None, passage_positions]).float()
    is_valid_span = torch.ones_like(scores).triu().tril(MAX_SPAN_TOKENS).bool()
    scores[~is_valid_span] = -math.inf
    first_token, last_token = divmod(int(scores.argmax()), len(passage_positions))

    token_offsets = windows["offset_mapping"][index]
    start_char, _ = token_offsets[passage_positions[first_token]]
    _, end_char = token_offsets[passage_positions[last_token]]
    return _Answer(float(scores.max()), passage[start_char:end_char])
