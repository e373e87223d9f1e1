"""Resizes an image, turns it upright and writes it in another format, as far as any of that is needed."""

import io
from typing import Any

from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, PngImagePlugin

from dj_assets.media import image_header, pixels
from dj_assets.media.decoding import ImageDecoder
from dj_assets.media.files import MediaFile
from dj_assets.media.pixels import Size
from dj_assets.media.settings import Conversion

TRANSPARENT_FORMATS = ("PNG", "WEBP", "GIF", "TIFF", "AVIF")
FORMATS_WITH_METADATA = ("JPEG", "PNG", "WEBP", "AVIF")
METADATA_KEYS = frozenset({"exif", "xmp", "comment", "photoshop", "mp"})
"""The keys of Pillow's `info` that describe the photo, and not its pixels. `mp` lists a JPEG's further pictures."""
MAX_JPEG_SEGMENT_BYTES = 65_500
DEFAULT_FRAME_MILLISECONDS = 100


def convert_image(file: MediaFile, conversion: Conversion, decoder: ImageDecoder) -> bytes | None:
    """Return the new file, or None if the image is as it should be, which its header alone may show."""
    with image_header.as_broken_media():
        image = image_header.open_image(file)
        own_format = image_header.format_of(image)
        new_format = conversion.format or own_format
        size = pixels.size_within(image.size, conversion.max_side, conversion.max_short_side)
        has_right_pixels = (
            size == image.size
            and new_format == own_format
            and image.mode in pixels.PLAIN_MODES
            and image_header.orientation_of(image) == image_header.UPRIGHT
        )
        if has_right_pixels and not (conversion.strip_metadata and _has_metadata(file, decoder)):
            return None

        options = _encoder_options(image, new_format, conversion.quality, has_right_pixels)
        if not conversion.strip_metadata:
            options |= _metadata_options(image, new_format)
        return _encode(file, image, size, conversion._replace(format=new_format), options, decoder)


def _has_metadata(file: MediaFile, decoder: ImageDecoder) -> bool:
    image = image_header.open_image(file)
    if isinstance(image, PngImagePlugin.PngImageFile):  # Its metadata may come after the pixels.
        with decoder.decode(file, image, image.size):
            return bool(image.text or METADATA_KEYS & image.info.keys())
    return image.format == "TIFF" or bool(METADATA_KEYS & image.info.keys())  # A TIFF's header is its metadata.


def _encoder_options(image: ImageFile.ImageFile, new_format: str, quality: int, same_pixels: bool) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if same_pixels and isinstance(image, JpegImagePlugin.JpegImageFile):
        # With the file's own tables, compressing again changes next to nothing.
        options = {"qtables": image.quantization, "subsampling": JpegImagePlugin.get_sampling(image)}
    elif new_format in ("JPEG", "WEBP", "AVIF"):
        options = {"quality": quality}
    # The profile says what the colours mean, so it stays for as long as they do.
    if image.mode in ("P", "RGB", "RGBA") and (profile := image.info.get("icc_profile")):
        options["icc_profile"] = profile
    return options


def _metadata_options(image: ImageFile.ImageFile, new_format: str) -> dict[str, Any]:
    """Return the metadata that is carried over, without the orientation, which has been applied."""
    if new_format not in FORMATS_WITH_METADATA:
        return {}
    options = {name: image.info[name] for name in ("exif", "xmp", "comment") if image.info.get(name)}
    if image_header.orientation_of(image) != image_header.UPRIGHT:
        options.pop("xmp", None)  # It may repeat the orientation.
        if "exif" in options:
            exif = Image.Exif()
            exif.load(options["exif"])
            exif.pop(ExifTags.Base.Orientation, None)
            options["exif"] = exif.tobytes()
    elif new_format == "PNG" and image.format == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        for name, text in image.info.items():
            if isinstance(name, str) and isinstance(text, str):
                options["pnginfo"].add_text(name, text)
    if new_format == "JPEG":
        return {name: value for name, value in options.items() if len(value) <= MAX_JPEG_SEGMENT_BYTES}
    return options


def _encode(
    file: MediaFile,
    image: ImageFile.ImageFile,
    size: Size,
    conversion: Conversion,
    options: dict[str, Any],
    decoder: ImageDecoder,
) -> bytes:
    orientation = image_header.pending_orientation(image)

    def finish(frame: Image.Image) -> Image.Image:
        frame = pixels.resize(frame, size)
        if conversion.format not in TRANSPARENT_FORMATS:
            frame = pixels.without_transparency(frame, conversion.background)
        frame = pixels.turn_upright(frame, orientation).copy()
        frame.info = {}  # Pillow would write some of it.
        return frame

    frame_count = image_header.count_frames(image) if conversion.format in image_header.ANIMATED_FORMATS else 1
    with decoder.decode(file, image, size, frames_held=frame_count) as first_frame:
        frames = [finish(first_frame)]
        durations = [image.info.get("duration", DEFAULT_FRAME_MILLISECONDS)]
        for number in range(1, frame_count):
            image.seek(number)
            image.load()
            frames.append(finish(pixels.to_8_bits(image)))
            durations.append(image.info.get("duration", DEFAULT_FRAME_MILLISECONDS))
        if frame_count > 1:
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
