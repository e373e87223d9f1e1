"""Brings decoded images of any mode and orientation into one form: upright, with 8 bits of grey or RGB."""

import io

import numpy as np
import pic_scale
from PIL import Image, ImageCms

Size = tuple[int, int]

PLAIN_MODES = ("1", "L", "LA", "P", "PA", "RGB", "RGBA")
"""The modes that every loader converts to RGB correctly."""
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
REDUCING_GAP = 3.0
"""A far larger image is first shrunk by averaging blocks of pixels. At this gap, that cannot be seen."""
MAX_DIRECT_FACTOR = 2 * REDUCING_GAP
MAX_16_BIT = 65535


def to_8_bits(image: Image.Image) -> Image.Image:
    """Return the image in the mode L or RGB, or in LA or RGBA if it has transparency."""
    if image.mode == "CMYK":
        return _cmyk_to_rgb(image)
    if image.mode == "F" or image.mode.startswith("I"):
        return _scale_to_8_bits(image)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return image if image.mode == mode else image.convert(mode)


def _cmyk_to_rgb(image: Image.Image) -> Image.Image:
    if profile := image.info.get("icc_profile"):
        try:
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        except ImageCms.PyCMSError:  # The profile is damaged, or for other inks. Viewers ignore such a one too.
            return image.convert("RGB")
    return image.convert("RGB")


def _scale_to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which makes nearly all of a 16-bit image white."""
    values = np.nan_to_num(np.array(image, np.float32), copy=False)
    usual_white = 1 if image.mode == "F" else MAX_16_BIT
    values *= 255 / max(usual_white, float(values.max()))
    return Image.fromarray(np.rint(values.clip(0, out=values), out=values).astype(np.uint8))


def without_transparency(image: Image.Image, background: str = "white") -> Image.Image:
    """Given an image from `to_8_bits`, return it as it looks on the background."""
    if image.mode in ("L", "RGB"):
        return image
    flat = Image.new("RGB", image.size, background)
    flat.paste(image, mask=image)
    return flat


def to_grey(image: Image.Image) -> Image.Image:
    return without_transparency(image).convert("L")


def turn_upright(image: Image.Image, orientation: int) -> Image.Image:
    transpose = TRANSPOSE_BY_ORIENTATION.get(orientation)
    return image if transpose is None else image.transpose(transpose)


def size_within(size: Size, max_side: int | None, max_short_side: int | None = None) -> Size:
    """Return the largest size of the same shape that is within the limits, and no larger than `size`."""
    scale = 1.0
    if max_side:
        scale = min(scale, max_side / max(size))
    if max_short_side:
        scale = min(scale, max_short_side / min(size))
    width, height = size
    return max(round(width * scale), 1), max(round(height * scale), 1)


def resize(image: Image.Image, size: Size) -> Image.Image:
    if image.size == size:
        return image
    is_near = image.width <= MAX_DIRECT_FACTOR * size[0] and image.height <= MAX_DIRECT_FACTOR * size[1]
    if is_near and image.mode in ("L", "RGB"):
        # It gives Pillow's pixels to within one level, in under half the time.
        resized: Image.Image = pic_scale.resize(image, size, pic_scale.Resampling.CATMULL_ROM)
        return resized
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=REDUCING_GAP)
