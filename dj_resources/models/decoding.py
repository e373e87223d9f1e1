"""Generates the replies of a local model, token by token.

`BatchDecoder` is our own loop, and serves most architectures. `LibraryDecoder` calls transformers' `generate` for the
rest. `decoder_for` chooses between them. Both pick tokens with `TokenSampler`, so the settings mean the same in each.
"""

import copy
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dj_resources.models.base import Reply
from dj_resources.models.grammars import GrammarCompiler
from dj_resources.models.overflow import require_finite
from dj_resources.models.prompts import Prompt
from dj_resources.models.sampler import TokenSampler
from dj_resources.models.transformers_compat import copy_into_row, holds_every_token, is_batchable, reset_to_zeros

PADDING_ID = 0
"""Padding is masked out, so any valid token id will do."""


class Decoder(ABC):
    """Generates replies with one loaded copy of a model. Only one thread may use it at a time."""

    def __init__(self, tokenizer: Any, model: Any) -> None:
        self.model = model
        self._tokenizer = tokenizer
        model_end_ids = model.generation_config.eos_token_id
        if not isinstance(model_end_ids, list):
            model_end_ids = [model_end_ids]
        self._end_ids = {token for token in (tokenizer.eos_token_id, *model_end_ids) if token is not None}
        self._grammars = GrammarCompiler(tokenizer, model.config.get_text_config().vocab_size, self._end_ids)

    @abstractmethod
    def generate(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Prompt, Reply]]:
        """Yield each prompt with its reply as soon as that reply has ended, which may be out of order."""

    def _sampler_for(self, prompt: Prompt) -> TokenSampler:
        request = prompt.request
        if request.schema is None or not request.constrain_locally:
            return TokenSampler(prompt)
        return TokenSampler(prompt, self._grammars.compile(request.schema))

    def _is_finished(self, sampler: TokenSampler) -> bool:
        max_tokens = sampler.prompt.request.sampling.max_tokens
        return sampler.tokens[-1] in self._end_ids or len(sampler.tokens) >= max_tokens

    def _build_reply(self, sampler: TokenSampler) -> Reply:
        return Reply(
            sampler.prompt.request.opening + self._generated_text(sampler),
            cut_off=sampler.tokens[-1] not in self._end_ids,
            prompt_tokens=len(sampler.prompt.ids),
            completion_tokens=len(sampler.tokens),
        )

    def _generated_text(self, sampler: TokenSampler) -> str:
        # A SentencePiece tokenizer strips the space that a text starts with, which a reply needs after its opening.
        earlier_ids = sampler.prompt.ids if sampler.prompt.request.opening else []
        earlier_text: str = self._tokenizer.decode(earlier_ids, skip_special_tokens=True)
        whole_text: str = self._tokenizer.decode(earlier_ids + sampler.tokens, skip_special_tokens=True)
        return whole_text[len(earlier_text) :]


def decoder_for(tokenizer: Any, model: Any) -> Decoder:
    """Return a `BatchDecoder` if the model has what that needs, and otherwise a `LibraryDecoder`.

    It runs the model on two tokens, to see what kind of cache it returns.
    """
    import torch

    # A model that cannot be told its tokens' positions may count a row's padding as part of the prompt.
    if "position_ids" not in inspect.signature(model.forward).parameters:
        return LibraryDecoder(tokenizer, model)
    ids = torch.tensor([[PADDING_ID, PADDING_ID]], device=model.device)
    with torch.inference_mode():
        output = model(ids, attention_mask=torch.ones_like(ids), use_cache=True)
    cache = getattr(output, "cache", None)
    if not is_batchable(cache):
        return LibraryDecoder(tokenizer, model)
    return BatchDecoder(tokenizer, model, can_merge_caches=holds_every_token(cache))


class _BatchState(NamedTuple):
    """What a model has computed for a batch so far."""

    cache: Any
    mask: Any
    """The attention mask, with a 0 for each token of padding and a 1 for each real token."""
    logits: Any
    """Each row's logits for its next token."""


