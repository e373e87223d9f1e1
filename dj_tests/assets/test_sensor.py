"""What the sensor decides, tick by tick. test_daemon.py has it under the real daemon."""

import json
import os
import shutil
import subprocess
from types import SimpleNamespace

import dagster as dg
import pytest

from dj_assets import build_definitions
from dj_assets.api.home import dagster_home
from dj_assets.engine.content_hashes import ContentHashes
from dj_assets.graph import abandoned_runs
from dj_assets.graph.automation import source_sensor, survey_job, tick_limits
from dj_assets.graph.automation.active_runs import find_work_in_progress
from dj_assets.graph.automation.cursors import ObserverCursor, SensorCursor
from dj_assets.graph.launch import open_instance
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_tests.project import BIN, docs
from dj_tests.servers import wait_until
from dj_tests.watcher import Ran, Watcher, build, one_a_run

SOURCE = {"path": "data", "pack_under": 0}
PLAIN = "web/ingest web/shards web/export web/publish"


@pytest.fixture
def web(project):
    for name in "abcdef":
        project.write(f"data/{name}.jsonl", docs(name, 5))
    project.recipe({"web": {"source": SOURCE}}, partitions=3)
    return project


@pytest.fixture
def watch(web):
    with open_instance(dagster_home(load_recipe(web.path))) as instance:
        yield lambda **options: Watcher(web, instance, **options)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, time=lambda: clock.now)
    monkeypatch.setattr(source_sensor, "time", clock)
    return clock


def partition_of(project, name):
    [number] = [piece.partition for piece in project.plan().sources.pieces("web") if piece.spans[0].file.name == name]
    return str(number)


def test_the_sensor_is_off_unless_asked(web):
    statuses = [build_definitions(web.path, watch=watch).sensors[0].default_status for watch in (False, True)]
    assert statuses == [dg.DefaultSensorStatus.STOPPED, dg.DefaultSensorStatus.RUNNING]


def test_new_changed_and_deleted_files_run_only_their_partition(web, watch):
    watcher = watch()
    assert watcher.runs() == [Ran(PLAIN, "0,2")]
    assert watcher.said == "Everything is up to date."
    for name in ("data/new.jsonl", "data/a.jsonl"):
        web.write(name, docs(name, 2))
        assert watcher.runs() == [Ran(PLAIN, partition_of(web, name))]
    web.delete("data/b.jsonl")
    assert watcher.runs() == [Ran("web/publish", "")]
    assert len(web.samples()) == 24
    assert web.published() == web.published_from_nothing()


def test_after_a_merge_only_the_partitions_that_it_changed_run(web, watch):
    web.recipe({"web": {"source": SOURCE, "dedup": "exact"}}, partitions=8)
    build(web)
    watcher = watch(backfill_policy=one_a_run())
    assert watcher.runs() == []
    web.write("data/0.jsonl", docs("f", 1))  # It comes first, so the copy in f.jsonl goes.
    new, old = partition_of(web, "data/0.jsonl"), partition_of(web, "data/f.jsonl")
    assert new != old
    assert watcher.waves() == [
        [Ran("web/ingest web/dedup_summary", new)],
        [Ran("web/dedup_merge", "")],
        [Ran("web/dedup web/shards web/export", key) for key in sorted([new, old])],
        [Ran("web/publish", "")],
    ]
    assert web.published() == web.published_from_nothing()


def test_on_a_cluster_a_local_model_has_runs_of_its_own(web, watch):
    from dj_tests.assets.test_graph import Parrot

    web.recipe({"web": {"source": SOURCE, "qa": {"model": "m"}}}, models={"m": {"local": "./absent"}}, partitions=3)
    runs = watch(backfill_policy=one_a_run(), resources={"model_m": Parrot()}).runs()
    stages = ("web/ingest", "web/qa", "web/shards web/export")
    # No file falls in partition 1.
    assert runs == [*(Ran(steps, key) for steps in stages for key in "02"), Ran("web/publish", "")]


