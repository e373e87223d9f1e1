"""Says what is to be done with images. The recipe and the steps use these, so they need no library."""

from typing import NamedTuple

MEASURED_SIDE = 256
"""An image is measured with about this many pixels on its longer side, so that its resolution does not matter."""


class Conversion(NamedTuple):
    """What an image is converted to. `ResizeImages` describes the settings."""

    max_side: int | None = None
    max_short_side: int | None = None
    format: str | None = None
    """Pillow's name for it, or None to keep the image's own."""
    quality: int = 90
    strip_metadata: bool = False
    background: str = "white"


class LaterWork(NamedTuple):
    """What later rules will want of an image, and so is done at once by the first that decodes it."""

    sharpness: bool = False
    conversion: Conversion | None = None
