"""Stores that earlier releases wrote. Each stays in `stores/` for good. To add one for a new format:

python -m dj_tests.promises.test_format
"""

import json
import os
import tarfile
import tempfile
from pathlib import Path

import pytest

from dj_assets.store import notes
from dj_assets.store.notes import NEWEST_FORMAT
from dj_tests.loaders import in_order
from dj_tests.project import Project, click, docs
from dj_tests.servers import ScriptedModel

STORES = Path(__file__).with_name("stores")


def write_project(project):
    web = {"source": "pages.jsonl", "filter": ["normalize_whitespace", {"length": {"min_chars": 5}}], "dedup": "exact"}
    clicks = {"source": {"path": "day", "format": "criteo"}, "vocabulary": {"keep_ids": True}}
    datasets = {"web": web, "pairs": {"from": "web", "qa": {"model": "m"}}, "clicks": clicks}
    datasets["bundled"] = {"source": {"path": "copies.jsonl", "piece_size": 20}, "dedup": "exact", "shards": False}
    project.write("copies.jsonl", [{"text": f"Copy {number % 2}."} for number in range(70)])
    mix = {"train": {"blend": [{"dataset": "web"}, {"dataset": "pairs"}]}}
    project.recipe(datasets, blends={"mix": mix}, models={"m": {"url": "${MODEL_URL}", "model": "scripted"}})
    for label, values in (("old", "bba"), ("new", "aac")):
        untidy = [{"text": doc["text"].replace(" ", "  ")} for doc in docs(label, 1)]
        project.write("pages.jsonl", [*docs(label, 3), *untidy, {"text": "x"}])
        project.write("day", "".join(click(1, [2], [value]) for value in values))
        project.build()
        if label == "old":
            project.cli("pin", "mix", "old")


@pytest.mark.parametrize("store", sorted(STORES.glob("format-*")), ids=lambda path: path.name)
def test_a_stored_output_opens_whole(project, model, monkeypatch, store):
    def pages(name):
        return {sample.text for sample in in_order(project.out / name) if not sample.text.startswith("Question")}

    monkeypatch.setenv("MODEL_URL", model.settings["url"])
    with tarfile.open(store) as archive:
        archive.extractall(project.folder, filter="data")
    before = {name: content for name, content in project.published().items() if "/" in name}
    samples = {name: project.samples(name) for name in ("web", "pairs")}
    [ids] = (sample["sparse.npy"].tolist() for sample in project.samples("clicks").values())
    assert project.cli("verify").code == 0
    if (project.folder / "copies.jsonl").exists():
        assert project.texts(name="bundled") == ["Copy 0.", "Copy 1."]
    project.build()
    assert project.cli("gc", "--delete", "--keep", 2).code == 0
    assert (model.requests, {name: (project.out / name).read_bytes() for name in before}) == ([], before)
    assert {name: project.samples(name) for name in samples} == samples
    assert [sample["sparse.npy"].tolist() for sample in project.samples("clicks").values()] == [ids]
    assert [pages("mix.old.yaml"), pages("mix.yaml")] == [{doc["text"] for doc in docs(n, 3)} for n in ("old", "new")]


def test_this_format_has_its_store():
    assert (STORES / f"format-{NEWEST_FORMAT}.tar.xz").exists()


@pytest.mark.parametrize(
    "command", [["run"], ["status"], ["gc", "--delete"], ["show", "web"]], ids=lambda words: words[0]
)
def test_a_newer_format_is_refused_before_anything_is_written(project, command):
    project.write("data/a.jsonl", docs("a", 1))
    project.dataset()
    newer = NEWEST_FORMAT + 1
    note = project.write("out/.format.json", json.dumps({"format": newer}))
    assert f"{note} has format {newer}, from a newer release. Upgrade dj-assets." in project.cli(*command).err
    assert list(project.out.iterdir()) == [note]


def test_a_release_that_knows_no_overlays_refuses_only_the_results_that_have_them(project, monkeypatch):
    project.write("data/a.jsonl", docs("a", 3))
    project.recipe({"plain": {"source": "data"}, "cleaned": {"source": "data", "filter": ["normalize_whitespace"]}})
    project.build()
    assert project.computed() == {}
    monkeypatch.setattr(notes, "NEWEST_FORMAT", 1)
    assert project.cli("show", "plain").code == 0
    assert "has format 2, from a newer release. Upgrade dj-assets." in project.cli("show", "cleaned").err


def _nameless(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as server:
        os.environ["MODEL_URL"] = server.settings["url"]
        write_project(Project(folder))
        server.shutdown()
        with tarfile.open(STORES / f"format-{NEWEST_FORMAT}.tar.xz", "x:xz") as packed:
            packed.add(folder, ".", filter=_nameless)
