"""The filters that run a torch model over images, on the compute resource's device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from dj_assets.filters.base import Supplies, bounded
from dj_assets.filters.media import Combine, MediaFilter, Outcome
from dj_assets.filters.models import choose_label
from dj_assets.media.files import BrokenMedia
from dj_assets.values import Text
from dj_resources.models.vision import ImageClassScorer, ImageModel, ImageTextScorer

if TYPE_CHECKING:
    import polars as pl
    from PIL.Image import Image

    from dj_assets.media.documents import MediaDocuments

Cosine = Annotated[float, Field(ge=-1, le=1)]
SCORE_DIGITS = 6


class _ImageModelFilter(MediaFilter):
    """The base of filters whose one signal is a model's score for an image. `prepare` has to set `_scorer`."""

    kind = "image"
    costly = True
    models = ("model",)
    signal_types: ClassVar[Mapping[str, type]] = {"score": float}

    model: Text
    """The model's name on the Hugging Face Hub, or its folder."""
    revision: Text | None = None
    """The model's revision on the Hub."""
    _scorer: ImageModel

    def measure_files(self, docs: MediaDocuments) -> Iterator[Outcome]:
        texts = docs.text_of_file if self.reads_text else None
        problems: dict[int, str] = {}

        def load(index: int) -> Image | None:
            try:
                self.require_file(docs.files[index])
                if texts is not None and not texts[index].strip():
                    raise BrokenMedia("the row has no text")
                return docs.reader.for_model(docs.files[index], self._scorer.short_side)
            except BrokenMedia as error:
                problems[index] = str(error)
                return None

        for index, score in enumerate(self._scorer.run(load, len(docs.files), texts)):
            yield BrokenMedia(problems[index]) if score is None else (float(f"{score:.{SCORE_DIGITS}g}"),)


class ImageTextScore(_ImageModelFilter):
    """Keep rows whose text fits their image, by the cosine of the two embeddings under a CLIP or SigLIP model."""

    name = "image_text_score"
    reads_text = True

    model: Text = "google/siglip-base-patch16-224"
    min_score: Cosine | None = 0.03
    """The lowest score to keep. The default suits SigLIP. CLIP's scores are higher, and want about 0.25."""
    max_score: Cosine | None = None
    """The highest score to keep."""

    def prepare(self, supplies: Supplies) -> None:
        self._scorer = ImageTextScorer(*supplies.model("model"), supplies.compute)

    def value_checks(self) -> Mapping[str, pl.Expr]:
        return bounded(score=(self.min_score, self.max_score))


class ImageClassifier(_ImageModelFilter):
    """Keep rows by an image classifier's probability for `label`, or by its score if it has only one output."""

    name = "image_classifier"

    combine: Combine = "max"
    label: Text | None = None
    """The label to score. It is required if the model has several."""
    min_score: float | None = None
    """The lowest score to keep. It is 0.5 if neither bound is set."""
    max_score: float | None = None
    """The highest score to keep. Set this alone to drop what has the label."""

    def prepare(self, supplies: Supplies) -> None:
        scorer = ImageClassScorer(*supplies.model("model"), supplies.compute)
        scorer.label_index = choose_label(self.label, scorer.labels)
        self._scorer = scorer

    def value_checks(self) -> Mapping[str, pl.Expr]:
        if self.min_score is None and self.max_score is None:
            return bounded(score=(0.5, None))
        return bounded(score=(self.min_score, self.max_score))
