"""The extras of dj-assets that install the libraries for media and for semantic dedup."""

from importlib.util import find_spec
from typing import Literal

Extra = Literal["images", "audio-video", "semantic"]

LIBRARY_BY_EXTRA: dict[Extra, tuple[str, str]] = {
    "images": ("PIL", "Pillow"),
    "audio-video": ("av", "PyAV"),
    "semantic": ("faiss", "Faiss"),
}
"""The module that shows an extra to be installed, and what its library is called."""


def is_installed(extra: Extra) -> bool:
    module, _ = LIBRARY_BY_EXTRA[extra]
    return find_spec(module) is not None


def describe_missing(extra: Extra) -> str:
    _, library = LIBRARY_BY_EXTRA[extra]
    return f"this needs {library}. Install dj-assets with its [{extra}] extra."
