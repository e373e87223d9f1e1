"""Measures and converts the images of a batch of rows, and decodes each as seldom as it can."""

from contextlib import suppress
from typing import Protocol

from PIL import Image

from dj_assets.media import pixels
from dj_assets.media.conversion import convert_image
from dj_assets.media.decoding import ImageDecoder
from dj_assets.media.files import BrokenMedia, MediaFile
from dj_assets.media.image_header import OpenedImage, as_broken_media
from dj_assets.media.measurements import Measurements, sharpness_of
from dj_assets.media.perceptual_hash import perceptual_hash
from dj_assets.media.settings import MEASURED_SIDE, Conversion, LaterWork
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

    def later_work(self) -> LaterWork: ...

    def get_converted(self, conversion: Conversion, key: bytes) -> bytes | None: ...

    def put_converted(self, conversion: Conversion, key: bytes, content: bytes) -> None: ...


class ImageReader:
    """Gives the measurements, new files and model inputs of images, or raises `BrokenMedia` if it cannot."""

    def __init__(self, compute: Compute, cache: Cache | None = None, decoder: ImageDecoder | None = None) -> None:
        self.compute = compute
        self._decoder = decoder or ImageDecoder(compute)
        self.cache = cache
        self.converted: dict[tuple[bytes, Conversion], bytes | None] = {}

    def measure(self, file: MediaFile, with_sharpness: bool = False) -> Measurements:
        """Return the measurements of the first frame, once all frames are known to decode."""
        if self.cache and (stored := self.cache.get(file.digest)):
            measurements = Measurements.from_bytes(stored)
            if measurements.sharpness is not None or not with_sharpness:
                return measurements

        later_work = self.cache.later_work() if self.cache else LaterWork()
        with as_broken_media():
            opened = OpenedImage(file)
            size = pixels.size_within(opened.size, MEASURED_SIDE)
            with self._decoder.decode(opened, size) as frame:
                grey = pixels.to_grey(frame)
                sharpness = sharpness_of(grey, size) if with_sharpness or later_work.sharpness else None
                measurements = Measurements(perceptual_hash(grey, opened.pending_orientation, file.digest), sharpness)
                if later_work.conversion and opened.frame_count == 1:
                    self._convert_early(opened, frame, later_work.conversion)
                for _ in opened.later_frames():
                    pass
        if self.cache:
            self.cache.put(file.digest, measurements.to_bytes())
        return measurements

    def _convert_early(self, opened: OpenedImage, frame: Image.Image, conversion: Conversion) -> None:
        """Do a later rule's conversion now, if that would decode the very same pixels."""
        assert self.cache is not None
        size = pixels.size_within(opened.size, conversion.max_side, conversion.max_short_side)
        if opened.decoded_size(size) != frame.size:
            return
        with suppress(BrokenMedia):  # The later rule tries again, and reports it.
            if content := convert_image(opened, conversion, self._decoder.holding(opened.file, frame)):
                self.cache.put_converted(conversion, opened.file.digest, content)

    def sharpness(self, file: MediaFile, side: int) -> float | None:
        if side == MEASURED_SIDE:
            return self.measure(file, with_sharpness=True).sharpness
        with as_broken_media():
            opened = OpenedImage(file)
            size = pixels.size_within(opened.size, side)
            with self._decoder.decode(opened, size) as frame:
                return sharpness_of(pixels.to_grey(frame), size)

    def has_converted(self, file: MediaFile, conversion: Conversion) -> bool:
        """Return whether the result of `convert` is at hand, from this reader or from an earlier rule."""
        key = (file.digest, conversion)
        if key not in self.converted and self.cache and (content := self.cache.get_converted(conversion, file.digest)):
            self.converted[key] = content
        return key in self.converted

    def convert(self, file: MediaFile, conversion: Conversion) -> bytes | None:
        """Return the new file, or None if the image is as it should be."""
        if not self.has_converted(file, conversion):
            with as_broken_media():
                content = convert_image(OpenedImage(file), conversion, self._decoder)
            if content is None:
                self.measure(file)  # It has yet to be shown to decode.
            self.converted[file.digest, conversion] = content
        return self.converted[file.digest, conversion]

    def for_model(self, file: MediaFile, short_side: int) -> Image.Image:
        """Return the first frame in RGB and upright, for a model that scales its short side to `short_side`."""
        with as_broken_media():
            opened = OpenedImage(file)
            with self._decoder.decode(opened, pixels.size_within(opened.size, None, short_side)) as frame:
                width, height = pixels.size_within(frame.size, None, MAX_EXCESS_FOR_MODELS * short_side)
                max_side = MAX_ASPECT_RATIO_FOR_MODELS * min(width, height)
                small = pixels.resize(pixels.without_transparency(frame), (min(width, max_side), min(height, max_side)))
                return pixels.turn_upright(small.convert("RGB"), opened.pending_orientation)
