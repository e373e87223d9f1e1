"""Any one file of the store can be lost or spoilt."""

import os
import shutil

import pytest

from dj_assets.store import records
from dj_resources.errors import UserError
from dj_resources.storage import Entry
from dj_tests import THOROUGH
from dj_tests.project import click, docs


def recipe(project, min_chars=20):
    web = {"source": "a.jsonl", "filter": ["normalize_whitespace", {"length": {"min_chars": min_chars}}]}
    clicks = {"source": {"path": "day", "format": "criteo"}, "vocabulary": {}}
    datasets = {"web": web | {"dedup": "exact", "export": "jsonl"}, "clicks": clicks}
    project.recipe(datasets, blends={"mix": {"train": {"dataset": "web"}}})


@pytest.fixture
def built(project):
    project.write("a.jsonl", [*docs("a", 9), *docs("a", 2), {"text": "tiny"}])
    project.write("day", click(1, [2], ["ab"]))
    recipe(project)
    project.build()
    return project


def flip(path):
    """Keeps the size and the time."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) * 2 // 3] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


SPOILERS = [os.unlink, flip, lambda path: os.truncate(path, path.stat().st_size // 2)]


@pytest.mark.parametrize("spoil", SPOILERS)
def test_each_file_in_turn_is_found_and_made_again(built, spoil):
    def state():
        return built.published(), built.show(), built.show("--rejected")

    expected, paths = (
        state(),
        sorted(path for path in built.out.rglob("*") if path.is_file() and path.stat().st_size > 1),
    )
    assert len(paths) > 50
    for path in paths if THOROUGH else paths[SPOILERS.index(spoil) :: len(SPOILERS)]:
        if path.stat().st_nlink == 1 or spoil is not flip:  # A second name leaves only the time to go by.
            spoil(path)
            built.build()
            assert state() == expected, path


def test_damage_that_leaves_no_trace_in_the_listing_is_found_before_it_is_used(built, monkeypatch):
    [ingested] = built.build()["web/ingest"].results.values()
    flip(built.out / ingested.table().stream.path)
    monkeypatch.setattr(Entry, "matches_stamp", lambda entry, stamp: True)
    recipe(built, min_chars=25)
    with pytest.raises(UserError, match="was damaged"):
        built.build()
    assert built.computed()["web/ingest"] == 1
    assert built.published() == built.published_from_nothing()


def test_a_copied_store_is_read_once(built, monkeypatch):
    shutil.copytree(built.out.rename(built.folder / "elsewhere"), built.out)
    assert built.computed() == {}
    monkeypatch.setattr(records, "hash_file", None)
    assert built.computed() == {}


def test_losing_dagsters_database_computes_nothing(built):
    built.write("day", click(0, [2], ["ab"]))
    built.run()
    shutil.rmtree(built.folder / ".dj-assets")
    before = {path: path.stat().st_mtime_ns for path in built.out.rglob("*") if path.is_file()}
    whole = ["--select", "*", "--partition-range", "0...7"]
    assert built.shell("dagster", "asset", "materialize", "-m", "dj_assets.definitions", *whole).code == 0
    changed = [path for path in built.out.rglob("*") if path.is_file() and before.get(path) != path.stat().st_mtime_ns]
    assert [path for path in changed if "hashes" not in path.parts] == []
