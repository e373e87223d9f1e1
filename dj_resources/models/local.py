"""A chat model from the Hugging Face hub or a folder, run in this process by transformers."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models.base import Deliver, LanguageModel, Reply, Request
from dj_resources.models.decoding import Decoder, decoder_for
from dj_resources.models.hub import load_tokenizer, model_revision, model_type
from dj_resources.models.placement import is_out_of_memory, load_replicas
from dj_resources.models.prompts import Prompt, prompt_ids
from dj_resources.models.vision_decoding import VisionDecoder
from dj_resources.models.worker_pool import WorkerPool

if TYPE_CHECKING:
    from tokenizers import Tokenizer

BATCHES_PER_WINDOW = 16
"""Requests are read this many batches at a time, and sorted by length within that window."""
MAX_VISION_BATCH_SIZE = 8
"""An image is often cut into a dozen tiles, and becomes a thousand tokens."""
GARBLED_MODEL_TYPES = ("falcon_mamba", "mamba")
"""The first release decoded these architectures wrongly."""


class LocalModel(LanguageModel):
    """Answers requests in batches, with a copy of the model on each device. The first request loads the weights.

    `source` is an absolute path, or a name on the model hub. `batch_size` is an upper limit: it is halved whenever a
    batch runs out of memory.
    """

    takes_images = True

    def __init__(self, source: str, revision: str | None = None, batch_size: int = 32) -> None:
        self._source = source
        self._is_folder = Path(source).is_absolute()
        self.name = Path(source).name if self._is_folder else source
        self._requested_revision = revision
        self._batch_size = batch_size
        self._devices_lock = threading.Lock()  # One caller's batches fill the devices, so callers take turns.
        self._chat_tokenizer: Any = None
        self._decoders: list[Decoder] = []
        self._has_vision = False

    @cached_property
    def _revision(self) -> str:
        """The commit on the hub, or the hash of the folder's files."""
        return model_revision(self._source, self._requested_revision)

    @property
    def _hub_revision(self) -> str | None:
        return None if self._is_folder else self._revision

    def identity(self) -> str:
        # A folder's name is left out, so that moving or renaming it keeps the stored replies.
        return self._revision if self._is_folder else f"{self.name}@{self._revision}"

    def distrusts(self, request: Request, reply: Reply) -> bool:
        if reply.too_long:
            return False
        return self._model_type in GARBLED_MODEL_TYPES or _may_come_from_nan(request, reply)

    @cached_property
    def _model_type(self) -> str | None:
        return model_type(self._source, self._hub_revision)

    def tokenizer(self) -> "Tokenizer":
        return load_tokenizer(self._source, self._hub_revision)

    def complete(self, requests: Iterable[Request], compute: Compute, deliver: Deliver) -> None:
        later_requests = iter(requests)
        first_request = next(later_requests, None)
        if first_request is None:  # With every reply already stored, the weights are never loaded.
            return
        with self._devices_lock:
            for needs_vision, group in groupby(chain([first_request], later_requests), self._needs_vision):
                if needs_vision != self._has_vision or not self._decoders:
                    self._load(compute, needs_vision)
                make_batches = self._vision_batches if needs_vision else partial(self._make_batches, deliver=deliver)
                batches = make_batches(group, compute)
                workers = [partial(self._answer_batch, decoder, deliver) for decoder in self._decoders]
                WorkerPool(batches).run(workers)

    def _needs_vision(self, request: Request) -> bool:
        """Once a model has been loaded with the part that reads images, that copy answers plain texts too."""
        return bool(request.images) or self._has_vision or self._loads_only_with_vision

    @cached_property
    def _loads_only_with_vision(self) -> bool:
        from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

        return self._reads_images and self._model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    @property
    def _reads_images(self) -> bool:
        from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

        return self._model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    def _load(self, compute: Compute, with_vision: bool) -> None:
        import transformers

        if with_vision and not self._reads_images:
            raise UserError(f"{self.name} does not read images. Name a vision model, or remove images.")
        transformers.logging.disable_progress_bar()
        revision = self._hub_revision
        self._decoders = []
        try:
            auto_class = transformers.AutoProcessor if with_vision else transformers.AutoTokenizer
            self._chat_tokenizer = auto_class.from_pretrained(self._source, revision=revision)
            if not self._chat_tokenizer.chat_template:
                raise UserError(f"{self.name} has no chat template. Name an instruction-tuned chat model.")
            replicas = load_replicas(self._source, revision, compute, with_vision)
            make_decoder = VisionDecoder if with_vision else decoder_for
            self._decoders = [make_decoder(self._chat_tokenizer, replica) for replica in replicas]
            self._has_vision = with_vision
        except (ImportError, OSError, ValueError) as error:
            raise UserError(f"{self.name} did not load as a chat model: {error}") from error
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(f"{self.name} does not fit in memory. Give compute.device more, or serve it.") from None

    def _make_batches(self, requests: Iterator[Request], compute: Compute, deliver: Deliver) -> Iterator[list[Prompt]]:
        """Group the requests into batches of similar length, so that little of a batch is padding.

        The longest go first, so that a lack of memory shows early. A request that does not fit the model's context is
        answered here with `too_long`, and joins no batch.
        """
        config = self._decoders[0].model.config.get_text_config()
        context_length = getattr(config, "max_position_embeddings", None) or math.inf
        while window := list(islice(requests, BATCHES_PER_WINDOW * self._batch_size)):
            requests_per_device = math.ceil(len(window) / len(self._decoders))
            # Each prompt has a sampler of its own, so the samples of a row, whose seeds differ, share a batch.
            for max_tokens, group in groupby(window, key=lambda request: request.sampling.max_tokens):
                prompts = list(self._encode(group, deliver))
                prompts.sort(key=lambda prompt: len(prompt.ids))
                while prompts and len(prompts[-1].ids) + max_tokens > context_length:
                    deliver(prompts.pop().request, Reply("", too_long=True))
                while prompts:
                    compute.stop_if_cancelled()
                    size = min(self._batch_size, requests_per_device)
                    yield prompts[-size:]
                    del prompts[-size:]

    def _vision_batches(self, requests: Iterator[Request], compute: Compute) -> Iterator[list[Prompt]]:
        """Group the requests in the order in which they come. A processor wants images in all of a batch, or none."""

        def settings_of(request: Request) -> tuple[Any, ...]:
            return request.sampling.max_tokens, request.sampling.parameters, bool(request.images)

        for _, group in groupby(requests, settings_of):
            while batch := list(islice(group, min(self._batch_size, MAX_VISION_BATCH_SIZE))):
                compute.stop_if_cancelled()
                yield [Prompt(request, []) for request in batch]

    def _encode(self, requests: Iterable[Request], deliver: Deliver) -> Iterator[Prompt]:
        """Yield each request's prompt. One whose own messages the chat template cannot take is refused here."""
        for request in requests:
            try:
                ids = prompt_ids(self._chat_tokenizer, request)
            except UserError as error:
                prompt_ids(self._chat_tokenizer, request.as_probe())  # This raises if the fault is in the settings.
                deliver(request, Reply(str(error), refused=True))
            else:
                yield Prompt(request, ids)

    def _answer_batch(self, decoder: Decoder, deliver: Deliver, batch: Sequence[Prompt]) -> None:
        """Deliver a reply for each prompt. If memory runs out, go on with the unanswered ones in smaller batches."""
        unanswered = list(batch)
        while unanswered:
            size = min(len(unanswered), self._batch_size)
            delivery_errors = []
            try:
                for prompt, reply in decoder.generate(unanswered[:size]):
                    unanswered.remove(prompt)
                    try:
                        deliver(prompt.request, reply)
                    except UserError as error:
                        # The other replies of the batch are partly computed, so they are finished and stored first.
                        delivery_errors.append(error)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1:
                    advice = "Shorten the prompts, or lower max_tokens."
                    raise UserError(f"{self.name} runs out of memory on one request. {advice}") from None
                self._batch_size = min(self._batch_size, size // 2)
            if delivery_errors:
                raise delivery_errors[0]


def _may_come_from_nan(request: Request, reply: Reply) -> bool:
    """Logits of NaN give token 0 again and again. That is either `!`, or a control token that leaves no text."""
    generated_text = reply.text.removeprefix(request.opening)
    has_mostly_control_tokens = 2 * len(generated_text.encode()) < reply.completion_tokens
    return reply.cut_off and (has_mostly_control_tokens or generated_text.endswith("!" * 8))
