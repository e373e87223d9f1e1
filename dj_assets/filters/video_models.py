"""The filters that run a model of images over some frames of a video."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from dj_assets.filters.image_models import SIGLIP, ImageClassifier, ImageModelFilter, ImageTextScore
from dj_assets.filters.media import Combine
from dj_assets.media.extras import Extra
from dj_assets.media.files import BrokenMedia, MediaFile
from dj_assets.values import Text

if TYPE_CHECKING:
    from dj_assets.media.documents import MediaDocuments

FRAMES_AT_ONCE = 8
FUNCTION_BY_NAME: dict[str, Callable[[list[float]], float]] = {"mean": fmean, "max": max, "min": min}


class _FramesFilter(ImageModelFilter):
    kind = "video"

    frames: Annotated[int, Field(ge=1, le=1000)] | Literal["key"] = 3
    """This many frames are scored, spread evenly from the first to the last. With `key`, every key frame is."""
    reduce: Literal["mean", "max", "min"] = "mean"
    """A video's score is the `mean`, the `max` or the `min` of its frames' scores."""

    @property
    def extras(self) -> tuple[Extra, ...]:
        return ("audio-video", "images")

    def _score_video(self, file: MediaFile, text: str | None) -> float:
        from dj_assets.media.frames import sample_frames

        scores: list[float] = []
        with closing(sample_frames(file, None if self.frames == "key" else self.frames)) as frames:
            while images := list(islice(frames, FRAMES_AT_ONCE)):
                scores += self._scorer.run(images.__getitem__, len(images), [text] * len(images) if text else None)
        if not scores:
            raise BrokenMedia("it has no frame that can be read")
        return float(FUNCTION_BY_NAME[self.reduce](scores))

    def score_files(self, docs: MediaDocuments, texts: list[str] | None) -> Iterator[float | str]:
        for index, file in enumerate(docs.files):
            text = texts[index] if texts else None
            try:
                self.require_inputs(file, text)
                yield self._score_video(file, text)
            except BrokenMedia as error:
                yield str(error)


class VideoTextScore(_FramesFilter, ImageTextScore):
    """Keep rows whose text fits their video, by the `image_text_score` of some of its frames."""

    name = "video_text_score"

    model: Text = SIGLIP


class VideoClassifier(_FramesFilter, ImageClassifier):
    """Keep rows by what an image classifier makes of some frames of their videos, as in `image_classifier`."""

    name = "video_classifier"

    combine: Combine = "max"
