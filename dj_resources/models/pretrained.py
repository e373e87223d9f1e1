"""Loads a local transformers model for a filter, and runs it in batches."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, ClassVar, Literal

from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models.placement import is_out_of_memory

# Batches are small because a language model's logits take four bytes for each token times its whole vocabulary.
CPU_BATCH_TOKENS = 1024
ACCELERATOR_BATCH_TOKENS = 8192


class LoadedModel:
    """A model on one device. Creating one loads the weights. Threads may share it.

    `source` is a folder or a name on the model hub.
    """

    auto_class: ClassVar[str]
    """The name of the transformers class that loads the model."""
    description: ClassVar[str]
    """What error messages call this kind of model."""
    optional_weights: ClassVar[tuple[str, ...]] = ()
    """How the names of the weights begin that it can do without."""

    def __init__(self, source: str, revision: str | None, compute: Compute) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        self._source = source
        self._compute = compute
        self._device = compute.torch_devices()[0]
        self._lock = threading.Lock()  # torch spreads one batch over all cores by itself, so threads take turns.
        with self._loading():
            model, loading_info = getattr(transformers, self.auto_class).from_pretrained(
                source, revision=revision, dtype=compute.torch_dtype(), output_loading_info=True
            )
        # transformers fills missing weights with random numbers, which would give meaningless scores.
        missing_weights = loading_info["missing_keys"]
        lacks_weights = not all(name.startswith(self.optional_weights) for name in missing_weights)
        if lacks_weights or not self._is_trained_for_task(model):
            raise UserError(f"{source} was not trained as {self.description}. Name a model that was.")
        self._lacks_optional_weights = bool(missing_weights)

        try:
            self._model = model.to(self._device).eval()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(f"{source} does not fit in the memory of {self._device}. Name a smaller model.") from None

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Report a failure to load a part of the model. What transformers would warn of is checked here instead."""
        import transformers

        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()
        try:
            yield
        except (ImportError, OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"{self._source} did not load as {self.description}: {cause}") from error
        finally:
            transformers.logging.set_verbosity(verbosity)

    def _is_trained_for_task(self, model: Any) -> bool:
        """Return False for a model that has all the right weights, but was trained to do something else."""
        return True


class PretrainedModel(LoadedModel):
    """A model of texts, with its tokenizer.

    `tokens` is the most that the model reads at once, and is lowered to the model's own limit where that is less.
    """

    def __init__(self, source: str, revision: str | None, tokens: int, compute: Compute) -> None:
        import transformers

        super().__init__(source, revision, compute)
        self._batch_tokens = CPU_BATCH_TOKENS if self._device == "cpu" else ACCELERATOR_BATCH_TOKENS
        with self._loading():
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                source, revision=revision, padding_side="right"
            )
        config = self._model.config
        # Batches need a padding token, and many causal models define none.
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = self._tokenizer.pad_token_id
        context_length = getattr(config, "max_position_embeddings", tokens)
        self._max_tokens = min(tokens, context_length, self._tokenizer.model_max_length)

    def _pad_batch(self, encoded: Any, indexes: list[int]) -> Any:
        """Return some rows of the tokenizer's output as tensors on the model's device."""
        rows = {name: [encoded[name][index] for index in indexes] for name in self._tokenizer.model_input_names}
        return self._tokenizer.pad(rows, return_tensors="pt").to(self._device)

    def _split_by_tokens(self, texts: Sequence[str], max_tokens: int) -> list[list[str]]:
        """Cut each text into consecutive parts of at most `max_tokens`. A text without tokens has one empty part."""
        encoded = self._tokenizer(
            list(texts), add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True, verbose=False
        )
        split_texts = []
        for text, token_offsets in zip(texts, encoded["offset_mapping"], strict=True):
            token_ends = [end for _, end in token_offsets] or [0]
            part_ends = [*token_ends[max_tokens - 1 : -1 : max_tokens], token_ends[-1]]
            split_texts.append([text[start:end] for start, end in pairwise([0, *part_ends])])
        return split_texts

    def _encode_windows(
        self, firsts: Sequence[str], seconds: Sequence[str], truncation: Literal["only_first", "only_second"]
    ) -> Any:
        """Tokenize pairs of texts into overlapping windows.

        Each window holds a part of the text that `truncation` names, and all of the other.
        """
        return self._tokenizer(
            list(firsts),
            list(seconds),
            truncation=truncation,
            max_length=self._max_tokens,
            stride=self._max_tokens // 4,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            split_special_tokens=True,
        )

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
