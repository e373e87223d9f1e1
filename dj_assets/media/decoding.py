"""Decodes images within the run's memory, and at a reduced size where the format allows it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from PIL import Image, ImageFile

from dj_assets.io.memory_limit import DECODED_IMAGE_COPIES, MemoryLimit
from dj_assets.media import pixels
from dj_assets.media.files import MediaFile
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


class ImageDecoder:
    """With `keeps_pixels`, it remembers the first images that it decodes, as far as it has room."""

    def __init__(self, compute: Compute, keeps_pixels: bool = False) -> None:
        self._compute = compute
        self._room_to_keep = KEPT_BATCHES * compute.batch_bytes if keeps_pixels else 0
        self._kept: dict[tuple[bytes, Size], Image.Image] = {}

    def holding(self, file: MediaFile, frame: Image.Image) -> "ImageDecoder":
        """Return a decoder that remembers just this frame."""
        decoder = ImageDecoder(self._compute)
        decoder._kept[file.digest, frame.size] = frame
        return decoder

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
        key = (file.digest, image.size)
        if key in self._kept:
            yield self._kept[key]
            return

        size = image.width * image.height * BYTES_PER_PIXEL
        size_held = size + (frames_held - 1) * min_size[0] * min_size[1] * BYTES_PER_PIXEL
        if image.info.get("progressive"):
            size_held = max(size_held, int(full_pixels * PROGRESSIVE_BYTES_PER_PIXEL))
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
        MemoryLimit(compute.memory).claim(size, DECODED_IMAGE_COPIES, what, "drop such images first, with image_size")
        is_large = size * DECODED_IMAGE_COPIES > compute.memory // (DECODERS_PER_WORKER * compute.workers)
        with _large_image_lock if is_large else nullcontext():
            yield
