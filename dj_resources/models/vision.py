"""Local transformers models that give each image a score or an embedding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from dj_resources.compute import Compute, read_ahead
from dj_resources.errors import UserError
from dj_resources.models.overflow import require_finite
from dj_resources.models.placement import is_out_of_memory
from dj_resources.models.pretrained import LoadedModel
from dj_resources.models.scoring import MAX_CHARS_PER_TOKEN, class_scores, labels_of

CPU_BATCH_IMAGES = 8
ACCELERATOR_BATCH_IMAGES = 32
BATCHES_PREPARED = 2
"""The next batch is decoded while the model works on one."""
DEFAULT_SHORT_SIDE = 512
"""For a processor that does not state a size."""


class _Input(NamedTuple):
    number: int
    tensors: Mapping[str, Any]
    """What the processor made of the image, as a batch of one."""

    def shapes(self) -> list[Any]:
        return [tensor.shape for tensor in self.tensors.values()]


class ImageModel(LoadedModel, ABC):
    """A model and its image processor on one device."""

    def __init__(self, source: str, revision: str | None, compute: Compute) -> None:
        import transformers

        super().__init__(source, revision, compute)
        with self._loading():
            self._processor = transformers.AutoImageProcessor.from_pretrained(source, revision=revision)
        self._batch_size = CPU_BATCH_IMAGES if self._device == "cpu" else ACCELERATOR_BATCH_IMAGES

    @property
    def short_side(self) -> int:
        """The model gains nothing from an image whose short side is longer than this."""
        size = getattr(self._processor, "size", None)
        sides = [getattr(size, name, None) for name in ("height", "width", "shortest_edge", "longest_edge")]
        side = max(filter(None, sides), default=DEFAULT_SHORT_SIDE)
        return int(side / (getattr(self._processor, "crop_pct", None) or 1))

    def run(self, load: Callable[[int], Any], count: int, texts: Sequence[str] | None = None) -> list[Any]:
        """Return the output for each of `count` images, which `load` gives by number as Pillow images in RGB.

        The output is None where `load` gives None. `load` is called on other threads, while the model is busy.
        """

        def prepare(numbers: range) -> list[_Input]:
            images = ((number, load(number)) for number in numbers)
            return [_Input(number, self._processor(image, return_tensors="pt")) for number, image in images if image]

        size = self._batch_size
        batches = [range(start, min(start + size, count)) for start in range(0, count, size)]
        outputs: list[Any] = [None] * count
        for inputs in read_ahead(prepare, batches, BATCHES_PREPARED):
            for _, same_shape in groupby(inputs, _Input.shapes):
                for number, output in self._run_within_memory(list(same_shape), texts):
                    outputs[number] = output
        return outputs

    def _run_within_memory(self, inputs: list[_Input], texts: Sequence[str] | None) -> Iterator[tuple[int, Any]]:
        """Yield the number and the output of each image. Batches are halved when memory runs out."""
        while inputs:
            batch = inputs[: self._batch_size]
            try:
                outputs = self._run_batch(batch, texts)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise UserError(f"{self._source} runs out of memory on one image. Name a smaller model.") from None
                self._batch_size = len(batch) // 2
                continue
            yield from zip([each.number for each in batch], outputs, strict=True)
            inputs = inputs[len(batch) :]

    def _run_batch(self, batch: list[_Input], texts: Sequence[str] | None) -> Any:
        import torch

        tensors = {name: torch.cat([each.tensors[name] for each in batch]) for name in batch[0].tensors}
        with self._lock, torch.inference_mode():
            self._compute.stop_if_cancelled()
            on_device = {name: tensor.to(self._device) for name, tensor in tensors.items()}
            on_device["pixel_values"] = on_device["pixel_values"].to(self._model.dtype)
            outputs = self._forward(on_device, [texts[each.number] for each in batch] if texts else []).float()
            require_finite(outputs, self._model)
            return outputs.cpu().numpy()

    @abstractmethod
    def _forward(self, images: dict[str, Any], texts: list[str]) -> Any:
        """Return a tensor with a row for each image."""


class ImageTextScorer(ImageModel):
    """Scores an image and a text by the cosine of their embeddings."""

    auto_class = "AutoModel"
    description = "a model of images and texts, such as CLIP or SigLIP"

    def __init__(self, source: str, revision: str | None, compute: Compute) -> None:
        import transformers

        super().__init__(source, revision, compute)
        with self._loading():
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(source, revision=revision)
        self._max_tokens = self._model.config.text_config.max_position_embeddings

    def _is_trained_for_task(self, model: Any) -> bool:
        return hasattr(model, "get_image_features") and hasattr(model, "get_text_features")

    def _tokenize(self, texts: list[str], padding: str) -> Any:
        tokens = self._tokenizer(
            [text[: self._max_tokens * MAX_CHARS_PER_TOKEN] for text in texts],
            padding=padding,
            truncation=True,
            max_length=self._max_tokens,
            split_special_tokens=True,
            return_tensors="pt",
        )
        return tokens.to(self._device)

    def _forward(self, images: dict[str, Any], texts: list[str]) -> Any:
        import torch

        # SigLIP was trained on texts that are padded to its full length, and gives other scores without that.
        tokens = self._tokenize(texts, "max_length")
        image_embeddings = self._model.get_image_features(**images).pooler_output
        text_embeddings = self._model.get_text_features(**tokens).pooler_output
        return torch.cosine_similarity(image_embeddings.float(), text_embeddings.float())


class ImageTextMatcher(ImageTextScorer):
    """Scores an image and a text by the probability that they match, for which the model reads both together."""

    auto_class = "BlipForImageTextRetrieval"
    description = "a BLIP model that matches images and texts"

    def _is_trained_for_task(self, model: Any) -> bool:
        return bool(model.config.model_type == "blip")

    def _forward(self, images: dict[str, Any], texts: list[str]) -> Any:
        tokens = self._tokenize(texts, "longest")
        outputs = self._model(input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"], **images)
        return outputs.itm_score.float().softmax(dim=-1)[:, 1]


class ImageClassScorer(ImageModel):
    """Scores an image by a classifier's probability for one label, or by the raw output of a regression model."""

    auto_class = "AutoModelForImageClassification"
    description = "an image classifier"
    label_index = 0
    """The position in `labels` of the label that is scored."""

    @property
    def labels(self) -> list[str]:
        return labels_of(self._model)

    def _forward(self, images: dict[str, Any], texts: list[str]) -> Any:
        return class_scores(self._model, self._model(**images).logits)[:, self.label_index]


class ImageEmbedder(ImageModel):
    """Gives each image an embedding, with a vision backbone such as DINOv2 or the image half of CLIP or SigLIP."""

    auto_class = "AutoModel"
    description = "a model that embeds images"
    optional_weights = ("pooler.",)

    def _is_trained_for_task(self, model: Any) -> bool:
        return hasattr(model, "get_image_features") or model.main_input_name == "pixel_values"

    def _forward(self, images: dict[str, Any], texts: list[str]) -> Any:
        if hasattr(self._model, "get_image_features"):
            return self._model.get_image_features(**images).pooler_output
        output = self._model(**images)
        if self._lacks_optional_weights or getattr(output, "pooler_output", None) is None:
            return output.last_hidden_state[:, 0]
        return output.pooler_output.flatten(1)