def test_a_tick_reads_no_source_file_and_writes_nothing(web, watch, monkeypatch):
    monkeypatch.setattr(ContentHashes, "_hash_file", lambda *arguments: pytest.fail("a tick hashed a file"))
    watcher = watch()
    assert [len(watcher.requests()) for _ in range(2)] == [0, 1]
    assert not web.out.exists()


def test_a_growing_file_holds_up_only_its_own_dataset(web, watch, clock):
    web.write("other/a.jsonl", docs("other", 1))
    web.recipe({"web": {"source": SOURCE}, "other": {"source": "other"}}, partitions=1, watch={"settle": 60})
    watcher, ran = watch(), []
    for count in range(1, 4):
        web.write("data/new.jsonl", docs("new", count))
        ran += map(watcher.execute, watcher.requests())
        clock.now += 40
    assert ran == [Ran(PLAIN.replace("web", "other"), "0")]
    assert watcher.runs() == []
    assert watcher.said == "Waiting to see that the inputs of web are complete."
    clock.now += 40
    assert watcher.runs() == [Ran(PLAIN, "0")]


def test_a_folder_waits_for_its_marker(web, watch):
    web.write("days/1/a.jsonl", docs("one", 1))
    web.recipe({"web": {"source": {"path": "days", "ready": "_SUCCESS"}}}, partitions=1)
    watcher = watch()
    assert watcher.runs() == []
    assert 'no folder has "_SUCCESS" yet' in watcher.said
    web.write("days/1/_SUCCESS", "")
    web.write("days/2/a.jsonl", docs("two", 1))
    assert (len(watcher.runs()), len(web.samples())) == (1, 1)
    web.write("days/2/_SUCCESS", "")
    assert (len(watcher.runs()), len(web.samples())) == (1, 2)


def test_a_missing_source_holds_up_only_what_needs_it(web, watch):
    datasets = {"gone": {"source": "absent"}, "below": {"from": "gone"}, "web": {"source": SOURCE}}
    web.recipe(datasets, partitions=1)
    watcher = watch()
    assert watcher.runs() == [Ran(PLAIN, "0")]
    assert 'no file matches "absent"' in watcher.said


def test_a_trouble_is_logged_once(web, watch, caplog):
    web.recipe({"web": {"source": "absent"}})
    watcher = watch()
    assert watcher.runs() == []
    web.write("recipe.yaml", "datasets: [")
    assert watcher.runs() == []
    assert [line.partition(".")[0] for line in caplog.messages] == [
        "web cannot be made",
        "The recipe has changed, and waits to be mended",
    ]


def test_an_output_that_is_out_of_reach_is_waited_for(web, watch):
    web.write("out", "a file in its way")
    watcher = watch()
    assert watcher.runs() == []
    assert watcher.said.startswith("The output cannot be read.")
    web.delete("out")
    assert len(watcher.requests()) == 1


def test_a_failure_is_retried_a_few_times_and_again_once_it_is_mended(web, watch, clock):
    web.recipe({"web": {"source": SOURCE}}, partitions=1, watch={"retries": 2, "interval": 10})
    web.write("data/bad.jsonl", [{"content": "x"}])
    watcher, tried_at = watch(), []
    while clock.now < 300:
        tried_at += [clock.now for run in watcher.runs() if not run.ok]
        clock.now += 10 if clock.now < 60 else 100
    assert tried_at == [0, 10, 50]
    assert watcher.said.splitlines() == [
        "web/ingest did not finish in 3 tries, and waits for its inputs to change.",
        'data/bad.jsonl: no field "text". It has "content". Set source.text.',
    ]
    web.write("data/bad.jsonl", docs("good", 1))
    assert watcher.runs() == [Ran(PLAIN, "0")]


