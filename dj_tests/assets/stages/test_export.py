import json
import threading
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

from dj_assets.blends.step import BlendPublishStep
from dj_assets.publish.dataset_step import DatasetPublishStep
from dj_assets.publish.dataset_version import DatasetVersionWriter
from dj_resources.errors import UserError
from dj_tests.loaders import energon
from dj_tests.project import click, docs


def blend(**weights):
    return {"train": {"blend": [{"dataset": name, "weight": weight} for name, weight in weights.items()]}}


@pytest.fixture
def three(project):
    for name in "abc":
        project.write(f"{name}.jsonl", docs(name, 20))
    return {name: {"source": f"{name}.jsonl"} for name in "abc"}


def shares(path):
    drawn = Counter(sample.text.split()[3][0] for sample in energon(path, count=2000))
    return [drawn[name] / 2000 for name in "abc"]


def test_blends_nest_and_a_new_weight_rewrites_no_shard_and_spares_the_pinned_file(project, three):
    project.recipe(three, blends={"mix": blend(inner=4, c=1), "inner": blend(a=1, b=1)})
    project.build()
    pinned = project.version("mix") / "mix.yaml"
    project.recipe(three, blends={"mix": blend(inner=1, c=1), "inner": blend(a=1, b=1)})
    assert project.computed() == {"mix/publish": 1}
    assert shares(pinned) == pytest.approx([0.4, 0.4, 0.2], abs=0.04)
    assert shares(project.out / "mix.yaml") == pytest.approx([0.25, 0.25, 0.5], abs=0.04)


def test_a_blend_can_take_another_split(project, three):
    project.recipe(three, blends={"mix": {"val": {"dataset": "a", "split_part": "train"}}})
    project.build()
    assert {sample.text for sample in energon(project.out / "mix.yaml", "val", 20)} == {
        d["text"] for d in docs("a", 20)
    }


def test_an_empty_split_is_a_warning_until_a_blend_names_it(project, three):
    three["a"]["splits"] = {"val": {"files": "absent"}, "train": "rest"}
    project.recipe(three)
    assert project.build()["a/publish"].warnings == [
        'a: "absent", in the split "val", matches no file.',
        'a: the split "val" has no rows, so it is left out.',
    ]
    assert len(energon(project.out / "a.yaml")) == 20
    project.recipe(three, blends={"mix": {"val": {"dataset": "a"}}})
    with pytest.raises(UserError, match=r'recipe.yaml:\d+: blends.mix.val: the split "val" of "a" has no rows'):
        project.build()
    assert not (project.out / "mix.yaml").exists()


def test_a_table_is_written_in_other_formats(project):
    project.write("data/a", click(1, [3, -5], ["a"]) + click(0, [], ["b"]))
    project.write("data/b", click(0, [1], ["b"]))
    source = {"path": "data", "format": "criteo", "pack_under": 0}
    project.dataset(source, vocabulary={})
    project.build()
    project.dataset(source, vocabulary={}, export=["tsv", "parquet", "jsonl"])
    assert project.computed() == {"web/export": 2, "web/publish": 1}
    expected = np.zeros((3, 40), np.float32)
    expected[:, 0], expected[:, 1], expected[:, 14] = [1, 0, 0], np.log([4, 1, 2]), [1, 0, 0]
    version = project.version()
    text = {
        name: "".join(p.read_text() for p in sorted((version / name / "train").iterdir())) for name in ("tsv", "jsonl")
    }
    np.testing.assert_array_equal(np.loadtxt(text["tsv"].splitlines(), np.float32, delimiter="\t"), expected)
    for rows in (pq.read_table(version / "parquet/train").to_pylist(), map(json.loads, text["jsonl"].splitlines())):
        np.testing.assert_array_equal(np.float32([[r["label"], *r["dense"], *r["sparse"]] for r in rows]), expected)


def test_a_failure_while_writing_a_version_leaves_the_last_one(project, monkeypatch):
    project.write("data/a.jsonl", docs("a", 3))
    project.dataset()
    project.build()
    before = project.published()
    project.write("data/a.jsonl", docs("a", 4))
    with monkeypatch.context() as patch:
        patch.setattr(DatasetVersionWriter, "write_counts", lambda *_: open("/dev/full", "wb", 0).write(b"x"))  # noqa: SIM115
        assert "No space left on device" in project.cli("run").err
    assert project.published() == before
    assert project.computed() == {"web/publish": 1}
    assert project.published() == project.published_from_nothing()


@pytest.mark.parametrize("change", ["file", "recipe", "touch", "comment"])
def test_a_slow_run_does_not_undo_a_newer_one(project, monkeypatch, change):
    project.write("data/a.jsonl", docs("a", 3))
    project.dataset(compute={"workers": 1})

    def overtake(*_):
        monkeypatch.undo()
        project.write("data/a.jsonl", docs("a", 4 if change == "file" else 3))
        if change == "recipe":
            project.dataset(filter=[{"length": {"min_chars": 20}}])
        if change == "comment":
            project.write("recipe.yaml", project.path.read_text() + "# A remark.\n")
        project.build()

    monkeypatch.setattr(DatasetPublishStep, "before_replacing", overtake)
    if change in ("file", "recipe"):
        with pytest.raises(UserError, match="changed during the run, so it was not published"):
            project.build()
    else:
        project.build()
    assert project.published() == project.published_from_nothing()


@pytest.mark.parametrize("change", ["rule", "list"])
def test_nor_does_one_that_began_with_an_older_rule_or_list(project, monkeypatch, change):
    def write(newer):
        project.write("overtaken.py", f"def keep(text) -> bool:\n    return text[9] != '{int(newer == 'rule')}'\n")
        project.write("bad.txt", str(2 + (newer == "list")))

    def overtake(*_):
        monkeypatch.undo()
        write(change)
        project.build()

    write(None)
    project.write("a.jsonl", [{"id": n} | row for n, row in enumerate(docs("a", 4))])
    web = {"source": {"path": "a.jsonl", "id": "id"}, "filter": ["overtaken:keep"]}
    project.recipe({"web": web}, blends={"mix": {"train": {"dataset": "web", "exclude": {"file": "bad.txt"}}}})
    monkeypatch.setattr(DatasetPublishStep if change == "rule" else BlendPublishStep, "before_replacing", overtake)
    with pytest.raises(UserError, match="changed during the run, so it was not published"):
        project.build()
    assert project.computed() == {}


def test_a_blend_follows_a_dataset_that_keeps_its_ids(project):
    for day in "abc":
        project.write(f"data/{day}", click(1, [], [day]))
        clicks = {"source": {"path": "data", "format": "criteo"}, "vocabulary": {"keep_ids": True}}
        project.recipe({"web": clicks}, blends={"mix": {"train": "web"}})
        assert project.computed()["mix/publish"] == 1
        assert project.version().name in (project.out / "mix.yaml").read_text()


def test_runs_at_once_agree(project):
    for name in "abcd":
        project.write(f"data/{name}.jsonl", docs(name, 500))
    project.dataset(dedup="exact")
    finished = []
    threads = [threading.Thread(target=lambda: finished.append(project.build())) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == 3
    assert project.published() == project.published_from_nothing()


def test_someone_elses_yaml_is_not_replaced(project):
    project.write("data/a.jsonl", docs("a", 1))
    project.recipe({"recipe": {"source": "data"}}, output=".")
    before = project.path.read_text()
    assert "is not a file of ours" in project.cli("run").err
    assert project.path.read_text() == before
