"""What media cost in the output: steps that make rows store no second copy, and `gc` counts them as input."""

import json

import pytest

from dj_tests.pictures import encode, picture, published_parts, write_rows

FUNCTIONS = """
import polars as pl

def shout(row):
    return None if row["text"] in ("1", "2") else row | {"text": row["text"] + "!"}

def double_late(row):
    return None if row["text"] == "1" else [row, row | {"text": "again"}] if row["text"] == "6" else row

def backwards(frame: pl.DataFrame):
    return frame.reverse()
"""
FILES = {str(number): encode(picture(number, (400, 300)), "BMP") for number in range(8)}
MEDIA_BYTES = sum(map(len, FILES.values()))


@pytest.fixture
def photos(project):
    write_rows(project, {"plain": []} | FILES)
    project.write("maps.py", FUNCTIONS)
    return project


def build(project, steps, memory="1MB", **settings):
    """With little memory, a batch has only a row or two."""
    project.recipe({"web": {"source": "data/*.jsonl", "steps": steps}}, compute={"memory": memory}, **settings)
    project.build()
    return {text: list(parts.values()) for text, parts in published_parts(project).items()}


def test_generate_and_a_function_store_no_copy_of_the_media(photos, model):
    model.refuse = lambda request: " " if request["messages"][0]["content"] == "Say 4!" else "Said"
    steps = [
        {"filter": [{"field": {"name": "text", "none_of": ["0"]}}]},
        {"map": "maps:shout"},
        {"generate": {"model": "m", "prompt": "Say {text}", "into": "reply"}},
    ]
    published = build(photos, steps, models={"m": model.settings})
    assert published == {"plain!": []} | {f"{text}!": [FILES[text]] for text in "3567"}
    assert [row["reply"] for row in photos.show()] == ["Said"] * 5
    assert [row["text"] for row in photos.show("--rejected")] == ["0", "1", "2", "4!"]
    stored = sum(path.stat().st_size for path in (photos.out / ".work/blobs").rglob("*") if path.is_file())
    assert stored < MEDIA_BYTES * 1.1


@pytest.mark.parametrize("memory", ["1MB", "2GB"])
def test_rows_keep_their_media_when_a_later_one_gives_several(photos, memory):
    kept = {text: [content] for text, content in FILES.items() if text != "1"}
    assert build(photos, [{"map": "maps:double_late"}], memory) == {"plain": [], "again": [FILES["6"]]} | kept


def test_rows_keep_their_media_when_a_function_reorders_them(photos):
    published = build(photos, [{"map": {"maps:backwards": {"batch_size": 3}}}])
    assert published == {"plain": []} | {text: [content] for text, content in FILES.items()}


@pytest.mark.parametrize("source", ["data/*.jsonl", "data"])
def test_gc_counts_each_media_file_once_as_input(photos, source):
    photos.recipe({"web": {"source": source}, "again": {"source": source}})
    photos.build()
    input_bytes = json.loads(photos.cli("gc", "--json").out)["bytes"]["input"]
    assert input_bytes == MEDIA_BYTES + (photos.folder / "data/a.jsonl").stat().st_size
