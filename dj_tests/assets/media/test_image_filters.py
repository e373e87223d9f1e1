"""The filters that look at images without a model, under `filter` and under `annotate`."""

import json
import struct
import zlib

import pytest
from PIL import Image, ImageFile, ImageFilter

import dj_assets
from dj_assets.media import extras
from dj_tests.pictures import encode, lying_on_its_side, picture, published_parts, real_photos, write_rows

SOURCE = "data/*.jsonl"
GOOD = encode(picture(1))
SMALL = encode(picture(2, (40, 30)))
TRUNCATED = GOOD[: len(GOOD) // 2]
TOO_MANY_PIXELS = "it has over 80,000,000 pixels"


def sift(project, files, *rules, **settings):
    write_rows(project, files)
    project.dataset(SOURCE, filter=list(rules), **settings)
    project.build()
    return project.texts()


def reasons(project):
    return {row["text"]: (row["_reason"], row["_signal"], row["_value"]) for row in project.show("--rejected")}


def png_that_claims(width, height):
    content = encode(Image.new("L", (8, 8)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def animation(image_format):
    return encode(picture(1), image_format, save_all=True, append_images=[picture(2), picture(3)])


@pytest.mark.parametrize("rule", ["image_decodes", "image_blur", "resize_images"])
def test_a_file_that_cannot_be_read_is_set_aside_with_its_reason(project, rule):
    whole = {name: encode(picture(1), name) for name in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")}
    broken = {f"half a {name}": content[: len(content) // 2] for name, content in whole.items()}
    broken |= {"last frame": animation("GIF")[:-500], "noise": bytes(range(256))}
    broken |= {"huge": png_that_claims(9000, 9000), "bomb": png_that_claims(60_000, 60_000)}
    assert sift(project, whole | broken, rule) == list(whole)
    problems = {text: value for text, (_, signal, value) in reasons(project).items() if signal == "problem"}
    assert problems.keys() == broken.keys()
    assert {problems[text] for text in ("half a JPEG", "half a PNG", "last frame")} == {"the file is truncated"}
    assert problems["huge"] == problems["bomb"] == TOO_MANY_PIXELS
    assert problems["noise"] == "it has no header of a known image format"


def test_a_truncated_file_is_found_although_other_code_told_pillow_to_fill_it_up(project, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert sift(project, {"whole": GOOD, "cut": TRUNCATED}, "image_decodes") == ["whole"]


def test_an_image_that_the_memory_cannot_hold_is_refused_and_not_set_aside(project):
    write_rows(project, {"large": png_that_claims(8000, 8000)})
    project.dataset(SOURCE, {"memory": "200MB"}, filter=["image_decodes"])
    said = project.cli("run", "--no-dagster")
    assert said.code == 2
    assert 'the image "png" of the row' in said.err and "Raise compute.memory" in said.err


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"min_side": 100}, ["wide", "tall"]),
        ({"max_side": 160}, ["small", "tall"]),
        ({"min_width": 121}, ["wide"]),
        ({"max_height": 159, "min_height": 31}, ["wide"]),
        ({"max_aspect_ratio": 1}, ["tall"]),
        ({"min_aspect_ratio": 2}, ["wide"]),
        ({"max_bytes": len(SMALL)}, ["small"]),
    ],
)
def test_sizes_are_as_the_image_is_shown_and_nothing_is_decoded(project, decodes, settings, kept):
    files = {"small": SMALL, "wide": encode(picture(3, (300, 100))), "tall": lying_on_its_side(picture(4, (120, 160)))}
    assert sift(project, files, {"image_size": settings}) == kept
    assert decodes == []


def test_blurred_photos_go_and_sharp_ones_stay_at_any_size(project, real_data):
    files = {}
    for number, path in enumerate(list(real_photos())[:8]):
        photo = Image.open(path)
        files[f"sharp {number}"] = path.read_bytes()
        files[f"sharp and small {number}"] = encode(photo.reduce(3))
        files[f"blurred {number}"] = encode(photo.filter(ImageFilter.GaussianBlur(5)))
    assert sift(project, files, "image_blur") == [text for text in files if text.startswith("sharp")]


def test_a_larger_side_sees_finer_blur(project, real_data):
    files = {name: (real_data / f"images/edits/{name}.jpg").read_bytes() for name in ("aaa-orig", "blur-a-lot")}
    assert sift(project, files, "image_blur") == list(files)
    assert sift(project, files, {"image_blur": {"side": 1024}}) == ["aaa-orig"]


def test_any_or_all_of_several_images_have_to_pass(project):
    wide = encode(picture(3, (300, 70)))
    files = {"both": [GOOD, GOOD], "one": [SMALL, GOOD], "each fails one check": [wide, SMALL], "none": []}
    limits = {"min_side": 64, "max_aspect_ratio": 2}
    assert sift(project, files, {"image_size": limits}) == ["both", "none"]
    assert sift(project, files, {"image_size": limits | {"require": "any"}}) == ["both", "one", "none"]
    assert reasons(project) == {"each fails one check": ("image_size", "aspect_ratio", pytest.approx(300 / 70))}
    assert sift(project, files, {"image_size": limits | {"parts": "1.jpg"}}) == ["both", "one", "none"]


def test_a_row_without_an_image_passes_with_a_warning_unless_the_recipe_says(project):
    files = {"photo": GOOD, "none": []}
    assert sift(project, files, "image_decodes") == ["photo", "none"]
    assert "1 of 2 rows lack an image" in project.warnings()[0]
    assert sift(project, files, {"image_decodes": {"keep_missing": True}}) == ["photo", "none"]
    assert project.warnings() == []
    assert sift(project, files, {"image_decodes": {"keep_missing": False}}) == ["photo"]
    assert reasons(project) == {"none": ("image_decodes", "problem", "the row has no image")}
    assert sift(project, {"none": []}, "image_decodes") == ["none"]
    assert "no row has an image" in project.warnings()[0]


def test_annotate_gives_plain_values_and_null_for_what_cannot_be_read(project):
    write_rows(project, {"one": GOOD, "two": [GOOD, SMALL], "cut": TRUNCATED, "none": []})
    scorers = {
        "ok": "image_decodes",
        "size": "image_size",
        "largest": {"image_size": {"combine": "max"}},
        "each": {"image_blur": {"combine": "list"}},
        "sharpness": {"image_blur": {"combine": "mean"}},
    }
    project.dataset(SOURCE, steps=[{"annotate": scorers}])
    project.build()
    one, two, cut, none = project.show()
    assert [row["ok"] for row in (one, two, cut, none)] == [True, True, False, None]
    assert one["size"] == {
        "width": 160,
        "height": 120,
        "short_side": 120,
        "long_side": 160,
        "aspect_ratio": 160 / 120,
        "bytes": len(GOOD),
    }
    assert (two["size"]["width"], two["largest"]["width"], none["size"]) == (40, 160, None)
    assert one["each"] == [one["sharpness"]] == two["each"][:1]
    assert two["sharpness"] == pytest.approx(sum(two["each"]) / 2)
    assert (cut["each"], cut["sharpness"]) == ([None], None)


def test_neighbouring_steps_decode_a_jpeg_once_at_a_reduced_size(project, decodes):
    write_rows(project, {str(number): encode(picture(number, (1280, 960))) for number in range(3)})
    steps = [
        {"filter": ["image_decodes"]},
        {"annotate": {"sharpness": "image_blur"}},
        {"dedup": "image"},
        {"filter": [{"resize_images": {"max_side": 256}}]},
    ]
    project.dataset(SOURCE, steps=steps)
    project.build()
    assert decodes == [(320, 240)] * 3

    # Here the last step has to decode them itself.
    resized = published_parts(project)
    project.dataset(SOURCE, steps=steps[-1:])
    project.out.rename(project.folder / "earlier")
    project.build()
    assert published_parts(project) == resized


def test_a_new_threshold_and_a_new_file_decode_no_image_again(project, decodes):
    sift(project, {"a": GOOD, "b": SMALL}, "image_blur")
    assert project.cli("gc", "--delete").code == 0
    decodes.clear()
    project.dataset(SOURCE, filter=[{"image_blur": {"min_sharpness": 1}}])
    write_rows(project, {"c": encode(picture(5, (80, 60)))}, "data/0.jsonl")
    project.build()
    assert decodes == [(80, 60)]


def test_worker_processes_give_the_same_result(project, eager):
    files = {str(number): encode(picture(number, (640, 480))) for number in range(12)} | {"cut": TRUNCATED}
    rules = ["image_blur", {"resize_images": {"max_side": 256}}, {"resize_images": {"format": "png"}}]
    sift(project, files, *rules)
    from_processes = project.published()
    project.dataset(SOURCE, {"workers": 1}, filter=rules)
    assert project.published_from_nothing() == from_processes


def test_rows_that_are_set_aside_keep_their_images_and_none_is_copied(project):
    def work_bytes():
        return sum(path.stat().st_size for path in (project.out / ".work/blobs").rglob("*") if path.is_file())

    copies = {f"copy {number}": encode(picture(0, (800 + number, 600)), quality=95) for number in range(4)}
    narrow = {f"narrow {number}": encode(picture(number, (300, 900)), quality=95) for number in range(4)}
    write_rows(project, {"": [], **copies, **narrow})
    project.dataset(SOURCE, {"memory": "1MB"}, shards=False)
    project.build()
    ingested = work_bytes()
    steps = [{"filter": [{"length": {"min_chars": 1}}, {"image_size": {"min_side": 500}}]}, {"dedup": "image"}]
    project.dataset(SOURCE, {"memory": "1MB"}, steps=steps, shards=False)
    project.build()
    assert work_bytes() - ingested < min(map(len, narrow.values()))

    rejects = dj_assets.read(project.path, "web", rejected=True).collect()
    contents = {text: [part["data"] for part in media or ()] for text, media in rejects["text", "_media"].rows()}
    assert contents == {"": []} | {text: [content] for text, content in (copies | narrow).items() if text != "copy 0"}


def test_explain_says_what_each_rule_made_of_each_image(project):
    sift(project, {"two": [GOOD, SMALL]}, {"resize_images": {"max_side": 80}}, {"image_size": {"min_side": 50}})
    said = " ".join(project.cli("explain", "data/a.jsonl:1").out.split())
    assert f"changed 0.jpg, 160 × 120 in {len(GOOD):,} bytes, to 0.jpg, 80 × 60" in said
    assert "image_size on 1.jpg: width 40, height 30, short_side 30 (fails)" in said
    assert '"part": "1.jpg"' in json.dumps(json.loads(project.cli("explain", "data/a.jsonl:1", "--json").out))


@pytest.mark.parametrize(
    ("step", "extra"),
    [
        ({"filter": ["image_size"]}, "images"),
        ({"annotate": {"seconds": "video_duration"}}, "audio-video"),
        ({"dedup": "image"}, "images"),
        ({"dedup": "semantic"}, "semantic"),
        ({"generate": {"model": "m", "prompt": "Describe it.", "images": True}}, "images"),
    ],
)
def test_a_recipe_that_needs_a_missing_library_says_what_to_install(project, monkeypatch, step, extra):
    monkeypatch.setitem(extras.MODULES_BY_EXTRA, extra, ("no_such_library",))
    write_rows(project, {"photo": GOOD})
    project.recipe({"web": {"source": SOURCE, "steps": [step]}}, models={"m": {"local": "unused"}})
    said = project.cli("check")
    assert said.code and f"Install dj-assets with its [{extra}] extra." in said.err


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"annotate": {"small": "resize_images"}}, "is a cleaner"),
        ({"filter": [{"image_size": {"field": "thumbnail"}}]}, 'no setting is called "field"'),
        ({"filter": [{"image_size": {"min_side": 9, "max_side": 8}}]}, "nothing would be kept"),
        ({"dedup": {"image": {"field": "url"}}}, "only where texts are compared"),
        ({"dedup": {"semantic": {"parts": "jpg"}}}, "only where images are compared"),
    ],
)
def test_mistakes_in_the_recipe(project, step, message):
    project.dataset(SOURCE, steps=[step])
    assert message in project.cli("check").err
