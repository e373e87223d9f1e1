import json
import shutil

import dagster as dg
import pytest

from dj_assets import build_definitions
from dj_tests.assets.blends.members import PAIR, numbered, publish, several, theirs


def verify(project, *arguments, code=0):
    said = project.cli("verify", "--json", *arguments)
    assert said.code == code, said.err
    report = json.loads(said.out)
    assert report["passed"] == (code == 0)
    return report["datasets"] | report["blends"]


def column(entry, name, split="train"):
    return [member[name] for member in entry["splits"][split]["members"]]


def test_the_delivered_mixture_is_printed_beside_the_requested_one(project):
    datasets = numbered(project, "a", range(10, 50), padding=" and more") | numbered(project, "b", range(10, 50))
    publish(project, datasets, {"blend": [{"dataset": "a", "weight": 3}, "b"], "weigh_by": "bytes"})
    before = {path: path.stat().st_mtime_ns for path in project.folder.rglob("*")}
    mix = verify(project)["mix"]
    assert (mix["warnings"], mix["errors"]) == ([], [])
    assert column(mix, "requested") == pytest.approx([0.75, 0.25])
    a, b = column(mix, "drawn")
    assert column(mix, "delivered")[0] == pytest.approx(13 * a / (13 * a + 4 * b)) == pytest.approx(0.75, abs=0.03)
    [line] = [line.split() for line in project.cli("verify").out.splitlines() if line.startswith("mix")]
    assert line == ["mix", "train", "bytes", "a", "40", "75.0%", f"{column(mix, 'delivered')[0]:.1%}", f"{a:,}"]
    assert {path: path.stat().st_mtime_ns for path in project.folder.rglob("*")} == before


def test_a_member_too_small_for_the_workers_is_warned_of_and_seen_to_be_under_drawn(project):
    publish(project, numbered(project, "a") | numbered(project, "b", 3), {"blend": ["a", "b"]})
    assert verify(project, "--world-size", 59, code=1)["mix"]["errors"] == [
        "train has 58 samples for 59 workers, and Energon fails on a worker with none. Use fewer workers."
    ]
    found = verify(project, "--world-size", 4, "--workers", 2)
    assert found["b"]["warnings"][0].endswith("load it only through a blend.")
    [warning] = found["mix"]["warnings"]
    assert warning.startswith('train: "b" has 3 samples for 8 workers')
    assert column(found["mix"], "delivered")[1] == pytest.approx(3 / 16, abs=0.03)


def test_an_epoch_that_workers_round_down_is_warned_of(project):
    members = [{"dataset": "a", "repetitions": 0.7}, "b"]
    publish(project, several(project, "ab"), {"blend_epochized": members})
    assert column(verify(project)["mix"], "drawn") == [38, 55]
    [warning] = verify(project, "--workers", 8)["mix"]["warnings"]
    assert warning.startswith('train: "a" gave 32 samples where 38 were due.')


def test_a_worker_that_would_hang_on_excluded_samples_is_an_error(project):
    publish(project, numbered(project, "a", 8), {"dataset": "a", "exclude": ["0", "1"]})
    verify(project, "--workers", 2)
    [error] = verify(project, "--workers", 4, code=1)["mix"]["errors"]
    assert 'one of 4 workers gets only excluded samples of "a"' in error


def test_text_in_train_and_val_is_found_across_members_and_only_where_it_is_drawn(project):
    long = "é" * 80
    project.write("a/held_out.jsonl", [{"id": key, "text": f"t {n}"} for n, key in enumerate([long, "y", "z"])])
    project.write("a/rest.jsonl", [{"id": "copy", "text": "t 0"}, {"id": "other", "text": "new"}])
    theirs(project.folder / "t", "t", 4)
    splits = {"val": {"files": "held_out.jsonl"}, "train": "rest"}
    datasets = {"a": {"source": {"path": "a", "id": "id"}, "splits": splits}} | several(project, "bc", 10)
    join = {"join": ["b", "c"], "joiner": PAIR}
    blends = {
        "mix": {"train": {"blend": [{"path": "t", "exclude": ["1"]}, "b"]}, "val": "a"},
        "apart": {"train": join | {"subset": [0, 7]}, "val": join | {"subset": [7, 10], "split_part": "train"}},
        "over": {"train": join | {"subset": [0, 8]}, "val": {"dataset": "c", "subset": [7, 10], "split_part": "train"}},
    }
    project.recipe(datasets, blends=blends)
    project.build()
    shared = {
        name: [
            (each["key"], each["train_dataset"], each["train_key"]) for each in found["shared_text"]["val"]["examples"]
        ]
        for name, found in verify(project).items()
        if found["shared_text"]
    }
    assert shared == {
        "a": [(long, "a", "copy")],
        "mix": [(long, "t", "0"), ("z", "t", "2")],
        "apart": [],
        "over": [("7", "b + c", "7")],
    }


