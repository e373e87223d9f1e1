"""Decodes images within the run's memory, at a reduced size where the format allows it, and as seldom as possible."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Protocol, TypeVar

from PIL import Image, ImageFile

from dj_assets.io.memory_limit import DECODED_IMAGE_COPIES, MemoryLimit
from dj_assets.media import pixels
from dj_assets.media.files import MediaFile
from dj_assets.media.image_header import as_broken_media, count_frames, open_image, pending_orientation
from dj_assets.media.measurements import MEASURED_SIDE, Measurements, sharpness_of
from dj_assets.media.pixels import Size
from dj_resources.compute import Compute

T = TypeVar("T")

BYTES_PER_PIXEL = 4
PROGRESSIVE_BYTES_PER_PIXEL = 2
"""A progressive JPEG is held whole while it is decoded, at whatever size. This allows for `DECODED_IMAGE_COPIES`."""
KEPT_BATCHES = 6
"""The pixels that wait for a later rule may take this many times the size of a batch."""
MAX_ASPECT_RATIO_FOR_MODELS = 16
"""A model's processor may enlarge the short side, which would make a thin strip huge. So such a one is squeezed."""

_large_image_lock = threading.Lock()


class MeasurementCache(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def put(self, key: bytes, value: bytes) -> None: ...


class ImageDecoder:
    """Decodes the images of one batch of rows. Its methods raise `BrokenMedia` for a file that cannot be read.

    With `keeps_pixels`, an image that a later rule wants at the same size is not decoded again.
    """

    def __init__(self, compute: Compute, cache: MeasurementCache | None = None, keeps_pixels: bool = False) -> None:
        self._compute = compute
        self._cache = cache
        self._room_to_keep = KEPT_BATCHES * compute.batch_bytes if keeps_pixels else 0
        self._kept: dict[tuple[bytes, Size], Image.Image] = {}
        self._memo: dict[Hashable, Any] = {}

    def memoize(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return something that is made only once for this batch."""
        if key not in self._memo:
            self._memo[key] = make()
        value: T = self._memo[key]
        return value

    def clear(self) -> None:
        self._kept.clear()
        self._memo.clear()

    @contextmanager
    def decode(
        self, file: MediaFile, image: ImageFile.ImageFile, min_size: Size, frames_held: int = 1
    ) -> Iterator[Image.Image]:
        """Give the first frame of an opened image, in 8 bits. It is not yet upright, and must not be changed.

        A JPEG is decoded at a half, a quarter or an eighth of its size if that leaves at least `min_size`. Large images
        take turns, so shrink the frame inside the block.
        """
        self._compute.stop_if_cancelled()
        full_pixels = image.width * image.height
        image.draft(None, min_size)
        size = image.width * image.height * BYTES_PER_PIXEL
        key = (file.digest, image.size)
        if key in self._kept:
            yield self._kept[key]
            return

        size_held = size + (frames_held - 1) * min_size[0] * min_size[1] * BYTES_PER_PIXEL
        if image.info.get("progressive"):
            size_held = max(size_held, full_pixels * PROGRESSIVE_BYTES_PER_PIXEL)
        with self._room_for(file, size_held):
            image.load()
            frame = pixels.to_8_bits(image)
            if size <= self._room_to_keep and not getattr(image, "is_animated", False):
                self._room_to_keep -= size
                self._kept[key] = frame
            yield frame

    @contextmanager
    def _room_for(self, file: MediaFile, size: int) -> Iterator[None]:
        compute = self._compute
        what = f'once decoded, the image "{file.name}" of the row "{file.row_key}"'
        cure = "drop such images first, with image_size"
        MemoryLimit(compute.memory).claim(size, DECODED_IMAGE_COPIES, what, cure)
        is_large = size * DECODED_IMAGE_COPIES > compute.memory // (4 * compute.workers)
        with _large_image_lock if is_large else nullcontext():
            yield

    def measure(self, file: MediaFile) -> Measurements:
        """Return the measurements of the first frame, once all frames are known to decode."""
        if self._cache and (stored := self._cache.get(file.digest)):
            return Measurements.from_bytes(stored)
        measurements = Measurements.of(self._grey(file, MEASURED_SIDE), file.digest)
        if self._cache:
            self._cache.put(file.digest, measurements.to_bytes())
        return measurements

    def sharpness(self, file: MediaFile, side: int) -> float:
        return self.measure(file).sharpness if side == MEASURED_SIDE else sharpness_of(self._grey(file, side))

    def _grey(self, file: MediaFile, max_side: int) -> Image.Image:
        with as_broken_media():
            image = open_image(file)
            frame_count = count_frames(image)
            orientation = pending_orientation(image)
            size = pixels.size_within(image.size, max_side)
            with self.decode(file, image, size) as frame:
                grey = pixels.resize(pixels.without_transparency(frame).convert("L"), size)
                for number in range(1, frame_count):
                    image.seek(number)
                    image.load()
        return pixels.turn_upright(grey, orientation)

    def for_model(self, file: MediaFile, short_side: int) -> Image.Image:
        """Return the first frame in RGB and upright, for a model that scales its short side to `short_side`."""
        with as_broken_media():
            image = open_image(file)
            orientation = pending_orientation(image)
            with self.decode(file, image, pixels.size_within(image.size, None, short_side)) as frame:
                width, height = pixels.size_within(frame.size, None, 3 * short_side)
                max_side = MAX_ASPECT_RATIO_FOR_MODELS * min(width, height)
                small = pixels.resize(pixels.without_transparency(frame), (min(width, max_side), min(height, max_side)))
                return pixels.turn_upright(small.convert("RGB"), orientation)