class BatchDecoder(Decoder):
    """Generates for a whole batch at once.

    It does less work than transformers' batched `generate` in three ways: a row leaves the batch as soon as its reply
    ends, the tokens that all prompts begin with are read once, and no padding is read. The last two work by merging
    the caches of single prompts, so they apply only with `can_merge_caches`.
    """

    def __init__(self, tokenizer: Any, model: Any, can_merge_caches: bool) -> None:
        super().__init__(tokenizer, model)
        self._can_merge_caches = can_merge_caches

    def generate(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Prompt, Reply]]:
        import torch

        samplers = [self._sampler_for(prompt) for prompt in prompts]
        # Inference mode is left before each `yield`, or it would also apply to the caller's code.
        with torch.inference_mode():
            state = self._prefill([prompt.ids for prompt in prompts])
        while True:
            with torch.inference_mode():
                require_finite(state.logits.amax(-1), self.model)  # A model may rule a token out with minus infinity.
                likeliest_tokens = state.logits.argmax(-1).tolist()
                for sampler, logits, likeliest_token in zip(samplers, state.logits, likeliest_tokens, strict=True):
                    sampler.add_token(logits, likeliest_token)

            unfinished_rows = []
            for row, sampler in enumerate(samplers):
                if self._is_finished(sampler):
                    yield sampler.prompt, self._build_reply(sampler)
                else:
                    unfinished_rows.append(row)
            if not unfinished_rows:
                return

            samplers = [samplers[row] for row in unfinished_rows]
            with torch.inference_mode():
                state = self._step(state, unfinished_rows, [sampler.tokens[-1] for sampler in samplers])

    def _step(self, state: _BatchState, kept_rows: list[int], new_tokens: list[int]) -> _BatchState:
        """Drop all but `kept_rows` from the batch, and run the model on one new token for each of those."""
        import torch

        mask = state.mask
        if len(kept_rows) < len(mask):
            state.cache.reorder_cache(torch.tensor(kept_rows, device=self.model.device))
            mask = mask[kept_rows]
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        return self._forward([[token] for token in new_tokens], state.cache, mask)

    def _prefill(self, prompts: list[list[int]]) -> _BatchState:
        """Run the model over the prompts, and return them as one batch that is padded on the left."""
        import torch

        width = max(len(ids) for ids in prompts)
        mask_rows = [_pad_left([1] * len(ids), width, 0) for ids in prompts]
        mask = torch.tensor(mask_rows, device=self.model.device)
        prefix = _common_prefix(prompts)
        if not prefix or not self._can_merge_caches:
            return self._forward([_pad_left(ids, width, PADDING_ID) for ids in prompts], mask=mask)

        prefix_cache = self._forward([prefix]).cache
        batch_cache = copy.deepcopy(prefix_cache)
        reset_to_zeros(batch_cache, len(prompts), width)
        logits = []
        for row, ids in enumerate(prompts):
            # The model appends to the cache that it is given, so each prompt needs its own copy.
            single = self._forward([ids[len(prefix) :]], copy.deepcopy(prefix_cache))
            copy_into_row(single.cache, batch_cache, row)
            logits.append(single.logits)
        return _BatchState(batch_cache, mask, torch.cat(logits))

    def _forward(self, new_ids: list[list[int]], cache: Any = None, mask: Any = None) -> _BatchState:
        """Run the model on the tokens that follow those in `cache`. A mask covers the cached and the new tokens."""
        import torch

        padding_arguments = {}
        if mask is not None:
            positions = (mask.cumsum(1) - 1).clamp(min=0)
            padding_arguments = {"attention_mask": mask, "position_ids": positions[:, -len(new_ids[0]) :]}
        inputs = torch.tensor(new_ids, device=self.model.device)
        output = self.model(inputs, cache=cache, use_cache=True, logits_to_keep=1, **padding_arguments)
        return _BatchState(output.cache, mask, output.logits[:, -1])


class LibraryDecoder(Decoder):
    """Generates with transformers' `generate`, which knows how to drive every architecture.

    It takes one prompt at a time, because with some of these architectures, such as RecurrentGemma and RWKV, padding
    changes the reply even in the library's own batches.
    """

    def __init__(self, tokenizer: Any, model: Any) -> None:
        from transformers import GenerationConfig

        super().__init__(tokenizer, model)
        # `generate` would add the publisher's defaults, such as a repetition penalty, to the request's own settings.
        model.generation_config = GenerationConfig(eos_token_id=sorted(self._end_ids) or None, pad_token_id=PADDING_ID)

    def generate(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Prompt, Reply]]:
        for prompt in prompts:
            yield prompt, self._generate_one(prompt)

    def _generate_one(self, prompt: Prompt) -> Reply:
        import torch

        sampler = self._sampler_for(prompt)
        ids = torch.tensor([prompt.ids], device=self.model.device)
        self._sample([sampler], {"input_ids": ids, "attention_mask": torch.ones_like(ids)})
        return self._build_reply(sampler)

    def _sample(self, samplers: Sequence[TokenSampler], inputs: Mapping[str, Any]) -> None:
        """Run `generate` until each sampler has its reply. `inputs` has a row for each."""
        import torch
        from transformers import LogitsProcessorList

        def force_sampled_tokens(ids_so_far: Any, scores: Any) -> Any:
            # `generate` samples from torch's global generator, so it is left only the token that our sampler picks.
            # It can run past the end of a reply, and those steps must add nothing.
            forced_scores = torch.full_like(scores, -math.inf)
            for row, sampler in enumerate(samplers):
                if not sampler.tokens or not self._is_finished(sampler):
                    require_finite(scores[row].amax(-1, keepdim=True), self.model)
                    sampler.add_token(scores[row], int(scores[row].argmax()))
                forced_scores[row, sampler.tokens[-1]] = 0
            return forced_scores

        self.model.generate(
            **inputs,
            max_new_tokens=samplers[0].prompt.request.sampling.max_tokens,
            do_sample=False,
            logits_processor=LogitsProcessorList([force_sampled_tokens]),
        )


def _pad_left(values: list[int], width: int, padding: int) -> list[int]:
    return [padding] * (width - len(values)) + values


def _common_prefix(prompts: list[list[int]]) -> list[int]:
    """Return the tokens that all prompts begin with, leaving each prompt at least one token to get its logits from."""
    prefix = []
    for tokens_at_position in zip(*(ids[:-1] for ids in prompts), strict=False):
        if len(set(tokens_at_position)) > 1:
            break
        prefix.append(tokens_at_position[0])
    return prefix
