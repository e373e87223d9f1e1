"""`run --no-dagster` does all that a run does, except to write Dagster's history."""

import shutil

from dj_assets.api.home import dagster_home
from dj_assets.graph.launch import open_instance
from dj_assets.pipeline import load_recipe
from dj_tests.assets.ui.agreement import assert_agreement
from dj_tests.project import docs

SHORT = [{"length": {"min_chars": 20}}]


def test_it_publishes_the_same_and_dagster_catches_up(project):
    project.write("data/a.jsonl", docs("a", 14))
    project.recipe({"web": {"source": "data", "filter": SHORT}}, blends={"mix": {"train": "web"}})
    said = project.cli("run", "--no-dagster", "--json")
    assert said.code == 0 and not (project.folder / ".dj-assets").exists()
    published = project.published()

    shutil.rmtree(project.out)
    assert project.cli("run", "--json").out == said.out
    assert project.published() == published

    project.write("data/b.jsonl", docs("b", 14))
    assert project.cli("run", "--no-dagster").code == 0
    assert "Nothing was stale" in project.cli("run").err
    with open_instance(dagster_home(load_recipe(project.path))) as instance:
        assert len(instance.get_runs()) == 1
        assert not assert_agreement(project, instance).stale


def test_a_blocking_check_stops_only_its_dataset(project):
    project.write("data/a.jsonl", docs("a", 14))
    checks = {"max_rejected_share": 0.01, "blocking": "rejected_share"}
    project.recipe({"web": {"source": "data", "filter": SHORT, "checks": checks}, "other": {"source": "data"}})
    said = project.cli("run", "--no-dagster")
    assert said.code == 2 and "web is not published. Its check rejected_share failed" in said.err
    assert not (project.out / "web.yaml").exists() and len(project.samples("other")) == 14


def test_a_broken_file_lets_the_other_partitions_finish(project):
    project.write("data/good/a.jsonl", docs("a", 14))
    project.write("data/bad/b.jsonl", [{"body": "no text"}])
    project.dataset({"path": "data", "pack_under": 0}, filter=SHORT)
    said = project.cli("run", "--no-dagster")
    assert said.code == 2 and said.err.count('no field "text"') == 1
    project.delete("data/bad/b.jsonl")
    assert project.computed() == {"web/publish": 1}
