import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dj_assets.engine.progress import Progress
from dj_assets.engine.runner import run_step
from dj_assets.pipeline import build_pipelines
from dj_assets.store import liveness
from dj_assets.store.gc_lock import gc_lock
from dj_tests.loaders import energon
from dj_tests.project import docs


def recipe(project, min_chars=1, **settings):
    web = {
        "source": "a.jsonl",
        "filter": ["normalize_whitespace", {"length": {"min_chars": min_chars}}],
        "dedup": "exact",
    }
    blends = {"inner": {"train": {"dataset": "web"}}, "mix": {"train": {"dataset": "inner"}}}
    project.recipe({"web": web}, blends=blends, **settings)


def publish(project, label, **settings):
    project.write("a.jsonl", docs(label, 5))
    recipe(project, **settings)
    project.build()


def files(project):
    return {str(path.relative_to(project.out)) for path in project.out.rglob("*") if path.is_file()}


def collect(project, *arguments):
    said = project.cli("gc", "--json", *arguments)
    assert said.code == 0, said.err
    return {path for paths in json.loads(said.out)["unneeded"].values() for path in paths}


def test_it_shows_first_and_then_leaves_what_a_first_run_would(project):
    for label in "abc":
        publish(project, label)
    assert project.cli("run", "--limit", 2).code == 0
    before, shown = files(project), collect(project, "--keep", 1)
    assert files(project) == before
    assert "Nothing was deleted" in project.cli("gc").err
    assert collect(project, "--keep", 1, "--delete") == shown == before - files(project)
    assert (project.computed(), collect(project, "--keep", 1)) == ({}, set())
    left = {path for path in files(project) if "/signals/" not in path} - {".work/collecting"}
    project.out.rename(project.folder / "old")
    project.build()
    assert left == {
        path for path in files(project) if "/signals/" not in path
    }  # Equal ones cost nothing, so they stay.


def test_it_spares_recent_and_pinned_versions_and_what_is_not_ours(project):
    publish(project, "a")
    assert project.cli("pin", "mix", "run-1").out.endswith("out/mix.run-1.yaml\n")
    versions = []
    for label in "bcde":
        publish(project, label)
        versions.append(project.version())
    assert "pins another version" in project.cli("pin", "mix", "run-1").err
    theirs = ["notes.txt", "datasets/web/shards/mine.tar", ".work/mine", f"datasets/web/{versions[0].name}/notes.txt"]
    for name in theirs:
        project.write(f"out/{name}", "mine")
    collect(project, "--delete")
    assert set(theirs) <= files(project)
    assert [path.name for path in versions[0].iterdir()] == ["notes.txt"]
    assert [len(energon(version)) for version in versions[1:]] == [5, 5, 5]
    assert {sample.text for sample in energon(project.out / "mix.run-1.yaml")} == {doc["text"] for doc in docs("a", 5)}
    project.delete("out/mix.run-1.yaml")
    assert any(path.endswith(".tar") for path in collect(project))


def test_versions_without_a_history_still_count_among_the_last(project):
    publish(project, "a"), publish(project, "b")
    shutil.rmtree(project.out / ".history")
    assert not any(path.startswith(("datasets", "blends")) for path in collect(project))


def test_it_spares_replies_signals_and_another_recipes_work(project, model):
    project.write("b.jsonl", docs("b", 3))
    other = {"pairs": {"source": "b.jsonl", "qa": {"model": "m"}}}
    project.recipe(other, models={"m": model.settings})
    project.build()
    publish(project, "a")
    recipe(project, min_chars=20)  # Edited, and not yet run.
    assert collect(project, "--delete", "--keep", 0) == set()
    project.delete("out/pairs.yaml")
    assert any("datasets/pairs" in path for path in collect(project, "--delete"))
    project.recipe(other, models={"m": model.settings})
    assert (project.computed()["pairs/qa"], len(model.requests)) == (1, 3)


def test_it_deletes_nothing_beside_a_run_unless_that_has_died(project, monkeypatch):
    publish(project, "a"), publish(project, "b")
    monkeypatch.setattr(liveness, "TIMEOUT", 3)
    before = files(project)
    with project.plan().writing():
        assert "a run is in progress" in project.cli("gc", "--delete", "--keep", 1).err
    assert files(project) == before
    dying = "import os, dj_tests.project as p\nwith p.Project(%r).plan().writing(): os._exit(0)"
    subprocess.run([sys.executable, "-c", dying % str(project.folder)], check=True)
    monkeypatch.setattr(liveness, "TIMEOUT", 1e9)
    assert collect(project, "--delete", "--keep", 1)


