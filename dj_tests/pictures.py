"""Images for tests and benchmarks: drawn ones, real photos, and edits of either."""

import io
import json
import os
import sys
import tarfile
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps


def picture(seed, size=(160, 120)):
    """Coloured blocks with sharp edges. Each seed gives another picture, which looks the same at any size."""
    blocks = np.random.default_rng(seed).integers(0, 256, (15, 20, 3), np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


def encode(image, image_format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def decode(content):
    return Image.open(io.BytesIO(content))


def exif_with(**tags):
    exif = Image.Exif()
    for name, value in tags.items():
        exif[ExifTags.Base[name]] = value
    return exif


def lying_on_its_side(image, image_format="JPEG", **tags):
    """The file that a camera writes when it is held upright."""
    return encode(image.transpose(Image.Transpose.ROTATE_90), image_format, exif=exif_with(Orientation=6, **tags))


def write_rows(project, files_by_text, name="data/a.jsonl", **fields):
    """Write a row for each text, with a file's content or a list of them. `fields` has a list for each other field."""
    import filetype

    rows = []
    for number, (text, files) in enumerate(files_by_text.items()):
        paths = []
        for place, content in enumerate(files if isinstance(files, list) else [files]):
            paths.append(f"{Path(name).stem}_files/{number}_{place}.{filetype.guess_extension(content) or 'jpg'}")
            project.write(Path(name).parent / paths[-1], content)
        rows.append({"text": text, "images": paths} | {field: values[number] for field, values in fields.items()})
    project.write(name, rows)


def published_parts(project, name="web"):
    """The bytes of each sample's media by their part's name, under the sample's text."""
    samples = {}
    for shard in project.shards(name):
        with tarfile.open(shard) as tar:
            for member in tar:
                key, part = member.name.split(".", 1)
                samples.setdefault(key, {})[part] = tar.extractfile(member).read()
    return {
        sample["txt"].decode(): {part: content for part, content in sample.items() if part not in ("txt", "json")}
        for sample in samples.values()
    }


def real_photos():
    """The path of each COCO photo, with its captions."""
    folder = Path(os.environ.get("DJ_TEST_DATA", "."), "images/coco")
    if not folder.is_dir():
        sys.exit("Set DJ_TEST_DATA to a folder that has images/coco.")
    coco = json.loads((folder / "captions_train2017.json").read_text())
    return {
        folder / "train2017" / image["file_name"]: [
            each["caption"].strip() for each in coco["annotations"] if each["image_id"] == image["id"]
        ]
        for image in coco["images"]
    }


def _cropped(image, share):
    width, height = image.size
    return encode(image.crop((width * share, height * share, width * (1 - share), height * (1 - share))))


def _labelled(image):
    image = image.copy()
    ImageDraw.Draw(image).text((10, image.height - 30), "example.org", "white", font_size=20)
    return encode(image)


COPIES = {
    "half the size": lambda image: encode(image.reduce(2)),
    "100 pixels wide": lambda image: encode(image.resize((100, 100 * image.height // image.width))),
    "twice the size": lambda image: encode(image.resize((2 * image.width, 2 * image.height))),
    "squeezed to a square": lambda image: encode(image.resize((256, 256))),
    "JPEG at quality 15": lambda image: encode(image, quality=15),
    "WebP at quality 40": lambda image: encode(image, "WEBP", quality=40, method=0),
    "turned, with an EXIF orientation": lying_on_its_side,
}
"""Each gives the file of a photo that was resized or compressed again."""
OTHER_EDITS = {
    "grey": lambda image: encode(image.convert("L")),
    "blurred": lambda image: encode(image.filter(ImageFilter.GaussianBlur(3))),
    "20% brighter": lambda image: encode(ImageEnhance.Brightness(image).enhance(1.2)),
    "with a small watermark": _labelled,
    "1% cut off each edge": lambda image: _cropped(image, 0.01),
    "5% cut off each edge": lambda image: _cropped(image, 0.05),
    "mirrored": lambda image: encode(ImageOps.mirror(image)),
}
