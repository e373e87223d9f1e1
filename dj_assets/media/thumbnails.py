"""Makes the small pictures that the report shows of a row's images."""

import base64
from typing import NamedTuple

from dj_assets.io.memory_limit import MemoryLimitError
from dj_assets.media.extras import describe_missing, is_installed
from dj_assets.media.files import BrokenMedia, MediaFile
from dj_assets.media.settings import Conversion
from dj_resources.compute import Compute

THUMBNAIL_SIDE = 192
THUMBNAIL_QUALITY = 70


class Thumbnail(NamedTuple):
    caption: str
    """The image's size, or why it cannot be shown."""
    jpeg_base64: str = ""


def make_thumbnail(file: MediaFile, compute: Compute) -> Thumbnail:
    if not is_installed("images"):
        return Thumbnail(f"Not shown: {describe_missing('images')}")

    from dj_assets.media.image_header import upright_size
    from dj_assets.media.images import ImageReader

    conversion = Conversion(THUMBNAIL_SIDE, format="JPEG", quality=THUMBNAIL_QUALITY, strip_metadata=True)
    try:
        width, height = upright_size(file)
        jpeg = ImageReader(compute).convert(file, conversion) or file.content
    except BrokenMedia as error:
        return Thumbnail(f"Not shown: {error}.")
    except MemoryLimitError:
        return Thumbnail("Not shown: it is too large for compute.memory.")
    return Thumbnail(f"{width:,} × {height:,}", base64.b64encode(jpeg).decode())
