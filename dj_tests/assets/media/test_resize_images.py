"""What `resize_images` publishes, as Pillow and Energon read it."""

import base64
import json
import tarfile

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin

from dj_tests.loaders import in_order
from dj_tests.pictures import decode, encode, exif_with, lying_on_its_side, picture, published_parts, write_rows

PICTURE = picture(1, (320, 240))


def resize(project, files, **settings):
    write_rows(project, files)
    project.dataset("data/a.jsonl", filter=[{"resize_images": settings}])
    project.build()
    return published_parts(project)


def only(parts):
    [content] = parts.values()
    return decode(content)


def difference(image, expected):
    """The mean difference in levels, at a size where compression hardly shows."""
    small = [np.asarray(each.convert("RGB").resize((20, 15), Image.Resampling.BOX), int) for each in (image, expected)]
    return np.abs(small[0] - small[1]).mean()


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"max_side": 100}, [(100, 75), (1, 100), (60, 45)]),
        ({"max_short_side": 60}, [(80, 60), (2, 900), (60, 45)]),
        ({"max_short_side": 60, "max_side": 72}, [(72, 54), (1, 72), (60, 45)]),
    ],
)
def test_an_image_keeps_its_shape_and_is_never_enlarged(project, settings, sizes):
    files = {str(size): encode(picture(1, size)) for size in [(320, 240), (2, 900), (60, 45)]}
    resized = [only(parts) for parts in resize(project, files, **settings).values()]
    assert [image.size for image in resized] == sizes
    assert difference(resized[0], PICTURE) < 30 < difference(resized[0], picture(2))


def test_an_image_that_needs_no_change_is_byte_for_byte_as_it_was(project):
    files = {name: encode(PICTURE, name, exif=exif_with(Make="Camera")) for name in ("JPEG", "PNG", "WEBP", "TIFF")}
    files["palette"] = encode(PICTURE.quantize(), "PNG")
    files["animation"] = encode(PICTURE, "GIF", save_all=True, append_images=[picture(2, PICTURE.size)])
    resized = resize(project, files, max_side=320)
    assert {text: list(parts.values()) for text, parts in resized.items()} == {t: [c] for t, c in files.items()}
    plain = encode(PICTURE)
    assert resize(project, {"plain": plain}, format="jpeg", strip_metadata=True) == {"plain": {"jpg": plain}}


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_every_orientation_is_applied_once(project, image_format):
    files = {str(turn): encode(PICTURE, image_format, exif=exif_with(Orientation=turn)) for turn in range(1, 9)}
    for text, parts in resize(project, files, max_side=400).items():
        expected = ImageOps.exif_transpose(decode(files[text]))
        image = only(parts)
        assert image.size == expected.size
        assert image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        assert difference(image, expected) < 3


def test_metadata_stays_unless_it_is_stripped_and_a_colour_profile_always_does(project):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Author", "SECRET")
    files = {
        "turned": lying_on_its_side(PICTURE, Artist="SECRET"),
        "comment": encode(PICTURE, comment="SECRET", icc_profile=profile),
        "previews": encode(PICTURE, "MPO", save_all=True, append_images=[PICTURE], exif=exif_with(Artist="SECRET")),
        "progressive": encode(PICTURE, progressive=True, exif=exif_with(Artist="SECRET")),
        "xmp": encode(PICTURE, "WEBP", xmp=b"<x>SECRET</x>"),
        "text": encode(PICTURE, "PNG", pnginfo=notes),
    }
    for strips, max_side in [(False, 100), (True, 100), (True, 1000)]:
        resized = resize(project, files, max_side=max_side, strip_metadata=strips)
        assert [b"SECRET" in b"".join(parts.values()) for parts in resized.values()] == [not strips] * len(files)
        assert only(resized["comment"]).info["icc_profile"] == profile
    assert only(resized["comment"]).tobytes() == decode(files["comment"]).tobytes()


def test_cmyk_and_16_bits_become_8_bits_that_look_the_same(project):
    grey = PICTURE.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    files = {
        "cmyk": encode(PICTURE.convert("CMYK"), quality=95),
        "png": encode(deep, "PNG"),
        "tiff": encode(deep, "TIFF"),
        "float": encode(Image.fromarray(np.asarray(grey, np.float32) / 255), "TIFF"),
    }
    cmyk, *greys = (only(parts) for parts in resize(project, files).values())
    assert cmyk.mode == "RGB" and difference(cmyk, PICTURE) < 6
    assert [(image.mode, image.tobytes()) for image in greys] == [("L", grey.tobytes())] * 3


