import io
import json
import os
import sqlite3
import tarfile
import wave
from contextlib import closing

import av
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from dj_resources.errors import UserError
from dj_tests.loaders import energon, plain


def image(width, kind="png"):
    Image.new("RGB", (width, 4), "red").save(out := io.BytesIO(), kind)
    return out.getvalue()


def sound():
    with wave.open(out := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16000))
    return out.getvalue()


def film():
    with av.open(out := io.BytesIO(), "w", "mp4") as file:
        stream = file.add_stream("mpeg4", 4, width=16, height=16)
        for frame in [*(av.VideoFrame.from_image(Image.new("RGB", (16, 16))) for _ in range(4)), None]:
            file.mux(stream.encode(frame))
    return out.getvalue()


def tar(members):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
            else:
                info.size = len(content)
            archive.addfile(info, None if info.issym() else io.BytesIO(content))
    return out.getvalue()


def loaded(project, source="data", **stages):
    project.dataset(source, **stages)
    project.build()
    return sorted(energon(project.out / "web.yaml"), key=lambda sample: sample.__key__)


def parts(project):
    found = {}
    for shard in project.shards():
        with tarfile.open(shard) as archive:
            found |= {member.name: archive.extractfile(member).read() for member in archive}
    return found


def test_a_tar_passes_through_filters_with_its_images_unchanged(project):
    members = {"./a.jpg": image(5, "jpeg"), "./a.json": b'{"w": 5}', "./a.txt": b"A  cat", "./._a.jpg": b"\0"}
    members |= {"b.PNG": image(6), "b.depth.npy": b"raw", "b.txt": b"A dog", "c.png": image(7), "c.txt": b"?"}
    project.write("data/a.tar", tar(members))
    rules = ["normalize_whitespace", {"length": {"min_chars": 2}}]
    a, b = loaded(project, {"path": "data", "id": "__key__"}, filter=rules, dedup="exact", shards={"shuffle_seed": 1})
    assert (type(a).__name__, a.image.shape, b.image.shape, b.caption) == (
        "CaptioningSample",
        (3, 4, 5),
        (3, 4, 6),
        "A dog",
    )
    found = parts(project)
    assert [found[name] for name in ("a.jpg", "b.png", "b.depth.npy")] == [members["./a.jpg"], image(6), b"raw"]
    assert json.loads(found["a.json"])["w"] == 5
    [shard] = project.shards()
    with closing(sqlite3.connect(project.version() / ".nv-meta/index.sqlite")) as index:
        query = "SELECT sample_key || '.' || part_name, content_byte_offset, content_byte_size"
        query += " FROM sample_parts NATURAL JOIN samples"
        assert {name: shard.read_bytes()[at : at + size] for name, at, size in index.execute(query)} == found


def test_images_with_classes_and_no_text(project):
    project.write(
        "data/a.tar",
        tar({f"{n}.{part}": data for n in range(40) for part, data in (("cls", b"3"), ("png", image(n + 1)))}),
    )
    samples = loaded(project, splits={"train": 0.5, "val": 0.5}, dedup="near")
    assert {(type(sample).__name__, sample.label) for sample in samples} == {("ImageClassificationSample", 3)}
    assert 8 < len(samples) < 32


def test_members_that_reach_outside_are_set_aside(project):
    project.write("secret.txt", "secret")
    project.write("data/a.tar", tar({"a.txt": b"fine", "b.txt": "../secret.txt", "../c.txt": b"up", "d.mp": b"?"}))
    assert [sample.text for sample in loaded(project)] == ["fine"]
    assert [row["_reason"] for row in project.show("--rejected")] == [
        '"b.txt" is a link or a special file',
        '"../c.txt" is outside the archive',
        'it has no text, image, audio or video, only "mp" (see source.text)',
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *((tar({"a.txt": b"a", "b.txt": b"b" * 600})[:size], "cut short") for size in (1024, 1100, 1700, 2560)),
        (tar({"a.txt": b"a", "b.txt": b"b"}).replace(b"b.txt", b"c.txt"), "damaged .bad checksum"),
        (tar({"a.txt": b"a", "b.txt": b"b", "a.png": image(1)}), 'the parts of "a" are not next to one another'),
        (tar({"rows.jsonl": b"{}"}), "an archive of files"),
    ],
    ids=range(7),
)
def test_a_tar_that_would_lose_samples_fails(project, content, message):
    project.write("data/a.tar", content)
    with pytest.raises(UserError, match=f"a.tar: .*{message}"):
        loaded(project)


