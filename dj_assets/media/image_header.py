"""Opens an image with Pillow, which reads its header and decodes no pixels."""

import io
import math
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from dj_assets.media.files import BrokenMedia, MediaFile
from dj_resources.compute import Cancelled
from dj_resources.errors import UserError

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
"""Pillow reads more, and starts another program for some of those."""
ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
"""The further frames of the other formats are pages or previews."""
MAX_PIXELS = 80_000_000
"""The most pixels that an image may have, over all its frames."""
TOO_MANY_PIXELS = f"it has over {MAX_PIXELS:,} pixels"
UPRIGHT = 1
"""The EXIF orientation of an image that is stored as it is meant to be seen."""
ORIENTATIONS = range(1, 9)
TURNED_BY_A_QUARTER = (5, 6, 7, 8)
JPEG_REDUCTIONS = (8, 4, 2)
TRUNCATION = re.compile("truncated|not enough (image )?data", re.IGNORECASE)

# Pillow warns of damaged metadata, which does no harm, and of images that `MAX_PIXELS` refuses anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")


@contextmanager
def as_broken_media() -> Iterator[None]:
    """Turn what Pillow raises for a damaged file, which can be nearly any error, into `BrokenMedia`."""
    try:
        yield
    except (BrokenMedia, Cancelled, MemoryError, UserError):
        raise
    except UnidentifiedImageError:
        raise BrokenMedia("it has no header of a known image format") from None
    except Image.DecompressionBombError:
        raise BrokenMedia(TOO_MANY_PIXELS) from None
    except Exception as error:
        if TRUNCATION.search(str(error)):
            raise BrokenMedia("the file is truncated") from error
        raise BrokenMedia(f"the file is damaged: {str(error) or type(error).__name__}") from error


class OpenedImage:
    """An image file whose header has been read. Create it inside `as_broken_media`."""

    def __init__(self, file: MediaFile) -> None:
        # Training code often turns this on when it is imported. Pillow would then fill a truncated file up with grey.
        ImageFile.LOAD_TRUNCATED_IMAGES = False
        self.file = file
        self.image = Image.open(io.BytesIO(file.content), formats=FORMATS)
        self.size: tuple[int, int] = self.image.size
        """Its size as it is stored. That of `image` shrinks if it is decoded at a reduced size."""
        if math.prod(self.size) > MAX_PIXELS:
            raise BrokenMedia(TOO_MANY_PIXELS)
        self.format = "JPEG" if self.image.format == "MPO" else str(self.image.format)
        """One of `FORMATS`. Pillow has another name for a camera's JPEG that also holds a preview."""
        self.info = dict(self.image.info)
        """The metadata in the header. Pillow adds to its own copy what it finds after the pixels."""
        self.orientation = self._read_orientation()

    def _read_orientation(self) -> int:
        """Return the EXIF orientation. If the metadata is too damaged to say, it is upright, as it is to a viewer."""
        try:
            # A PNG's own `getexif` decodes the image, to look for metadata after the pixels.
            orientation = Image.Image.getexif(self.image).get(ExifTags.Base.Orientation)
        except (SyntaxError, ValueError, struct.error):
            return UPRIGHT
        return orientation if isinstance(orientation, int) and orientation in ORIENTATIONS else UPRIGHT

    @property
    def pending_orientation(self) -> int:
        """The orientation that is left to apply. Pillow turns a TIFF upright by itself."""
        return UPRIGHT if self.format == "TIFF" else self.orientation

    @cached_property
    def frame_count(self) -> int:
        count: int = getattr(self.image, "n_frames", 1) if self.format in ANIMATED_FORMATS else 1
        if count * math.prod(self.size) > MAX_PIXELS:
            raise BrokenMedia(f"{TOO_MANY_PIXELS} in all its frames")
        return count

    def later_frames(self) -> Iterator[Image.Image]:
        """Decode each frame after the first. It takes the place of the one before."""
        for number in range(1, self.frame_count):
            self.image.seek(number)
            self.image.load()
            yield self.image

    def decoded_size(self, min_size: tuple[int, int]) -> tuple[int, int]:
        """Return the smallest size that it can be decoded at, of those that are at least `min_size`."""
        width, height = self.size
        spare_factor = min(width // min_size[0], height // min_size[1]) if self.format == "JPEG" else 1
        factor = next((factor for factor in JPEG_REDUCTIONS if factor <= spare_factor), 1)
        return math.ceil(width / factor), math.ceil(height / factor)


def upright_size(file: MediaFile) -> tuple[int, int]:
    """Return the width and the height at which an image is shown."""
    with as_broken_media():
        opened = OpenedImage(file)
    return opened.size[::-1] if opened.pending_orientation in TURNED_BY_A_QUARTER else opened.size
