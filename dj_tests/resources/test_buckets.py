"""Sources and output in a bucket, against MinIO and the GCS emulator."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from dj_assets.store.journal import Journal
from dj_assets.store.journal_index import JournalIndex
from dj_resources.storage import Storage
from dj_tests.project import click, docs


@pytest.mark.parametrize(("server", "url"), [("bucket", "s3://bucket"), ("gcs", "gs://bucket")])
def test_a_bucket_gives_the_same_bytes_as_a_disk(project, request, model, server, url):
    bucket = request.getfixturevalue(server)
    project.write("data/pages/c [1] я.csv", "text,images\nA dot,dot.gif\n")
    project.write("data/pages/dot.gif", b"GIF89a")
    project.write("data/pages/a.jsonl", docs("a", 60))
    project.write("data/pages/b c.jsonl", docs("a", 3))
    project.write("data/day_0", click(1, [2], ["ab"]))

    def recipe(data, output):
        web = {"source": {"path": f"{data}/pages", "piece_size": "2kB"}, "dedup": "exact", "qa": {"model": "m"}}
        clicks = {"source": {"path": f"{data}/day_0", "format": "criteo"}, "vocabulary": {"keep_ids": True}}
        project.recipe({"web": web, "clicks": clicks}, output=output, models={"m": model.settings})

    recipe(project.folder / "data", "out")
    project.build()
    bucket.put(str(project.folder / "data"), "bucket/data", recursive=True)
    recipe(f"{url}/data", f"{url}/out")
    assert project.run()["datasets"]["web"]["path"].startswith(f"{url}/out/datasets/web/")
    assert {name: bucket.cat_file(f"bucket/out/{name}") for name in project.published()} == project.published()
    assert project.computed() == {}
    bucket.pipe_file("bucket/data/pages/b c.jsonl", json.dumps(docs("b", 1)[0]).encode())
    asked = len(model.passages)
    assert (project.computed()["web/ingest"], len(model.passages) - asked, len(project.show())) == (1, 1, 62)


def test_only_one_of_two_creates_an_object(bucket):
    folder = Storage().folder("s3://bucket/out")
    assert [folder.create("once", b"x"), folder.create("once", b"y")] == [True, False]


def test_a_journal_in_a_bucket_has_each_line_at_once_and_few_objects(bucket, monkeypatch):
    monkeypatch.setattr("dj_assets.store.journal.SEGMENT_BYTES", 100)
    folder, lines = Storage().folder("s3://bucket/out"), [b"line %03d" % number for number in range(40)]
    journal = Journal(folder, "log")

    def stored():
        index = JournalIndex(Journal(folder, "log"), folder, "index", str, read_only=True)
        return [line.content.strip() for line in index.unindexed_lines()]

    def add(line):
        journal.add(line)
        return line in stored()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(add, lines))
    assert sorted(stored()) == lines
    assert len(bucket.ls("bucket/out/log")) <= 4