def test_a_run_that_was_taken_for_dead_announces_itself_again(project, monkeypatch):
    publish(project, "a")
    monkeypatch.setattr(liveness, "TIMEOUT", 3)
    with project.plan().writing():
        [sign] = (project.out / ".work/present").iterdir()
        sign.unlink()
        deadline = time.monotonic() + 30
        while not sign.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert "a run is in progress" in project.cli("gc", "--delete").err
    assert not sign.exists()


def test_a_run_waits_for_a_collection(project):
    publish(project, "a")
    project.write("a.jsonl", docs("b", 5))
    before, began = project.published(), threading.Event()
    with ThreadPoolExecutor() as pool:
        with gc_lock(project.plan().store.output):
            run = pool.submit(lambda: (began.set(), project.build()))
            began.wait(), time.sleep(0.5)
            assert (run.done(), project.published()) == (False, before)
        run.result()
    assert project.published() != before


def test_a_collection_between_two_steps_cannot_make_a_run_publish_missing_shards(project):
    publish(project, "a"), publish(project, "b")
    project.write("a.jsonl", docs("a", 5))
    plan = project.plan()
    *steps, last = build_pipelines(plan.recipe_file)["web"].steps
    for step in steps:
        run_step(plan, step, None, Progress())
    project.write("a.jsonl", docs("b", 5))
    collect(project, "--delete", "--keep", 1)
    project.write("a.jsonl", docs("a", 5))
    with pytest.raises(Exception, match="has stale inputs"):
        run_step(plan, last, None, Progress())


def test_a_bucket_is_collected_too(project, bucket):
    for label in "ab":
        publish(project, label, output="s3://bucket/out")
    gone = collect(project, "--delete", "--keep", 1)
    assert len(bucket.glob("bucket/out/datasets/web/shards/*.tar")) == sum(path.endswith(".tar") for path in gone) == 1
    assert project.computed() == {}


def test_a_pinned_blend_keeps_an_old_version_that_it_reads_through_a_view(project):
    publish(project, "a")
    old = {"path": str(project.version().relative_to(project.folder)), "exclude": [project.show()[0]["_key"]]}
    project.write("a.jsonl", docs("b", 5))
    project.recipe({"web": {"source": "a.jsonl"}}, blends={"mix": {"train": old}})
    project.build()
    assert project.cli("pin", "mix", "old").code == 0
    publish(project, "c")
    collect(project, "--delete", "--keep", 1)
    assert {sample.text for sample in energon(project.out / "mix.old.yaml")} == {d["text"] for d in docs("a", 5)[1:]}


def test_what_is_left_of_a_version_does_not_count_as_one(project):
    publish(project, "a")
    notes = project.write(project.version() / "notes.txt", "mine")
    publish(project, "b")
    collect(project, "--delete", "--keep", 1)
    assert collect(project, "--delete", "--keep", 3) == set()
    assert notes.exists()


def test_the_rows_that_an_unfinished_version_has_are_freed(project, monkeypatch):
    publish(project, "a")
    project.recipe({"web": {"source": "a.jsonl"}}, blends={"mix": {"train": "web", "export": "jsonl"}})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("dj_assets.blends.version.blend_card", lambda *_: 1 / 0)
        project.build()
    [rows] = project.out.glob("blends/mix/*/jsonl/train/*")
    collect(project, "--delete")
    assert not rows.parents[2].exists()


@pytest.mark.filterwarnings("error")
def test_it_says_how_to_free_what_has_left_the_recipe(project):
    publish(project, "a")
    project.recipe({"web": {"source": "a.jsonl"}}, blends={"mix": {"train": {"dataset": "web", "subset": [0, 2]}}})
    assert project.cli("gc").err.startswith("Kept, though not in this recipe: inner.yaml. ")


@pytest.mark.parametrize("gone", ["a.jsonl", "words.txt"])
def test_without_its_inputs_it_keeps_what_was_published_from_them(project, gone):
    project.write("words.txt", "zebra\n")
    project.write("b.jsonl", docs("other", 2))
    web = {"source": "a.jsonl", "filter": [{"flagged_words": {"file": "words.txt"}}]}
    project.recipe({"web": web, "other": {"source": "b.jsonl"}}, blends={"mix": {"train": {"dataset": "web"}}})
    for label in "ab":
        project.write("a.jsonl", docs(label, 5))
        project.build()
    garbage = collect(project, "--keep", 1)
    published = project.published()

    (project.folder / gone).rename(project.folder / "away")
    assert collect(project, "--keep", 1) == garbage != set()
    said = project.cli("gc", "--keep", 1, "--delete")
    assert said.code == 0
    assert "web, mix: only what has been published is kept, because an input cannot be read." in said.err
    assert f'no file matches "{gone}"' in said.err
    assert "byte of input" not in said.out
    (project.folder / "away").rename(project.folder / gone)
    assert (project.computed(), project.published()) == ({}, published)