def test_a_run_that_a_person_stopped_does_not_come_back(web, watch, clock):
    watcher = watch()
    [request] = watcher.requests() or watcher.requests()
    job, selection = watcher.repository.get_job(request.job_name), set(request.asset_selection)
    run = watcher.instance.create_run_for_job(job, tags=request.tags, asset_selection=selection)
    assert (watcher.runs(), watcher.said) == ([], f"Waiting for run {run.run_id[:8]}.")
    watcher.instance.report_run_canceled(run)
    for clock.now in (0, 1000):
        assert watcher.runs() == []


def test_it_waits_for_the_run_command_and_takes_over_when_that_is_killed(web, watch, model):
    web.recipe({"web": {"source": SOURCE, "qa": {"model": "m"}}}, models={"m": model.settings}, partitions=1)
    quick, model.answer = model.answer, lambda passage: wait_until(lambda: model.answer is quick) and quick(passage)
    watcher = watch()
    with subprocess.Popen([BIN / "dj-assets", "run", web.path], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: model.passages)
            assert watcher.runs() == []
            assert watcher.said.startswith("Waiting for run")
        finally:
            process.kill()
    model.answer = quick
    assert watcher.runs() == [Ran("web/qa web/shards web/export web/publish", "0")]
    assert [run.status.value for run in watcher.instance.get_runs()] == ["SUCCESS", "FAILURE"]


def test_a_changed_word_list_runs_the_filter(web, watch):
    web.write("words.txt", "zebra\n")
    web.recipe({"web": {"source": SOURCE, "filter": [{"flagged_words": {"file": "words.txt"}}]}}, partitions=1)
    build(web)
    watcher = watch()
    assert watcher.runs() == []
    web.write("words.txt", "goes\n")
    assert watcher.runs() == [Ran("web/filter web/shards web/export web/publish", "0", ok=False)]
    assert len(web.samples()) == 30  # All but six rows would go, which the check `shrink` stops.
    web.write("words.txt", "4\n")
    assert [run.ok for run in watcher.runs()] == [True]
    assert len(web.samples()) == 24


def test_a_changed_recipe_or_rule_runs_nothing_until_it_is_loaded(web, watch):
    web.write("watched_rules.py", "def keep(text) -> bool:\n    return True\n")
    web.recipe({"web": {"source": SOURCE, "filter": "watched_rules:keep"}}, partitions=1)
    build(web)
    watcher, recipe = watch(), web.path.read_text()
    web.write("recipe.yaml", recipe + "partitons: 3\n")
    assert watcher.runs() == []
    assert 'Did you mean "partitions"?' in watcher.said
    web.write("recipe.yaml", recipe)
    web.write("watched_rules.py", "def keep(text) -> bool:\n    return 'of a' not in text\n")
    assert watcher.runs() == []
    assert watcher.said == "The recipe has changed. Waiting for its code location to be reloaded."
    watcher.reload()
    assert watcher.runs() == [Ran("web/filter web/shards web/export web/publish", "0")]
    assert len(web.samples()) == 25


def test_a_recipe_whose_graph_cannot_be_built_is_not_loaded(web, watch):
    watcher = watch()
    web.recipe({"web": {"source": SOURCE, "checks": {"blocking": "qa_yield"}}})
    assert watcher.runs() == []
    assert watcher.said.startswith("The recipe has changed, and waits to be mended.")
    assert "qa_yield checks a dataset that has qa" in watcher.said


def test_their_dataset_and_a_list_of_exclusions_are_watched(web, watch):
    from dj_tests.assets.blends.members import theirs

    def samples():
        assert watcher.runs() == [Ran("mix/publish", "")]
        plan = web.plan()
        return plan.require_result(build_pipelines(plan.recipe_file)["mix"].publish).facts["splits"]["train"]["samples"]

    folder = theirs(web.folder / "theirs", "t", count=20)
    web.write("unwanted.txt", "3\n")
    member = {"path": "theirs", "exclude": {"file": "unwanted.txt"}}
    web.write("recipe.yaml", json.dumps({"blends": {"mix": {"train": member}}}))
    watcher = watch()
    assert samples() == 19
    web.write("unwanted.txt", "3\n4\n")
    assert samples() == 18
    shutil.rmtree(folder)
    assert watcher.runs() == []
    assert watcher.said.startswith("mix cannot be made.")
    theirs(folder, "t", count=30)
    assert samples() == 28


