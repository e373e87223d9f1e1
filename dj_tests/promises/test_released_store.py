"""An output that the release wrote stays fresh: upgrading computes nothing and asks no model again.

`released_project.py` writes the archive that these tests open. If one fails, a fingerprint, a reply key or a published
byte has changed. Writing the archive again with newer code would only hide that.
"""

import re
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

from dj_tests.promises.released_project import ARCHIVE, BACKEND_LOG


@pytest.fixture
def released(project, model, monkeypatch):
    """The project as the release left it, with its output."""
    monkeypatch.setenv("MODEL_URL", model.settings["url"])
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(project.folder, filter="data")
    return project


def published_files(project):
    """Return the bytes of every file that a trainer may read, and of those that `export.file` writes."""
    paths = [*project.out.glob("*.yaml")]
    for folder in (project.out / "datasets", project.out / "blends", project.folder / "exported"):
        paths += folder.rglob("*")
    return {str(path.relative_to(project.folder)): path.read_bytes() for path in paths if path.is_file()}


def comparable_files(project):
    """Return `published_files` with each index as its SQL, because its bytes follow the version of SQLite."""
    files = published_files(project)
    for name, content in files.items():
        if name.endswith("index.sqlite"):
            with closing(sqlite3.connect(":memory:")) as index:
                index.deserialize(content)
                files[name] = list(index.iterdump())
        elif name.endswith("checksums.json"):
            files[name] = re.sub(rb'(index\.sqlite": *)"\w+"', rb"\1null", content)
    return files


def stored_fingerprints(project):
    records = project.out / ".work/records"
    return {str(path.relative_to(records)) for path in records.rglob("*.json")}


def changed_files(before, after):
    return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))


def assert_no_model_was_asked(project, model):
    assert model.requests == []
    assert not (project.folder / BACKEND_LOG).exists()


def test_nothing_is_stale_and_a_run_computes_nothing(released, model):
    files = published_files(released)
    fingerprints = stored_fingerprints(released)

    status = released.cli("status", "--check")
    assert (status.code, status.out) == (0, "Everything is up to date.\n"), status.out + status.err
    summary = released.run()

    computed = {
        f"{name}/{stage}": counts["computed"]
        for name, entry in (summary["datasets"] | summary["blends"]).items()
        for stage, counts in entry["stages"].items()
    }
    assert set(computed.values()) == {0}, computed
    assert changed_files(files, published_files(released)) == []
    assert stored_fingerprints(released) == fingerprints
    assert_no_model_was_asked(released, model)


def test_a_run_from_the_replies_alone_gives_the_same_files_and_fingerprints(released, model):
    files = comparable_files(released)
    fingerprints = stored_fingerprints(released)
    replies = (released.out / ".replies").rename(released.folder / "replies")
    shutil.rmtree(released.out)
    shutil.rmtree(released.folder / "exported")
    released.out.mkdir()
    replies.rename(released.out / ".replies")

    released.run()

    assert changed_files(files, comparable_files(released)) == []
    assert stored_fingerprints(released) == fingerprints
    assert_no_model_was_asked(released, model)
