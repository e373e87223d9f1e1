"""Says what an image is to be converted to. It is apart from `conversion.py`, so that it needs no library."""

from typing import NamedTuple


class Conversion(NamedTuple):
    """`ResizeImages` describes the settings."""

    max_side: int | None = None
    max_short_side: int | None = None
    format: str | None = None
    """Pillow's name for it, or None to keep the image's own."""
    quality: int = 90
    strip_metadata: bool = False
    background: str = "white"