def test_it_does_not_wait_for_a_recipe_with_a_similar_name(web, watch):
    watcher = watch()
    other = web.write("other.yaml", "datasets: {web_qa: {source: data}}")
    watcher.instance.create_run_for_job(build_definitions(other).resolve_job_def("dj_web_qa_materialize"))
    assert watcher.runs() == [Ran(PLAIN, "0,2")]


def test_a_survey_whose_process_is_gone_is_not_waited_for(web, watch, monkeypatch):
    watcher, busy = watch(), []

    def meanwhile(graph, plan, names):
        busy.append(bool(find_work_in_progress(watcher.instance, graph)))
        monkeypatch.setattr(abandoned_runs, "_is_alive", lambda pid: False)
        busy.append(bool(find_work_in_progress(watcher.instance, graph)))
        return {}

    monkeypatch.setattr(survey_job, "find_stale_partitions", meanwhile)
    watcher.execute(dg.RunRequest(job_name="dj_web_survey"))
    assert busy == [True, False]


def test_a_touched_file_is_read_once_more(web, watch):
    build(web)
    watcher, before = watch(), web.version()
    os.utime(web.folder / "data/a.jsonl")
    assert watcher.runs() == [Ran(PLAIN, "")]
    assert web.version() == before


@pytest.mark.parametrize("limit", [(tick_limits, "MAX_LOOKUPS_PER_TICK", 5), (source_sensor, "TICK_SECONDS", 0)])
def test_a_large_or_slow_store_is_surveyed_by_a_run(web, watch, monkeypatch, limit):
    monkeypatch.setattr(*limit)
    build(web)
    web.write("data/new.jsonl", docs("new", 1))
    look = Ran("dj_web_survey", "")
    assert watch().runs() == [look, Ran(PLAIN, partition_of(web, "data/new.jsonl")), look]


def test_a_cursor_that_it_cannot_read_is_started_afresh(web, watch):
    watcher = watch()
    watcher.cursor = "0123 4567"
    assert watcher.runs() == [Ran(PLAIN, "0,2")]
    assert json.loads(watcher.cursor)["failures"] == {}


def test_a_changed_file_in_the_media_folder_is_noticed(web, watch):
    web.write("pictures/cat.png", b"\x89PNG\r\n\x1a\n1")
    web.write("rows/a.jsonl", [{"text": "A cat.", "image": "cat.png"}])
    web.recipe({"web": {"source": {"path": "rows", "media": "image", "media_folder": "pictures"}}}, partitions=1)
    build(web)
    watcher = watch()
    assert watcher.runs() == []
    web.write("pictures/cat.png", b"\x89PNG\r\n\x1a\n2")
    assert watcher.runs() == [Ran(PLAIN, "0")]


def test_stored_cursors_keep_their_json():
    listing = [1700000000, "00ff"]
    stored = {
        "seen": {"web": {"inputs": "abc", "since": 1.5}},
        "arrivals": {"web": {"since": 2.5, "last_listing": listing}},
        "snapshots": {"web": listing},
        "launched": ["web/ingest"],
        "wave": "def",
        "failures": {"web/ingest": {"count": 2, "retry_at": 9.5, "error": "It broke."}},
        "lost": True,
        "idle": "123",
        "told": ["A problem."],
    }
    cursor = SensorCursor.parse(json.dumps(stored))
    assert (cursor.steps_on_hold(now=9), cursor.steps_on_hold(now=10)) == (["web/ingest"], [])
    assert json.loads(cursor.serialize()) == stored

    stored = {"inputs": "a", "situation": "b", "said": "c", "next_look": 1.5, "next_recheck": 2.5, "survey": "d"}
    assert json.loads(ObserverCursor.parse(json.dumps(stored)).serialize()) == stored
