"""Measures and converts the images of a batch of rows, and decodes each as seldom as it can."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from PIL import Image

from dj_assets.media import pixels
from dj_assets.media.conversion import convert_image
from dj_assets.media.decoding import ImageDecoder
from dj_assets.media.files import BrokenMedia, MediaFile
from dj_assets.media.image_header import as_broken_media, count_frames, open_image, pending_orientation
from dj_assets.media.measurements import MEASURED_SIDE, Measurements, sharpness_of
from dj_assets.media.settings import Conversion
from dj_resources.compute import Compute

MAX_ASPECT_RATIO_FOR_MODELS = 16
"""A model's processor may enlarge the short side, which would make a thin strip huge. So such a one is squeezed."""
MAX_EXCESS_FOR_MODELS = 3
"""A processor is given at most this many times the side that it wants, since it makes copies in floating point."""


class Cache(Protocol):
    """What steps keep for one another, by the digest of an image's file."""

    def get(self, key: bytes) -> bytes | None:
        """Return an image's measurements."""

    def put(self, key: bytes, value: bytes) -> None: ...

    def wanted_conversion(self) -> Conversion | None:
        """Return the conversion that a later step will ask for, if it is worth doing now."""

    def get_converted(self, conversion: Conversion, key: bytes) -> bytes | None: ...

    def put_converted(self, conversion: Conversion, key: bytes, content: bytes) -> None: ...


class ImageReader:
    """Its methods raise `BrokenMedia` for a file that cannot be read.

    With `keeps_pixels`, an image that a later rule of the step wants at the same size is not decoded again.
    """

    def __init__(self, compute: Compute, cache: Cache | None = None, keeps_pixels: bool = False) -> None:
        self._decoder = ImageDecoder(compute, keeps_pixels)
        self._cache = cache
        self._converted: dict[tuple[bytes, Conversion], bytes | None] = {}

    def measure(self, file: MediaFile) -> Measurements:
        """Return the measurements of the first frame, once all frames are known to decode."""
        if self._cache and (stored := self._cache.get(file.digest)):
            return Measurements.from_bytes(stored)
        grey = self._grey(file, MEASURED_SIDE, partial(self._convert_early, file))
        measurements = Measurements.of(grey, file.digest)
        if self._cache:
            self._cache.put(file.digest, measurements.to_bytes())
        return measurements

    def sharpness(self, file: MediaFile, side: int) -> float:
        return self.measure(file).sharpness if side == MEASURED_SIDE else sharpness_of(self._grey(file, side))

    def _grey(
        self, file: MediaFile, max_side: int, use_frame: Callable[[Image.Image], None] = lambda frame: None
    ) -> Image.Image:
        """`use_frame` is given the pixels of an image that has only one frame."""
        with as_broken_media():
            image = open_image(file)
            frame_count = count_frames(image)
            orientation = pending_orientation(image)
            size = pixels.size_within(image.size, max_side)
            with self._decoder.decode(file, image, size) as frame:
                grey = pixels.resize(pixels.without_transparency(frame).convert("L"), size)
                if frame_count == 1:
                    use_frame(frame)
                for number in range(1, frame_count):
                    image.seek(number)
                    image.load()
        return pixels.turn_upright(grey, orientation)

    def _convert_early(self, file: MediaFile, frame: Image.Image) -> None:
        """Do a later step's conversion now, if it would decode the very same pixels."""
        conversion = self._cache.wanted_conversion() if self._cache else None
        if self._cache is None or conversion is None:
            return
        image = open_image(file)
        image.draft(None, pixels.size_within(image.size, conversion.max_side, conversion.max_short_side))
        if image.size == frame.size:
            with suppress(BrokenMedia):  # The later step tries again, and reports it.
                if content := convert_image(file, conversion, self._decoder.holding(file, frame)):
                    self._cache.put_converted(conversion, file.digest, content)

    def convert(self, file: MediaFile, conversion: Conversion) -> bytes | None:
        """Return the new file, or None if the image is as it should be."""
        key = (file.digest, conversion)
        if key not in self._converted:
            content = self._cache.get_converted(conversion, file.digest) if self._cache else None
            content = content or convert_image(file, conversion, self._decoder)
            if content is None:
                self.measure(file)  # It has yet to be shown to decode.
            self._converted[key] = content
        return self._converted[key]

    def for_model(self, file: MediaFile, short_side: int) -> Image.Image:
        """Return the first frame in RGB and upright, for a model that scales its short side to `short_side`."""
        with as_broken_media():
            image = open_image(file)
            orientation = pending_orientation(image)
            with self._decoder.decode(file, image, pixels.size_within(image.size, None, short_side)) as frame:
                width, height = pixels.size_within(frame.size, None, MAX_EXCESS_FOR_MODELS * short_side)
                max_side = MAX_ASPECT_RATIO_FOR_MODELS * min(width, height)
                small = pixels.resize(pixels.without_transparency(frame), (min(width, max_side), min(height, max_side)))
                return pixels.turn_upright(small.convert("RGB"), orientation)
