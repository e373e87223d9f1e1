"""Decodes images within the run's memory, and at a reduced size where the format allows it."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from PIL import Image

from dj_assets.io.memory_limit import DECODED_IMAGE_COPIES, MemoryLimit
from dj_assets.media import pixels
from dj_assets.media.files import MediaFile
from dj_assets.media.image_header import OpenedImage
from dj_assets.media.pixels import Size
from dj_resources.compute import Compute

BYTES_PER_PIXEL = 4
PROGRESSIVE_BYTES_PER_PIXEL = 1.5
"""A progressive JPEG takes up to `DECODED_IMAGE_COPIES` times this for each of its pixels, at whatever size."""
KEPT_BATCHES = 6
"""The pixels that wait for a later rule may take this many times the size of a batch."""
DECODERS_PER_WORKER = 4
"""An image is large if this many for each worker would not fit in memory. A model decodes on threads of its own."""

_large_image_lock = threading.Lock()


class LargeImage(MemoryError):
    """An image is over the `max_size` of its decoder."""


def max_size_of_small_image(compute: Compute) -> int:
    """Return how many bytes an image may have once it is decoded, and still not have to wait for its turn."""
    return compute.memory // (DECODERS_PER_WORKER * compute.workers * DECODED_IMAGE_COPIES)


class ImageDecoder:
    """With `keeps_pixels`, it remembers the first images that it decodes, as far as it has room."""

    def __init__(self, compute: Compute, keeps_pixels: bool = False, max_size: float = math.inf) -> None:
        self._compute = compute
        self._max_size = max_size
        self._room_to_keep = KEPT_BATCHES * compute.batch_bytes if keeps_pixels else 0
        self._kept: dict[tuple[bytes, Size], Image.Image] = {}

    def holding(self, file: MediaFile, frame: Image.Image) -> "ImageDecoder":
        """Return a decoder that remembers just this frame."""
        decoder = ImageDecoder(self._compute)
        decoder._kept[file.digest, frame.size] = frame
        return decoder

    @contextmanager
    def decode(self, opened: OpenedImage, min_size: Size, frames_held: int = 1) -> Iterator[Image.Image]:
        """Give the first frame of an opened image, in 8 bits. It is not yet upright, and must not be changed.

        A JPEG is decoded at a half, a quarter or an eighth of its size if that leaves at least `min_size`. Large images
        take turns, so shrink the frame inside the block.
        """
        self._compute.stop_if_cancelled()
        key = (opened.file.digest, opened.decoded_size(min_size))
        if key in self._kept:
            yield self._kept[key]
            return

        is_still = opened.frame_count == 1
        image = opened.image
        image.draft(None, min_size)
        size = image.width * image.height * BYTES_PER_PIXEL
        size_held = size + (frames_held - 1) * min_size[0] * min_size[1] * BYTES_PER_PIXEL
        if image.info.get("progressive"):
            size_held = max(size_held, int(math.prod(opened.size) * PROGRESSIVE_BYTES_PER_PIXEL))
        with self._room_for(opened.file, size_held):
            image.load()
            frame = pixels.to_8_bits(image)
            if size <= self._room_to_keep and is_still:
                self._room_to_keep -= size
                self._kept[key] = frame
            yield frame

    @contextmanager
    def _room_for(self, file: MediaFile, size: int) -> Iterator[None]:
        if size > self._max_size:
            raise LargeImage
        compute = self._compute
        what = f'once decoded, the image "{file.name}" of the row "{file.row_key}"'
        MemoryLimit(compute.memory).claim(size, DECODED_IMAGE_COPIES, what, "drop such images first, with image_size")
        with _large_image_lock if size > max_size_of_small_image(compute) else nullcontext():
            yield