def test_named_images_are_inputs_like_any_file(project):
    project.write("data/rows.jsonl", [{"text": name, "images": [f"img/{name}.png"]} for name in "ab"])
    project.write("data/img/a.png", image(5))
    [a] = loaded(project, "data/rows.jsonl")
    assert (type(a).__name__, a.caption, a.image.shape[2]) == ("CaptioningSample", "a", 5)
    assert project.show("--rejected")[0]["_reason"] == 'there is no file "img/b.png"'
    os.utime(project.folder / "data/img/a.png", (1, 1))
    assert project.computed() == {}
    project.write("data/img/b.png", image(6))
    assert [sample.image.shape[2] for sample in loaded(project, "data/rows.jsonl")] == [5, 6]
    project.write("data/img/a.png", image(7))
    assert [sample.image.shape[2] for sample in loaded(project, "data/rows.jsonl")] == [7, 6]
    assert project.published() == project.published_from_nothing()
    assert (len(loaded(project, "data")), project.warnings()) == (2, [])


def test_a_path_in_a_row_stays_inside_the_source_folder(project):
    outside = project.write("private.png", image(5))
    project.write("data/in.png", image(6))
    (project.folder / "data/link.png").symlink_to(outside)
    paths = ["../private.png", str(outside), "link.png", "a/../../private.png", "..\\private.png", "file:///x.png"]
    project.write(
        "data/rows.jsonl", [{"text": "x", "image": path} for path in [*paths, str(project.folder / "data/in.png")]]
    )
    [kept] = loaded(project, {"path": "data/rows.jsonl", "media": "image"})
    assert kept.image.shape[2] == 6
    assert [row["_reason"].partition('" ')[2][:28] for row in project.show("--rejected")] == [
        "is outside the source folder"
    ] * 6


def test_a_row_comes_back_once_its_path_is_inside(project):
    (project.folder / "data/rows").mkdir(parents=True)
    (link := project.folder / "data/a.png").symlink_to(project.write("a.png", image(5)))
    project.write("data/rows/a.jsonl", [{"text": "plain"}, {"images": ["../a.png"]}])
    assert [len(loaded(project, {"path": path, "media": "images"})) for path in ("data/rows", "data")] == [1, 1]
    link.unlink()
    link.write_bytes(image(5))
    assert len(loaded(project, {"path": "data", "media": "images"})) == 2


def test_links_under_images_stay_text(project):
    project.write("data/rows.jsonl", [{"text": "x", "images": ["https://example.org/a.png", None]}])
    project.write("data/unused.png", image(1))
    assert [sample.text for sample in loaded(project)] == ["x"]
    assert "data/unused.png and any other media files are passed over" in project.warnings()[0]


def test_each_kind_of_media_loads_as_its_type(project):
    for name, content in {"a.png": image(5), "b.jpg": image(6, "jpeg"), "a.wav": sound(), "a.mp4": film()}.items():
        project.write(f"files/{name}", content)

    def one(*rows):
        project.write("data/rows.jsonl", list(rows))
        return loaded(project, {"path": "data", "media_folder": "files"})

    [asked] = one({"query": "What?", "response": "Red", "images": ["a.png"]})
    assert (type(asked).__name__, asked.context, asked.answers, asked.image.shape[2]) == (
        "VQASample",
        "What?",
        ["Red"],
        5,
    )
    [video] = one({"text": "Dark", "videos": ["a.mp4"]})
    assert (type(video).__name__, video.context, video.video.get_metadata().video_width) == ("VidQASample", "Dark", 16)
    both, none = one({"text": "x", "images": ["b.jpg", "a.png"], "audios": ["a.wav"]}, {"text": "y"})
    assert ([each.shape[2] for each in both.images], none.images, none.texts) == ([6, 5], [], ["y"])
    assert both.audio[0].get_metadata().audio_sample_rate == 8000
    assert [content for name, content in parts(project).items() if name.endswith("wav")] == [sound()]


def test_images_that_are_inside_parquet(project):
    rows = [{"text": "x", "image": {"bytes": image(5), "path": None}}]
    pq.write_table(pa.Table.from_pylist(rows), project.write("data/a.parquet", b""))
    assert loaded(project, {"path": "data", "media": "image"})[0].image.shape[2] == 5
    assert [(sample["png"], sample["json"]) for sample in plain(project.shards())] == [
        (image(5), {"image": {"path": None}})
    ]
