"""`dedup: image`, and what the report shows of images."""

import base64
import random
import re
import textwrap

import pytest
from PIL import Image, ImageDraw

from dj_tests.pictures import COPIES, decode, encode, picture, real_photos, write_rows

SOURCE = "data/*.jsonl"


def original(seed):
    return encode(picture(seed, (320, 240)), "PNG")


def copy_of(seed):
    return encode(picture(seed, (320, 240)).resize((200, 150)), quality=60)


def survivor_by_duplicate(project, **settings):
    project.dataset(SOURCE, dedup={"image": settings})
    project.build()
    text_by_key = {row["_key"]: row["text"] for row in project.show()}
    return {row["text"]: text_by_key.get(row["_duplicate_of"]) for row in project.show("--rejected")}


def test_copies_of_real_photos_are_found_and_different_photos_stay(project, real_data):
    photos = {path.name: path for path in real_photos()}
    files = {name: path.read_bytes() for name, path in photos.items()}
    expected = {}
    for (label, edit), name in zip(2 * list(COPIES.items()), photos, strict=False):
        files[f"{name} {label}"] = edit(Image.open(photos[name]))
        expected[f"{name} {label}"] = name
    for path in sorted((real_data / "images/edits").iterdir()):
        files[path.name] = path.read_bytes()
        expected[path.name] = "aaa-orig.jpg"
    del expected["aaa-orig.jpg"]
    write_rows(project, files)
    assert survivor_by_duplicate(project) == expected


def test_blank_images_and_pages_of_one_layout_are_not_taken_for_each_other(project):
    files = {colour: encode(Image.new("RGB", (99, 99), colour), "PNG") for colour in ("white", "black", "red")}
    files["gradient"] = encode(Image.linear_gradient("L"), "PNG")
    for number in range(8):
        page = Image.new("L", (425, 550), "white")
        words = " ".join(random.Random(number).choices(["a", "the", "river", "rose", "in", "morning"], k=600))
        ImageDraw.Draw(page).multiline_text((40, 40), "\n".join(textwrap.wrap(words, 70)[:30]))
        files[f"page {number}"] = encode(page)
    write_rows(project, files | {"white again": files["white"], "no image": [], "none either": []})
    assert survivor_by_duplicate(project) == {"white again": "white"}


@pytest.mark.parametrize("spread", [False, True])
def test_against_an_evaluation_set(project, spread):
    write_rows(project, {"question": original(1)}, "exam/a.jsonl")
    write_rows(project, {"leaked": copy_of(1), "fresh": original(2), "in an album": [original(3), copy_of(1)]})
    for settings, kept in [({}, ["fresh", "in an album"]), ({"match": "any"}, ["fresh"])]:
        web = {"source": SOURCE, "dedup": {"image": {"against": "exam", **settings}}}
        project.recipe({"web": web, "exam": {"source": "exam/a.jsonl"}}, spread_merges=spread, partitions=2)
        assert any("set match: any" in warning for warning in project.warnings()) == (not settings)
        assert project.texts() == kept
    assert {row["_duplicate_in"] for row in project.show("--rejected")} == {"exam"}


def test_rows_with_several_images(project):
    files = {
        "album": [original(1), original(2)],
        "its copy": [copy_of(1), copy_of(2)],
        "shares one": [copy_of(1), original(3)],
        "twice": [original(4), original(4)],
        "another twice": [original(5), original(5)],
    }
    write_rows(project, files)
    assert survivor_by_duplicate(project) == {"its copy": "album"}
    assert survivor_by_duplicate(project, match="any") == {"its copy": "album", "shares one": "album"}


def test_the_largest_copy_is_kept_within_each_group(project):
    write_rows(project, {"small": copy_of(1), "large": original(1), "elsewhere": copy_of(1)}, site=["a", "a", "b"])
    dedup = {"image": {"per": "site", "keep": {"highest": "size.width"}}}
    project.dataset(SOURCE, steps=[{"annotate": {"size": "image_size"}}, {"dedup": dedup}])
    project.build()
    assert project.texts() == ["large", "elsewhere"]


def test_an_image_that_cannot_be_read_is_set_aside_and_the_run_says_so(project):
    write_rows(project, {"first": original(1), "cut": copy_of(2)[:2000], "copy": copy_of(1)})
    assert survivor_by_duplicate(project) == {"cut": None, "copy": "first"}
    assert [row["_reason"] for row in project.show("--rejected")] == ["the file is truncated", "near duplicate"]
    assert "set aside 1 of the rows for an image that cannot be read" in project.warnings()[0]
    assert "set aside: the file is truncated" in project.cli("explain", "data/a.jsonl:2").out


def test_the_report_has_thumbnails_of_what_was_kept_and_dropped_and_of_clusters(project):
    files = {"first": original(1), "copy": copy_of(1), "tiny": encode(picture(2, (30, 20))), "cut": copy_of(3)[:2000]}
    write_rows(project, files)
    project.dataset(SOURCE, filter=["image_decodes", {"image_size": {"min_side": 64}}, "image_blur"], dedup="image")
    project.build()
    assert project.cli("report", "--output", project.folder / "report.html").code == 0
    page = (project.folder / "report.html").read_text()

    def sizes_in(element_id):
        part = page.partition(f'<div id="at-web-{element_id}">')[2].partition('<div id="')[0]
        return [decode(base64.b64decode(each)).size for each in re.findall(r'"data:image/jpeg;base64,([^"]+)"', part)]

    assert sizes_in("filter-0") == [(192, 144)] * 2 and "dropped: the file is truncated" in page
    assert sizes_in("filter-1") == [(30, 20), (192, 144), (192, 144)]
    assert sizes_in("filter-2") == sizes_in("dedup") == [(192, 144)] * 2
    assert "img-src data:" in page