@pytest.mark.parametrize(
    ("pattern", "place", "message"),
    [
        ("datasets/a/shards/*.tar", 514, ".tar does not match its checksum"),
        ("datasets/a/shards/*.idx", 9, ".tar does not agree with its .idx"),
        ("datasets/a/*/.nv-meta/index.sqlite", 5000, "index.sqlite does not match its checksum"),
        ("blends/mix/*/joins/*/*.bin", 30, ".bin does not match its checksum"),
    ],
)
def test_one_changed_byte_is_found_and_the_advice_mends_it(project, pattern, place, message):
    publish(project, several(project, "ab", 5), {"join": ["a", "b"], "joiner": PAIR})
    before, [path] = project.published(), project.out.glob(pattern)
    content = bytearray(path.read_bytes())
    content[place] ^= 2
    path.write_bytes(content)
    found = verify(project, code=1)
    [error] = found["mix"]["errors"]
    assert message in error
    assert found["b"]["errors"] == []
    path.unlink()
    assert " is missing" in verify(project, code=1)["mix"]["errors"][0]
    project.build()
    assert project.published() == before


def test_it_needs_only_the_published_files_and_says_when_they_are_behind(project):
    project.recipe(numbered(project, "a", 3))
    assert "is not published yet" in verify(project, code=1)["a"]["errors"][0]
    project.build()
    numbered(project, "a", 4)
    assert "`dj-assets status` says why" in verify(project)["a"]["warnings"][0]
    project.delete("a.jsonl")
    shutil.rmtree(project.out / ".work")
    assert "cannot be told" in verify(project)["a"]["warnings"][0]


def test_a_joiner_beside_the_recipe_is_run_and_its_failure_is_the_finding(project):
    project.write("failing_joiner.py", "def join(a, b):\n    return a.text + b.label\n")
    publish(project, several(project, "ab", 3), {"join": ["a", "b"], "joiner": "failing_joiner:join"})
    [error] = verify(project, code=1)["mix"]["errors"]
    assert error.startswith("Energon cannot load train from")
    assert error.endswith("AttributeError: 'TextSample' object has no attribute 'label'")
    project.write("script.py", "raise SystemExit('--rate is required')")
    publish(project, several(project, "ab", 3), {"join": ["a", "b"], "joiner": "script:Pair"})
    assert "script exits when it is imported" in verify(project, code=1)["mix"]["errors"][0]
    assert not (project.folder / "__pycache__").exists()


def verdicts(result):
    checks = (each for each in result.get_asset_check_evaluations() if each.check_name == "verify")
    return {each.asset_key.path[0]: each.passed or each.severity.value for each in checks}


def test_the_asset_check_runs_by_itself_or_when_asked_for(project, monkeypatch):
    publish(project, numbered(project, "a", 9) | numbered(project, "b", 3), {"blend": ["a", "b"]})
    publishing = dg.AssetSelection.assets(["mix", "publish"])
    jobs = [
        dg.define_asset_job("alone", publishing - publishing.without_checks()),
        dg.define_asset_job("both", publishing),
    ]
    definitions = dg.Definitions.merge(build_definitions(project.path), dg.Definitions(jobs=jobs))

    def run(name):
        return definitions.resolve_job_def(name).execute_in_process(raise_on_error=False)

    monkeypatch.delenv("DJ_VERIFY", raising=False)
    assert verdicts(run("alone")) == {"mix": True}
    assert verdicts(run("both")) == {}
    monkeypatch.setenv("DJ_VERIFY", "4")
    assert verdicts(run("both")) == {"mix": "WARN"}
    project.shards("a")[0].unlink()
    failed = run("alone")
    assert (verdicts(failed), failed.success) == ({"mix": "ERROR"}, False)


def test_a_table_is_not_said_to_share_no_text_since_nothing_was_compared(project):
    for name in ("a", "b"):
        project.write(f"data/{name}.csv", "price\n1\n")
    project.dataset({"path": "data", "numeric": "price"}, splits={"val": {"files": "b.csv"}, "train": "rest"})
    project.build()
    assert project.cli("verify").out.split()[-3:] == ["train,", "val", "passed"]
