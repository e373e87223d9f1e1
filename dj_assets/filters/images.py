"""The filters that look at an image without a model, and the cleaner that resizes one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from dj_assets.filters.base import BatchCleaner, bounded
from dj_assets.filters.media import MediaFilter, MediaRule, Outcome
from dj_assets.media.files import MediaFile
from dj_assets.media.settings import MEASURED_SIDE, Conversion
from dj_assets.values import Size

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.media.documents import MediaDocuments


class _PixelFilter(MediaFilter):
    kind = "image"
    costly = True

    @property
    def uses_shared_measurements(self) -> bool:
        return True

    def measure_files(self, docs: MediaDocuments) -> Iterator[Outcome]:
        from dj_assets.media.in_processes import measure_in_processes

        if self.uses_shared_measurements:
            measure_in_processes(docs.reader, docs.files)
        return super().measure_files(docs)


class ImageDecodes(_PixelFilter):
    """Keep rows whose images decode to their last frame, and are within the limit of pixels."""

    name = "image_decodes"

    def measure_file(self, file: MediaFile, docs: MediaDocuments) -> Sequence[Any]:
        docs.reader.measure(file)
        return ()


class ImageSize(MediaFilter):
    """Keep rows by the sides, the shape and the bytes of their images, as they are shown. Only the header is read."""

    name = "image_size"
    kind = "image"
    signal_types: ClassVar[Mapping[str, type]] = {
        "width": int,
        "height": int,
        "short_side": int,
        "long_side": int,
        "aspect_ratio": float,
        "bytes": int,
    }
    several_signals = tuple(signal_types)
    hashed_if_set = frozenset({"only"})

    min_side: PositiveInt | None = None
    """Both sides have at least this many pixels."""
    max_side: PositiveInt | None = None
    """Both sides have at most this many pixels."""
    min_width: PositiveInt | None = None
    """The least width to keep."""
    max_width: PositiveInt | None = None
    """The greatest width to keep."""
    min_height: PositiveInt | None = None
    """The least height to keep."""
    max_height: PositiveInt | None = None
    """The greatest height to keep."""
    min_aspect_ratio: PositiveFloat | None = None
    """The lowest ratio of width to height. With 0.5, an image may be twice as tall as it is wide."""
    max_aspect_ratio: PositiveFloat | None = None
    """The highest ratio of width to height."""
    min_bytes: Size | None = None
    """The size of the smallest file to keep, such as `5KB`."""
    max_bytes: Size | None = None
    """The size of the largest file to keep."""
    only: Literal["width", "height", "short_side", "long_side", "aspect_ratio", "bytes"] | None = None
    """Under `annotate`, the field gets only this signal, and not an object that has them all."""

    def measure_file(self, file: MediaFile, docs: MediaDocuments) -> Sequence[Any]:
        from dj_assets.media.image_header import upright_size

        width, height = upright_size(file)
        return width, height, min(width, height), max(width, height), width / height, len(file.content)

    def value_checks(self) -> Mapping[str, pl.Expr]:
        return bounded(
            width=(self.min_width, self.max_width),
            height=(self.min_height, self.max_height),
            short_side=(self.min_side, None),
            long_side=(None, self.max_side),
            aspect_ratio=(self.min_aspect_ratio, self.max_aspect_ratio),
            bytes=(self.min_bytes, self.max_bytes),
        )


class ImageBlur(_PixelFilter):
    """Drop rows whose images are blurred. Sharpness is the variance of the Laplacian of the grey image."""

    name = "image_blur"
    signal_types: ClassVar[Mapping[str, type]] = {"sharpness": float}

    side: Annotated[int, Field(ge=32, le=4096)] = MEASURED_SIDE
    """The image is first shrunk until its longer side has this many pixels. Blur that is finer than that does not
    count, so raise it if you train at a higher resolution."""
    min_sharpness: NonNegativeFloat = 50
    """The lowest sharpness to keep. Most sharp photos have from 200 to 4,000, and a blank image has 0."""

    @property
    def uses_shared_measurements(self) -> bool:
        return self.side == MEASURED_SIDE

    def measure_file(self, file: MediaFile, docs: MediaDocuments) -> Sequence[Any]:
        return (docs.reader.sharpness(file, self.side),)

    def value_checks(self) -> Mapping[str, pl.Expr]:
        return bounded(sharpness=(self.min_sharpness, None))


class ResizeImages(MediaRule, BatchCleaner):
    """Shrink images, turn them upright, and bring CMYK and 16 bits to 8-bit RGB or grey.

    An image that needs no change stays byte for byte as it was. A row with an image that cannot be read is set aside.
    """

    name = "resize_images"
    kind = "image"

    max_side: PositiveInt | None = None
    """The longer side gets at most this many pixels. An image keeps its shape, and is never enlarged."""
    max_short_side: PositiveInt | None = None
    """The shorter side gets at most this many pixels, which suits a model that crops a square."""
    format: Literal["jpeg", "png", "webp"] | None = None
    """Every image is converted to this format. JPEG keeps only the first frame of an animation."""
    quality: Annotated[int, Field(ge=1, le=100)] = 90
    """The quality at which JPEG, WebP and AVIF are written."""
    strip_metadata: bool = False
    """If true, EXIF, XMP, IPTC and comments are removed, and with them any location. A colour profile stays."""
    background: Literal["white", "black", "gray"] = "white"
    """What shows through a transparent image that becomes a JPEG."""

    @classmethod
    def thresholds(cls) -> set[str]:
        return set()

    @property
    def conversion(self) -> Conversion:
        pillow_format = self.format.upper() if self.format else None
        return Conversion(
            self.max_side, self.max_short_side, pillow_format, self.quality, self.strip_metadata, self.background
        )

    def measure_files(self, docs: MediaDocuments) -> Iterator[Outcome]:
        from dj_assets.media.in_processes import convert_in_processes

        convert_in_processes(docs.reader, docs.files, self.conversion)
        return super().measure_files(docs)

    def measure_file(self, file: MediaFile, docs: MediaDocuments) -> Sequence[Any]:
        docs.reader.convert(file, self.conversion)  # The reader keeps the new file for the cleaning that follows.
        return ()

    def rewrite(self, texts: pl.Series) -> pl.Series:
        return texts