def test_transparency_stays_or_shows_the_background(project):
    half_clear = Image.new("RGBA", (200, 100), (0, 255, 0, 0))
    half_clear.paste((255, 0, 0, 255), (0, 0, 100, 100))
    files = {name: encode(half_clear, name) for name in ("PNG", "GIF")}
    files["palette"] = encode(half_clear.quantize(), "PNG")
    for parts in resize(project, files, max_side=50).values():
        pixels = np.asarray(only(parts).convert("RGBA"))[10]
        assert (pixels[0].tolist(), pixels[-1, 3]) == ([255, 0, 0, 255], 0)
        assert not pixels[pixels[:, 3] > 0, 1].any()  # The hidden green does not bleed into the edge.
    for background, level in [("white", 255), ("black", 0)]:
        for parts in resize(project, files, format="jpeg", background=background).values():
            assert only(parts).getpixel((190, 50)) == (level,) * 3


@pytest.mark.parametrize(("old", "new"), [("GIF", None), ("PNG", None), ("WEBP", None), ("GIF", "webp")])
def test_an_animation_keeps_its_frames_and_their_times(project, old, new):
    frames = [picture(number) for number in range(3)]
    files = {"moving": encode(frames[0], old, save_all=True, append_images=frames[1:], duration=[50, 120, 300], loop=2)}
    image = only(resize(project, files, max_side=80, format=new)["moving"])
    assert (image.size, image.n_frames, image.info["loop"]) == ((80, 60), 3, 2)
    for frame, expected, duration in zip(ImageSequence.Iterator(image), frames, [50, 120, 300], strict=True):
        assert difference(frame, expected) < 20 and frame.info["duration"] == duration
    assert difference(only(resize(project, files, format="jpeg")["moving"]), frames[0]) < 20


def test_a_new_format_renames_the_parts_and_energon_decodes_them(project):
    png = encode(PICTURE, "PNG")
    assert list(resize(project, {"two": [png, encode(PICTURE)]}, format="webp")["two"]) == ["0.webp", "1.webp"]
    assert list(resize(project, {"one": png}, format="jpeg", max_side=64)["one"]) == ["jpg"]
    [sample] = in_order(project.out / "web.yaml")
    assert (sample.caption, tuple(sample.image.shape)) == ("one", (3, 48, 64))


def test_parts_leaves_the_others_and_no_two_get_one_name(project):
    files = {"a.jpg": encode(PICTURE), "a.png": encode(PICTURE, "PNG"), "a.txt": b"sample"}
    with tarfile.open(project.write("data/a.tar", b""), "w") as tar:
        for name, content in files.items():
            tar.add(project.write(name, content), name)
    project.dataset(filter=[{"resize_images": {"max_side": 64, "parts": "jpg"}}])
    project.build()
    parts = published_parts(project)["sample"]
    assert (decode(parts["jpg"]).size, parts["png"]) == ((64, 48), files["a.png"])
    project.dataset(filter=[{"resize_images": {"format": "jpeg"}}])
    project.build()
    assert {name: decode(content).format for name, content in published_parts(project)["sample"].items()} == {
        "jpg": "JPEG",
        "png.jpg": "JPEG",
    }


def test_an_embedded_image_goes_back_into_an_export_in_its_new_format(project):
    url = "data:image/png;base64," + base64.b64encode(encode(PICTURE, "PNG")).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is it?"}]
    messages = [{"role": "user", "content": content}, {"role": "assistant", "content": "Blocks."}]
    project.write("data/a.jsonl", [{"messages": messages}])
    project.dataset(filter=[{"resize_images": {"max_side": 64, "format": "jpeg"}}], export={"file": "all.jsonl"})
    project.build()
    exported = json.loads((project.folder / "all.jsonl").read_text())
    start, _, encoded = exported["messages"][0]["content"][0]["image_url"]["url"].partition(",")
    image = decode(base64.b64decode(encoded))
    assert (start, image.format, image.size) == ("data:image/jpeg;base64", "JPEG", (64, 48))
