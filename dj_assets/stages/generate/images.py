"""Shows the model a row's images, each with the message that it belongs to."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import pyarrow as pa

from dj_assets.media.files import BrokenMedia, MediaFile, files_by_row
from dj_assets.media.settings import Conversion
from dj_assets.rows.chats import Message, content_text
from dj_assets.stages.generate.conversations import CannotContinue, media_parts
from dj_resources.compute import Compute, read_ahead
from dj_resources.errors import UserError
from dj_resources.models.base import RequestImage

JPEG_QUALITY = 95
IMAGE_MARKER = re.compile(r"<image>\n?")
"""LLaVA's layout has this in a message's text, where an image goes."""


def read_images(rows: pa.RecordBatch, max_side: int, compute: Compute) -> Iterator[list[RequestImage] | BrokenMedia]:
    """Yield each row's images, or why one of them cannot be read. They are converted only when they are sent."""
    from dj_assets.media.images import ImageReader

    conversion = Conversion(max_side, format="JPEG", quality=JPEG_QUALITY, strip_metadata=True)

    def read_jpeg(file: MediaFile) -> bytes:
        try:
            return ImageReader(compute).convert(file, conversion) or bytes(file.content)
        except BrokenMedia as error:
            raise UserError(f'the image of the row "{file.row_key}" cannot be made a JPEG: {error}.') from None

    def check(files: list[MediaFile]) -> list[RequestImage] | BrokenMedia:
        try:
            for file in files:
                ImageReader(compute).measure(file)
        except BrokenMedia as error:
            return BrokenMedia(str(error))
        # The key has the row's own file, so that another release of Pillow makes no request a new one.
        return [RequestImage(f"{file.digest.hex()} {max_side}", partial(read_jpeg, file)) for file in files]

    return read_ahead(check, files_by_row(rows, "image"), compute.workers)


def place_images(
    messages: Sequence[Message], images: Sequence[RequestImage]
) -> tuple[list[Message], dict[int, tuple[RequestImage, ...]]]:
    """Return the messages with only their text, and their images by the message's position.

    Images go where the messages have parts or markers for them. Otherwise they go with the user's first message.
    """
    texts = [content_text(message) for message in messages]
    counts = [len(media_parts(message)) or len(message.get("images") or ()) for message in messages]
    if sum(counts) not in (0, len(images)):
        raise CannotContinue("the conversation has media that are not among the row's images")
    marker_counts = [len(IMAGE_MARKER.findall(text)) for text in texts]
    if images and sum(marker_counts) == len(images):
        texts = [IMAGE_MARKER.sub("", text) for text in texts]
        counts = counts if any(counts) else marker_counts
    if not any(counts):
        counts[[message["role"] for message in messages].index("user")] = len(images)
    unplaced = iter(images)
    placed = {position: tuple(islice(unplaced, count)) for position, count in enumerate(counts) if count}
    return [message | {"content": text} for message, text in zip(messages, texts, strict=True)], placed
