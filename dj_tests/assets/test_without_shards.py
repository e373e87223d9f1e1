"""A dataset with `shards: false` publishes nothing, and works with every command."""

import json

import pytest

from dj_assets import build_definitions
from dj_assets.api.home import dagster_home
from dj_assets.graph.automation import observer_sensor
from dj_assets.graph.launch import open_instance
from dj_assets.pipeline import load_recipe
from dj_assets.publish.finish_step import FinishStep
from dj_tests.assets.ui.agreement import assert_agreement
from dj_tests.project import click, docs
from dj_tests.watcher import Watcher, one_a_run

SOURCE = {"path": "data", "pack_under": 0}
TEXTS = [row["text"] for name in "ab" for row in docs(name, 5)]


def recipe(project, shards=False, min_chars=10, others=None, **more):
    web = {"source": SOURCE, "filter": [{"length": {"min_chars": min_chars}}], "shards": shards, **more}
    project.recipe({"web": web, **(others or {})}, partitions=2)


@pytest.fixture
def web(project):
    for name in "ab":
        project.write(f"data/{name}.jsonl", [*docs(name, 5), {"text": "short"}])
    recipe(project)
    return project


def reasons(project, name="web"):
    stages = json.loads(project.cli("status", "--json").out)["datasets"][name]["stages"]
    return {stage: entry["reason"] for stage, entry in stages.items() if entry["stale"]}


@pytest.mark.parametrize("spelling", [False, "no", "none"])
def test_it_writes_no_shards_and_no_pointer(web, spelling):
    recipe(web, spelling)
    assert list(web.build()) == ["web/ingest", "web/filter", "web/finish"]
    assert [path.name for path in web.out.iterdir() if not path.name.startswith(".")] == []
    assert web.texts() == TEXTS


def test_every_command_works_when_it_is_the_only_dataset(web):
    recipe(web, export={"file": "kept.jsonl"})
    assert "web: ingest → filter → finish → file" in web.cli("check").out
    said = web.cli("run")
    assert (said.code, "web has 10 rows and no shards" in said.out) == (0, True)
    entry = web.run()["datasets"]["web"]
    assert (entry["path"], entry["metadataset"], entry["stages"]["finish"]["rows"]) == (None, None, 10)
    assert [json.loads(line)["text"] for line in (web.folder / "kept.jsonl").read_text().splitlines()] == TEXTS

    assert web.cli("status").out == "Everything is up to date.\n"
    assert (web.texts("--stage", "filter"), len(web.show("--stage", "ingest"))) == (TEXTS, 12)
    assert web.texts("--rejected") == ["short"] * 2
    trace = json.loads(web.cli("explain", "data/a.jsonl:1", "--json").out)
    assert [event["stage"] for event in trace["stages"]] == ["ingest", "filter"]
    assert web.cli("report").code == 0
    verified = web.cli("verify")
    assert (verified.code, "Nothing to verify in web" in verified.err) == (0, True)
    assert "web has shards: false, so it has no version" in web.cli("pin", "web", "first").err
    assert web.cli("run", "--limit", 3).code == 0


def test_others_take_its_rows_and_its_vocabulary(web):
    web.write("other.jsonl", [{"text": TEXTS[0]}, {"text": "Only here."}])
    others = {
        "alias": {"from": "web", "shards": False},
        "child": {"from": "alias", "vocabulary": {"from": "web"}},
        "other": {"source": "other.jsonl", "dedup": {"exact": {"against": "web"}}},
        "pool": {"from": ["web", "other"]},
    }
    recipe(web, others=others, vocabulary={"bpe_size": 300})
    web.build()
    assert sorted(path.name for path in web.out.glob("*.yaml")) == ["child.yaml", "other.yaml", "pool.yaml"]
    tokens = {row["_key"]: row["tokens"] for row in web.show()}
    assert {key: sample["tokens.npy"].tolist() for key, sample in web.samples("child").items()} == tokens
    assert sorted(sample["txt"] for sample in web.samples("pool").values()) == sorted([*TEXTS, "Only here."])
    assert web.texts(name="alias") == TEXTS
    traces = web.cli("explain", "data/b.jsonl:1", "--json").out.splitlines()
    assert sorted(json.loads(trace)["dataset"] for trace in traces) == ["child", "pool", "web"]
    assert web.cli("report").code == 0


def test_a_table_needs_no_vocabulary(project):
    project.write("data/0", click(1, [1], ["a"]))
    project.dataset({"path": "data", "format": "criteo"}, shards=False)
    project.build()
    assert len(project.show()) == 1


def test_status_says_why_it_is_stale(web):
    web.build()
    recipe(web, min_chars=20)
    assert reasons(web) == {"filter": "filter.length.min_chars changed from 10 to 20", "finish": "waits for web/filter"}
    web.build()
    recipe(web)
    assert reasons(web) == {"finish": "filter.length.min_chars changed from 20 to 10"}
    assert web.computed() == {"web/finish": 1}
    web.write("data/c.jsonl", docs("c", 1))
    assert reasons(web)["ingest"] == "new: data/c.jsonl"


def test_gc_keeps_its_results_even_while_an_edit_makes_them_stale(web):
    web.build()
    web.write("data/a.jsonl", docs("new", 1))
    recipe(web, min_chars=20)
    assert web.cli("gc", "--delete").code == 0
    web.write("data/a.jsonl", [*docs("a", 5), {"text": "short"}])
    recipe(web)
    assert web.computed() == {}


