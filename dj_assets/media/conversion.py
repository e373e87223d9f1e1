"""Resizes an image, turns it upright and writes it in another format, as far as any of that is needed."""

import io
from typing import Any

from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from dj_assets.media import pixels
from dj_assets.media.decoding import ImageDecoder
from dj_assets.media.image_header import ANIMATED_FORMATS, UPRIGHT, OpenedImage, as_broken_media
from dj_assets.media.jpeg_metadata import without_metadata
from dj_assets.media.pixels import Size
from dj_assets.media.settings import MEASURED_SIDE, Conversion

TRANSPARENT_FORMATS = ("PNG", "WEBP", "GIF", "TIFF", "AVIF")
LOSSY_FORMATS = ("JPEG", "WEBP", "AVIF")
FORMATS_WITH_METADATA = ("JPEG", "PNG", "WEBP", "AVIF")
METADATA_KEYS = frozenset({"exif", "xmp", "comment"})
"""The keys of Pillow's `info` that describe the photo, and not its pixels."""
MAX_JPEG_SEGMENT_BYTES = 65_500
DEFAULT_FRAME_MILLISECONDS = 100


def convert_image(opened: OpenedImage, conversion: Conversion, decoder: ImageDecoder) -> bytes | None:
    """Return the new file, or None if the image is as it should be, which its header alone may show."""
    new_format = conversion.format or opened.format
    size = pixels.size_within(opened.size, conversion.max_side, conversion.max_short_side)
    has_right_pixels = (
        size == opened.size
        and new_format == opened.format
        and opened.image.mode in pixels.PLAIN_MODES
        and opened.orientation == UPRIGHT
    )
    with as_broken_media():
        if has_right_pixels and conversion.strip_metadata and opened.format == "JPEG":
            return _strip_jpeg(opened, decoder)
        if has_right_pixels and not (conversion.strip_metadata and _has_metadata(opened, decoder)):
            return None
        options = _encoder_options(opened.image, new_format, conversion.quality)
        if not conversion.strip_metadata:
            options |= _metadata_options(opened, new_format)
        return _encode(opened, size, conversion._replace(format=new_format), options, decoder)


def _strip_jpeg(opened: OpenedImage, decoder: ImageDecoder) -> bytes | None:
    stripped = without_metadata(bytes(opened.file.content))
    if stripped == opened.file.content:
        return None
    # Decoding shows that the file is whole. This is the size that costs nothing if it has just been measured.
    with decoder.decode(opened, pixels.size_within(opened.size, MEASURED_SIDE)):
        return stripped


def _has_metadata(opened: OpenedImage, decoder: ImageDecoder) -> bool:
    image = opened.image
    if isinstance(image, PngImagePlugin.PngImageFile):  # Its metadata may come after the pixels.
        with decoder.decode(opened, opened.size):
            return bool(image.text or METADATA_KEYS & image.info.keys())
    return opened.format == "TIFF" or bool(METADATA_KEYS & opened.info.keys())  # A TIFF's header is its metadata.


def _encoder_options(image: ImageFile.ImageFile, new_format: str, quality: int) -> dict[str, Any]:
    options: dict[str, Any] = {"quality": quality} if new_format in LOSSY_FORMATS else {}
    # The profile says what the colours mean, so it stays for as long as they do.
    if image.mode in ("P", "RGB", "RGBA") and (profile := image.info.get("icc_profile")):
        options["icc_profile"] = profile
    return options


def _metadata_options(opened: OpenedImage, new_format: str) -> dict[str, Any]:
    """Return the metadata that is carried over, without the orientation, which has been applied."""
    if new_format not in FORMATS_WITH_METADATA:
        return {}
    options = {name: opened.info[name] for name in ("exif", "xmp", "comment") if opened.info.get(name)}
    if opened.orientation != UPRIGHT:
        options.pop("xmp", None)  # It may repeat the orientation.
        if "exif" in options:
            exif = Image.Exif()
            exif.load(options["exif"])
            exif.pop(ExifTags.Base.Orientation, None)
            options["exif"] = exif.tobytes()
    elif new_format == "PNG" and opened.format == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        for name, text in opened.info.items():
            if isinstance(name, str) and isinstance(text, str):
                options["pnginfo"].add_text(name, text)
    if new_format == "JPEG":
        return {name: value for name, value in options.items() if len(value) <= MAX_JPEG_SEGMENT_BYTES}
    return options


def _encode(
    opened: OpenedImage, size: Size, conversion: Conversion, options: dict[str, Any], decoder: ImageDecoder
) -> bytes:
    image = opened.image

    def finish(frame: Image.Image) -> Image.Image:
        frame = pixels.resize(frame, size)
        if conversion.format not in TRANSPARENT_FORMATS:
            frame = pixels.without_transparency(frame, conversion.background)
        frame = pixels.turn_upright(frame, opened.pending_orientation).copy()
        frame.info = {}  # Pillow would write some of it.
        return frame

    frame_count = opened.frame_count if conversion.format in ANIMATED_FORMATS else 1
    with decoder.decode(opened, size, frames_held=frame_count) as first_frame:
        frames = [finish(first_frame)]
        durations = [image.info.get("duration", DEFAULT_FRAME_MILLISECONDS)]
        if frame_count > 1:
            for frame in opened.later_frames():
                frames.append(finish(pixels.to_8_bits(frame)))
                durations.append(frame.info.get("duration", DEFAULT_FRAME_MILLISECONDS))
            frames = [frame.convert("RGBA") for frame in frames]
            options = options | _animation_options(image, conversion.format, frames, durations)
        encoded = io.BytesIO()
        frames[0].save(encoded, conversion.format, **options)
    return encoded.getvalue()


def _animation_options(
    image: ImageFile.ImageFile, new_format: str | None, frames: list[Image.Image], durations: list[float]
) -> dict[str, Any]:
    options: dict[str, Any] = {"save_all": True, "append_images": frames[1:], "duration": list(map(round, durations))}
    if new_format != "GIF":
        return options | {"loop": image.info.get("loop", 1)}  # A GIF without this key plays once.
    if "loop" in image.info:
        options["loop"] = image.info["loop"]
    return options | {"disposal": 2}  # Each frame is whole, so none may show through the next.
