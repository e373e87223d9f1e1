"""The extras of dj-assets that install the libraries for media and for semantic dedup."""

from importlib.util import find_spec
from typing import Literal

Extra = Literal["images", "audio-video", "semantic"]

MODULES_BY_EXTRA: dict[Extra, tuple[str, ...]] = {
    "images": ("PIL", "pic_scale"),
    "audio-video": ("av",),
    "semantic": ("faiss",),
}


def is_installed(extra: Extra) -> bool:
    return all(map(find_spec, MODULES_BY_EXTRA[extra]))


def describe_missing(extra: str) -> str:
    return f"this needs a library that is missing. Install dj-assets with its [{extra}] extra."
