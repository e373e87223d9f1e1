"""Generates the replies of a local model that reads images too."""

import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

from dj_resources.errors import UserError
from dj_resources.models.base import PROCESSOR_PARAMETER, Reply, Request
from dj_resources.models.decoding import LibraryDecoder
from dj_resources.models.prompts import Prompt, spells_control_token


class VisionDecoder(LibraryDecoder):
    """Generates for a batch whose requests have the same settings. The prompts come without ids.

    Only the model's processor knows how many tokens an image becomes, and its pixels are too large to be kept waiting.
    """

    def __init__(self, processor: Any, model: Any) -> None:
        super().__init__(processor.tokenizer, model)
        self._processor = processor
        self._context_length = getattr(model.config.get_text_config(), "max_position_embeddings", None) or math.inf

    def generate(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Prompt, Reply]]:
        usable = []
        for prompt in prompts:
            if fault := self._find_fault(prompt.request):
                yield prompt, Reply(fault, refused=True)
            else:
                usable.append(prompt)
        if not usable:
            return

        inputs = self._process([prompt.request for prompt in usable])
        rows = [ids[mask.bool()].tolist() for ids, mask in zip(inputs.input_ids, inputs.attention_mask, strict=True)]
        max_length = self._context_length - usable[0].request.sampling.max_tokens
        fitting = [prompt for prompt, ids in zip(usable, rows, strict=True) if len(ids) <= max_length]
        if len(fitting) < len(usable):
            yield from ((prompt, Reply("", too_long=True)) for prompt in usable if prompt not in fitting)
            yield from self.generate(fitting)
            return
        samplers = [self._sampler_for(prompt._replace(ids=ids)) for prompt, ids in zip(usable, rows, strict=True)]
        self._sample(samplers, inputs.to(self.model.device, self.model.dtype))
        yield from zip(usable, map(self._build_reply, samplers), strict=True)

    def _find_fault(self, request: Request) -> str | None:
        """A processor takes the chat as one text, so a message cannot be encoded apart from the template."""
        if request.tools or request.message_details:
            return "a local model that reads images is not given tools."
        if any(spells_control_token(self._tokenizer, message.content) for message in request.messages):
            return "the text spells out one of the model's control tokens."
        return None

    def _process(self, requests: Sequence[Request]) -> Any:
        import jinja2

        options = requests[0].sampling.parameters.get(PROCESSOR_PARAMETER, {})
        try:
            texts = [self._render(request) for request in requests]
        except jinja2.TemplateError as error:
            raise UserError(f"the model's chat template refuses these messages: {error}. Remove system.") from None
        images = [_open_images(request) for request in requests]
        # A template that writes the first token itself must not be given a second.
        has_start = bool(self._tokenizer.bos_token) and texts[0].startswith(self._tokenizer.bos_token)
        return self._processor(
            text=texts,
            images=images if any(images) else None,
            padding=True,
            padding_side="left",
            add_special_tokens=not has_start,
            return_tensors="pt",
            **options,
        )

    def _render(self, request: Request) -> str:
        messages = []
        for position, message in enumerate(request.messages):
            images = [{"type": "image"} for _ in request.images.get(position, ())]
            messages.append({"role": message.role, "content": [*images, {"type": "text", "text": message.content}]})
        text: str = self._processor.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return text + request.opening


def _open_images(request: Request) -> list[Any]:
    from PIL import Image

    images = [image for _, of_message in sorted(request.images.items()) for image in of_message]
    return [Image.open(io.BytesIO(image.read_jpeg()), formats=["JPEG"]).convert("RGB") for image in images]