def test_switching_makes_nothing_else_stale_and_leaves_the_old_version_whole(web):
    others = {"child": {"from": "web", "dedup": "exact"}}
    recipe(web, True, others=others)
    web.build()
    before = web.published()
    recipe(web, False, others=others)
    assert web.computed() == {"web/finish": 1}
    [warning] = web.warnings()
    assert "web.yaml is from when it had shards" in warning

    recipe(web, True, others=others)
    assert web.computed() == {}
    recipe(web, {"max_samples": 2}, others=others)
    assert reasons(web)["shards"] == "shards.max_samples changed from unset to 2"

    recipe(web, False, others=others)
    web.build()
    assert web.cli("gc", "--delete", "--keep", 0).code == 0
    assert web.published() == before
    web.delete("out/web.yaml")
    assert web.cli("gc", "--delete").code == 0
    assert not list(web.out.glob("datasets/web/**/*.tar"))
    assert web.computed() == {}


def test_repeated_ids_and_blocking_checks_still_fail(web):
    recipe(web, checks={"max_rejected_share": 0.1, "blocking": "rejected_share"}, export={"file": "kept.jsonl"})
    assert "web is not finished. Its check rejected_share failed" in web.cli("run").err
    assert not (web.folder / "kept.jsonl").exists()
    web.write("ids.jsonl", [{"text": "One.", "id": 1}, {"text": "Two.", "id": 1}])
    web.dataset({"path": "ids.jsonl", "id": "id"}, shards=False)
    assert "is the id at both" in web.cli("run").err


def test_a_run_that_was_overtaken_does_not_overwrite_the_exported_file(web, monkeypatch):
    recipe(web, export={"file": "kept.jsonl"})
    compute = FinishStep.compute

    def overtake(step, task):
        monkeypatch.undo()
        web.delete("data/b.jsonl")
        web.build()
        compute(step, task)

    monkeypatch.setattr(FinishStep, "compute", overtake)
    with pytest.raises(Exception, match="could undo a newer run"):
        web.build()
    assert len((web.folder / "kept.jsonl").read_text().splitlines()) == 5


def test_the_ui_agrees_and_the_sensor_runs_it(web, monkeypatch):
    monkeypatch.setattr(observer_sensor, "LOOK_PAUSE_FACTOR", 0)
    web.run()
    with open_instance(dagster_home(load_recipe(web.path))) as instance:
        assert not assert_agreement(web, instance).stale
        watcher = Watcher(web, instance)
        web.write("data/c.jsonl", docs("c", 1))
        watcher.observe()
        stale = assert_agreement(web, instance).stale
        assert {asset for asset, _ in stale} == {
            "web/ingest",
            "web/filter",
            "web/finish",
        }
        assert len(watcher.runs()) == 1
        assert not assert_agreement(web, instance).stale
        web.delete("data/a.jsonl")
        watcher.observe()
        assert assert_agreement(web, instance).stale == {("web/finish", None)}
        web.run()
        assert not assert_agreement(web, instance).stale


def test_on_a_cluster_with_named_partitions_all_ends_up_fresh(web):
    recipe(web, partition_by="file", others={"alias": {"from": "web", "shards": False}, "child": {"from": "alias"}})
    with open_instance(dagster_home(load_recipe(web.path))) as instance:
        assert all(run.ok for run in Watcher(web, instance, backfill_policy=one_a_run()).runs())
        assert not assert_agreement(web, instance).stale
        web.write("data/c.jsonl", docs("c", 1))
        catch_up = build_definitions(web.path).resolve_job_def("dj_web_catch_up")
        assert catch_up.execute_in_process(instance=instance).success
        assert not assert_agreement(web, instance).stale
    assert len(web.samples("child")) == 11


BLEND = "blends:\n  mix:\n    train:\n      blend:\n        - other\n        - "


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("    export: jsonl\n", "6: datasets.web.export: these formats are written into a version"),
        ("    checks: {max_shrink: 0.1}\n", "6: datasets.web.checks.max_shrink: this compares with the last version"),
        ("    checks: {blocking: empty_splits}\n", "6: datasets.web.checks.blocking: empty_splits checks a version"),
        (BLEND + "web\n", '11: blends.mix.train.blend[1]: a blend reads shards, and "web" has shards: false.'),
        (
            BLEND + "{dataset: other, aux: {more: web}}\n",
            "11: blends.mix.train.blend[1].aux.more: a blend reads",
        ),
        (
            "  clicks:\n    source: {path: data, format: criteo}\n    shards: none\n    vocabulary: {keep_ids: true}\n",
            "9: datasets.clicks.vocabulary.keep_ids: this extends the published vocabulary",
        ),
        ("  third: {from: web, shards: never}\n", "6: datasets.third.shards: write its settings"),
        ("  third:\n    from: web\n    shards:\n      # pack: 8\n", "8: datasets.third.shards: this is empty"),
    ],
)
def test_check_refuses_what_needs_shards(project, text, message):
    project.write(
        "recipe.yaml", "datasets:\n  other: {source: data}\n  web:\n    source: data\n    shards: false\n" + text
    )
    said = project.cli("check")
    assert said.code != 0
    assert message in said.err
