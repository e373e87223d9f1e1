"""Two runs on one output, each a process with its own Dagster state, as on two machines."""

import json
import os
import subprocess
from collections import Counter

import pytest

from dj_assets.publish.dataset_version import DatasetVersionWriter
from dj_resources.errors import UserError
from dj_resources.storage import Storage
from dj_tests.project import BIN, docs


@pytest.fixture(params=["disk", "bucket"])
def output(request, project):
    return str(project.out) if request.param == "disk" else request.getfixturevalue("bucket") and "s3://bucket/out"


def recipe(project, output):
    web = {
        "source": {"path": "data", "pack_under": 0},
        "filter": ["own:keeps", {"url_blocklist": {"file": "hosts.txt"}}],
    }
    project.recipe({"web": web | {"dedup": "exact"}}, blends={"mix": {"train": {"dataset": "web"}}}, output=output)


@pytest.fixture
def web(project, output):
    for number in range(6):
        project.write(f"data/{number}.jsonl", [doc | {"url": f"http://{number}.example"} for doc in docs(number, 50)])
    project.write("own.py", "def keeps(text) -> bool:\n    return True\n")
    project.write("hosts.txt", "none.example")
    recipe(project, output)
    return project


def is_as_from_nothing(project, output):
    recipe(project, "out")
    expected, folder = project.published_from_nothing(), Storage().folder(output)
    return {name: folder.read(name) for name in expected} == expected


def test_runs_at_once_corrupt_nothing(web, output):
    def start(name):
        (home := web.folder / name).mkdir()
        env = os.environ | {"DAGSTER_HOME": str(home)}
        return subprocess.Popen([BIN / "dj-assets", "run", web.path, "--json"], env=env, stdout=subprocess.PIPE)

    runs = [start("one"), start("two")]
    paths = Counter(json.loads(run.communicate()[0])["blends"]["mix"]["path"] for run in runs)
    assert (list(paths.values()), web.computed()) == ([2], {})
    assert is_as_from_nothing(web, output)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data/0.jsonl", docs("new", 1)),
        ("hosts.txt", "1.example"),
        ("own.py", "def keeps(t) -> bool:\n    return '7' in t"),
    ],
    ids=["data", "list", "code"],
)
def test_an_older_result_does_not_replace_a_newer_one(web, output, monkeypatch, name, content):
    write_counts = DatasetVersionWriter.write_counts

    def overtaken(*arguments):
        monkeypatch.setattr(DatasetVersionWriter, "write_counts", write_counts)
        web.write(name, content)
        web.build()
        write_counts(*arguments)

    monkeypatch.setattr(DatasetVersionWriter, "write_counts", overtaken)
    with pytest.raises(UserError, match="changed during the run, so it was not published"):
        web.build()
    assert is_as_from_nothing(web, output)
