"""Decodes every image in a shard with Pillow, as Energon does in training, to find those that a job would stop at."""

import io
import re
import warnings
from collections.abc import Iterator

from dj_assets.inspect.verify.tar_texts import read_entries
from dj_assets.rows.media import EXTENSIONS_BY_KIND, media_kind_of

IMAGE_NAME = re.compile(rb"\.(?:%s)[\0\n]" % "|".join(EXTENSIONS_BY_KIND["image"]).encode())
"""Matches the end of an image's name in a tar header, or in the entry that holds a long name."""

warnings.filterwarnings("ignore", module=r"PIL\.")  # Its warnings are of images that do decode.


def may_have_images(data: bytes) -> bool:
    """Return whether a stretch of tar has an image's name in it. This spares shards of text a slower look."""
    return IMAGE_NAME.search(data) is not None


def find_broken_images(data: bytes, boundaries: list[int]) -> Iterator[str]:
    """Yield the name of each image in these samples that does not decode, with the cause."""
    for entry in read_entries(data, boundaries):
        name = entry.name.decode(errors="replace")
        if media_kind_of(name) == "image" and (cause := _why_not_decoded(entry.content)):
            yield f"{name} ({cause})"


def _why_not_decoded(content: memoryview) -> str | None:
    from PIL import Image, UnidentifiedImageError  # It comes with Energon, which the command asks for first.

    try:
        with Image.open(io.BytesIO(content)) as image:
            image.draft(None, (1, 1))  # A JPEG is then read to its end, at an eighth of its width and height.
            image.load()
    except UnidentifiedImageError:
        return "its format cannot be told"
    except Exception as error:  # noqa: BLE001 (each of Pillow's formats has its own errors)
        return str(error) or type(error).__name__
    return None
