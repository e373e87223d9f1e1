"""Opens an image with Pillow, which reads its header and decodes no pixels."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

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


def open_image(file: MediaFile) -> ImageFile.ImageFile:
    """Call it inside `as_broken_media`."""
    # Training code often turns this on when it is imported. Pillow would then fill a truncated file up with grey.
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    image = Image.open(io.BytesIO(file.content), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise BrokenMedia(TOO_MANY_PIXELS)
    return image


def format_of(image: ImageFile.ImageFile) -> str:
    """Return one of `FORMATS`. Pillow has another name for a camera's JPEG that also holds a preview."""
    return "JPEG" if image.format == "MPO" else str(image.format)


def count_frames(image: ImageFile.ImageFile) -> int:
    count: int = getattr(image, "n_frames", 1) if image.format in ANIMATED_FORMATS else 1
    if count * image.width * image.height > MAX_PIXELS:
        raise BrokenMedia(f"{TOO_MANY_PIXELS} in all its frames")
    return count


def orientation_of(image: ImageFile.ImageFile) -> int:
    """Return the EXIF orientation. It is upright if the metadata is too damaged to say, as it is to a viewer."""
    try:
        # A PNG's own `getexif` decodes the image, to look for metadata after the pixels.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError):
        return UPRIGHT
    return orientation if isinstance(orientation, int) and orientation in ORIENTATIONS else UPRIGHT


def pending_orientation(image: ImageFile.ImageFile) -> int:
    """Return the orientation that is left to apply. Pillow turns a TIFF upright by itself."""
    return UPRIGHT if image.format == "TIFF" else orientation_of(image)


def upright_size(file: MediaFile) -> tuple[int, int]:
    """Return the width and the height at which an image is shown."""
    with as_broken_media():
        image = open_image(file)
        return image.size[::-1] if pending_orientation(image) in TURNED_BY_A_QUARTER else image.size
