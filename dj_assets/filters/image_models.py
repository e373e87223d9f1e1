"""The filters that run a torch model over images, on the compute resource's device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice, repeat
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from dj_assets.filters.base import Supplies, bounded
from dj_assets.filters.media import Combine, MediaFilter, MediaKind, Outcome
from dj_assets.filters.models import choose_label
from dj_assets.media.files import BrokenMedia, MediaFile
from dj_assets.values import Share, Text
from dj_resources.models.vision import ImageClassScorer, ImageModel, ImageTextMatcher, ImageTextScorer

if TYPE_CHECKING:
    import polars as pl
    from PIL.Image import Image

    from dj_assets.media.documents import MediaDocuments

Cosine = Annotated[float, Field(ge=-1, le=1)]
SCORE_DIGITS = 6
SIGLIP = "google/siglip-base-patch16-224"


class ImageModelFilter(MediaFilter):
    """The base of filters whose one signal is a model's score for an image. `prepare` has to set `_scorer`."""

    kind: ClassVar[MediaKind] = "image"
    costly = True
    models = ("model",)
    signal_types: ClassVar[Mapping[str, type]] = {"score": float}

    model: Text
    """The model's name on the Hugging Face Hub, or its folder."""
    revision: Text | None = None
    """The model's revision on the Hub."""
    _scorer: ImageModel

    def texts_of_files(self, docs: MediaDocuments) -> list[str] | None:
        """Return the text that each file is scored against, if the model reads one."""
        return None

    def require_inputs(self, file: MediaFile, text: str | None) -> None:
        self.require_file(file)
        if text is not None and not text.strip():
            raise BrokenMedia("the row has no text")

    def score_files(self, docs: MediaDocuments, texts: list[str] | None) -> Iterator[float | str]:
        """Yield each file's score, or else why it has none."""
        problems: dict[int, str] = {}

        def load(index: int) -> Image | None:
            try:
                self.require_inputs(docs.files[index], texts[index] if texts else None)
                return docs.reader.for_model(docs.files[index], self._scorer.short_side)
            except BrokenMedia as error:
                problems[index] = str(error)
                return None

        for index, score in enumerate(self._scorer.run(load, len(docs.files), texts)):
            yield problems[index] if score is None else score

    def measure_files(self, docs: MediaDocuments) -> Iterator[Outcome]:
        for score in self.score_files(docs, self.texts_of_files(docs)):
            yield BrokenMedia(score) if isinstance(score, str) else (float(f"{score:.{SCORE_DIGITS}g}"),)


class _CaptionFilter(ImageModelFilter):
    """The base of filters that score an image together with its row's text."""

    reads_text = True
    hashed_if_set = frozenset({"placeholder", "section_end"})

    placeholder: Text | None = None
    """This marks the place of each file in the text, as `<image>` does. The model is not shown it."""
    section_end: Text | None = None
    """This ends each section of the text. A file is scored against the section that has its `placeholder`."""

    def texts_of_files(self, docs: MediaDocuments) -> list[str]:
        if not self.placeholder and not self.section_end:
            return docs.text_of_file
        texts: list[str] = []
        for text, file_count in zip(docs.text, docs.file_counts, strict=True):
            sections = text.split(self.section_end) if self.section_end else [text]
            texts += islice(self._captions(sections), file_count)
        return texts

    def _captions(self, sections: list[str]) -> Iterator[str]:
        """Yield the section of each placeholder, and then the whole text for any further files."""
        if self.placeholder:
            for section in sections:
                yield from repeat(section.replace(self.placeholder, "").strip(), section.count(self.placeholder))
        yield from repeat("".join(sections).replace(self.placeholder or "", "").strip())


class ImageTextScore(_CaptionFilter):
    """Keep rows whose text fits their image, by the cosine of the two embeddings under a CLIP or SigLIP model."""

    name = "image_text_score"

    model: Text = SIGLIP
    min_score: Cosine | None = 0.03
    """The lowest score to keep. The default suits SigLIP. CLIP's scores are higher, and want about 0.25."""
    max_score: Cosine | None = None
    """The highest score to keep."""

    def prepare(self, supplies: Supplies) -> None:
        self._scorer = ImageTextScorer(*supplies.model("model"), supplies.compute)

    def value_checks(self) -> Mapping[str, pl.Expr]:
        return bounded(score=(self.min_score, self.max_score))


class ImageTextMatch(_CaptionFilter):
    """Keep rows whose text fits their image, by the probability of a match under a BLIP model for retrieval."""

    name = "image_text_match"

    model: Text = "Salesforce/blip-itm-base-coco"
    min_score: Share | None = 0.5
    """The lowest probability to keep."""
    max_score: Share | None = None
    """The highest probability to keep."""

    def prepare(self, supplies: Supplies) -> None:
        self._scorer = ImageTextMatcher(*supplies.model("model"), supplies.compute)

    def value_checks(self) -> Mapping[str, pl.Expr]:
        return bounded(score=(self.min_score, self.max_score))


class ImageClassifier(ImageModelFilter):
    """Keep rows by an image classifier's probability for `label`, or by its score if it has only one output."""

    name = "image_classifier"

    combine: Combine = "max"
    label: Text | None = None
    """The label to score, by its name or by its position from 0. It is required if the model has several."""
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
