"""A zip archive is read as the files in it."""

import io
import json
import zipfile

import pytest

from dj_resources.errors import UserError
from dj_tests.assets.stages.test_formats import LINES, ROWS, SAME, rows_of
from dj_tests.assets.stages.test_media import image, loaded


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_every_format_is_read_inside_an_archive(project, method):
    clutter = {"all/": "", "__MACOSX/all/._a.csv": b"\0", "all/.DS_Store": b"\0", "all/README.md": "About"}
    content = zipped(clutter | {f"all/{name}": content for name, content in SAME.items()}, method)
    assert rows_of(project, "a.ZIP", content, exclude="README.md") == ROWS * len(SAME)


def test_a_row_is_placed_in_its_own_file_and_only_a_changed_file_is_read_again(project):
    members = {"train.jsonl": LINES, "val.jsonl": '{"text": "a"}\n{cut\n'}
    project.write("data/a.zip", zipped(members))
    splits = {"val": {"files": "val.jsonl"}, "train": "rest"}
    project.dataset({"path": "data", "pack_under": 0, "piece_size": "200B"}, splits=splits)
    project.build()
    assert (len(project.samples()), len(project.samples(split="val"))) == (len(ROWS), 1)
    assert [(row["_file"], row["_line"]) for row in project.show("--rejected")] == [("data/a.zip/val.jsonl", 2)]
    project.write("data/a.zip", zipped(members | {"val.jsonl": '{"text": "b"}'}))
    assert project.computed()["web/ingest"] == 1
    assert project.published() == project.published_from_nothing()


def test_images_are_found_inside_the_archive(project):
    rows = json.dumps({"file_name": "img/a.png", "text": "Red"})
    project.write("data/a.zip", zipped({"train\\metadata.jsonl": rows, "train\\img\\a.png": image(5)}))
    [sample] = loaded(project)
    assert (sample.caption, sample.image.shape[2], project.warnings()) == ("Red", 5, [])


@pytest.mark.parametrize(
    ("in_row", "in_archive"),
    [
        ("caf\xe9", "caf\xe9".encode()),
        ("caf\xe9", "cafe\u0301".encode()),
        ("cafe\u0301", "caf\xe9".encode()),
        ("caf\xe9", "caf\xe9".encode("cp437")),
    ],
    ids=["UTF-8", "decomposed in the archive", "decomposed in the row", "DOS"],
)
def test_an_accented_name_is_found_without_the_flag_for_utf8(project, in_row, in_archive):
    stand_in = "X" * len(in_archive)
    rows = json.dumps({"file_name": f"{in_row}.png", "text": "Red"})
    content = zipped({"metadata.jsonl": rows, f"{stand_in}.png": image(5)})
    project.write("data/a.zip", content.replace(stand_in.encode(), in_archive))
    [sample] = loaded(project)
    assert (sample.image.shape[2], project.warnings()) == (5, [])


def test_a_reader_of_ones_own_still_gets_the_archive(project):
    project.write("zip_reader.py", "import zipfile\ndef read(file):\n    yield from zipfile.ZipFile(file).namelist()\n")
    assert rows_of(project, "a.zip", zipped({"a.bin": "?"}), format="zip_reader:read") == [{"text": "a.bin"}]


STORED = zipped({"a.jsonl": LINES}, zipfile.ZIP_STORED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (STORED[:-30], "a.zip: the zip archive is cut short or damaged"),
        (STORED.replace(b"second", b"Second", 1), "a.zip/a.jsonl: the zip archive is damaged.*Bad CRC-32"),
        (STORED.replace(b"\x14\x03\x14\0\0\0", b"\x14\x03\x14\0\x01\0"), "a.zip/a.jsonl is protected by a password"),
        (zipped({"a.jsonl": "\n" * 10**6}, zipfile.ZIP_BZIP2), "a.zip: it unpacks to over 500 times its size"),
        (zipped({"b.zip": STORED}), "a.zip/b.zip: this is a zip archive"),
    ],
    ids=["cut", "edited", "password", "bomb", "nested"],
)
def test_an_archive_that_cannot_be_read_is_named(project, monkeypatch, content, message):
    monkeypatch.setattr("dj_assets.io.decompression.ALWAYS_ALLOWED_BYTES", 2000)
    with pytest.raises(UserError, match=message):
        rows_of(project, "a.zip", content)
