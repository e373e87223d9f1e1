"""What the UI shows after each kind of change, and after each way of running. test_browser.py has it in Chromium."""

import json

import dagster as dg
import pytest

from dj_assets.engine import sources
from dj_assets.graph.automation import observer_sensor, tick_limits
from dj_assets.graph.metadata import sources as source_metadata
from dj_assets.store.stored_results import StoredResults
from dj_tests.assets.ui.agreement import BROKEN, assert_agreement, graphql_of, shown, stale_by_status
from dj_tests.project import docs
from dj_tests.watcher import QUIET, Ran, Watcher, build, one_a_run

SOURCE = {"path": "data", "pack_under": 0}
ALL = {"dagster/asset_partition_range_start": "0", "dagster/asset_partition_range_end": "3"}
PARTITION = """query ($asset: AssetKeyInput!, $key: String!) {
  assetNodeOrError(assetKey: $asset) {... on AssetNode {latestRunForPartition(partition: $key) {status}}}
}"""


def recipe(project, min_chars=10, partitions=4, **more):
    web = {"source": SOURCE, "filter": [{"length": {"min_chars": min_chars}}], **more}
    project.recipe({"web": web}, partitions=partitions)


@pytest.fixture
def web(project, instance):
    for name in "abc":
        project.write(f"data/{name}.jsonl", docs(name, 5))
    recipe(project)
    project.run()
    return project


def key(stage):
    return dg.AssetKey(["web", stage])


def partition_of(project, name):
    [number] = [piece.partition for piece in project.plan().sources.pieces("web") if piece.spans[0].file.name == name]
    return str(number)


def observed(instance, stage="source", partition=None):
    wanted = dg.AssetRecordsFilter(key(stage), asset_partitions=partition and [partition])
    [record] = instance.fetch_observations(wanted, limit=1).records
    return {label: entry.value for label, entry in record.asset_observation.metadata.items()}


def rows(table):
    return [tuple(record.data[column.name] for column in table.schema.columns) for record in table.records]


def materializations(instance, stage):
    return len(instance.fetch_materializations(key(stage), limit=10_000).records)


def implicit_job(project, instance):
    return Watcher(project, instance).definitions.resolve_implicit_global_asset_job_def()


def test_a_new_file_shows_with_its_reason_and_taking_it_away_publishes_nothing(web, instance):
    watcher, before = Watcher(web, instance), web.published()
    web.write("data/new.jsonl", docs("new", 1))
    new = partition_of(web, "data/new.jsonl")
    assert not watcher.observe()
    stale = {(f"web/{stage}", new) for stage in ("ingest", "filter", "shards", "export")} | {("web/publish", None)}
    assert assert_agreement(web, instance) == (stale, set())
    assert watcher.said == "Stale: web/ingest, web/filter, web/shards, web/export, web/publish."
    assert rows(observed(instance)["stale"])[:2] == [
        ("web/ingest", new, "new: data/new.jsonl"),
        ("web/filter", new, "waits for web/ingest"),
    ]
    assert observed(instance, "shards", new) == {"stale": "new: data/new.jsonl"}

    web.delete("data/new.jsonl")
    watcher.observe()
    assert not any(assert_agreement(web, instance))
    assert (observed(instance)["status"], watcher.said) == ("Everything is up to date.",) * 2
    assert (materializations(instance, "publish"), web.published()) == (1, before)


def test_a_new_threshold_shows_as_soon_as_the_recipe_is_loaded(web, instance):
    recipe(web, min_chars=20)
    assets = {asset for asset, _ in shown(web, instance).stale}
    assert assets == {"web/filter", "web/shards", "web/export", "web/publish"}
    Watcher(web, instance).observe()
    assert_agreement(web, instance)
    assert rows(observed(instance)["stale"])[0][2] == "filter.length.min_chars changed from 10 to 20"


def test_looking_asks_no_model_and_writes_nothing(project, instance, model):
    project.write("data/a.jsonl", docs("a", 1))
    project.recipe({"web": {"source": "data", "qa": {"model": "m"}}}, models={"m": model.settings}, partitions=1)
    project.run()
    project.write("data/b.jsonl", docs("b", 1))
    before = {path: path.stat().st_mtime_ns for path in project.out.rglob("*")}
    Watcher(project, instance).observe()
    assert ("web/qa", "0") in assert_agreement(project, instance).stale
    assert (len(model.requests), {path: path.stat().st_mtime_ns for path in project.out.rglob("*")}) == (1, before)


def test_observe_needs_no_sensor_and_finds_a_lost_shard(web, instance):
    web.shards()[0].unlink()
    assert implicit_job(web, instance).execute_in_process(QUIET, instance, asset_selection=[key("source")]).success
    assert {asset for asset, _ in assert_agreement(web, instance).stale} == {"web/shards", "web/export", "web/publish"}


def test_a_source_that_is_gone_shows_on_the_publish_until_it_is_back(web, instance):
    watcher = Watcher(web, instance)
    (web.folder / "data").rename(web.folder / "away")
    watcher.observe()
    assert ("web/publish", None) in shown(web, instance).stale
    assert 'no file matches "data"' in observed(instance)["status"]
    assert 'no file matches "data"' in watcher.said
    (web.folder / "away").rename(web.folder / "data")
    watcher.observe()
    assert not any(assert_agreement(web, instance))


def test_a_new_database_or_a_run_elsewhere_is_caught_up_with(web):
    with dg.instance_for_test() as other:
        watcher = Watcher(web, other)
        watcher.observe()
        assert not any(assert_agreement(web, other))
        web.write("data/a.jsonl", docs("a", 6))
        watcher.observe()
        web.build()
        watcher.observe()
        assert not any(assert_agreement(web, other))
        assert other.get_latest_materialization_event(key("filter")).asset_materialization.metadata[
            "total_rows"
        ] == dg.MetadataValue.int(16)


def test_a_lost_file_is_noticed_with_no_other_change(web, instance, monkeypatch):
    monkeypatch.setattr(observer_sensor, "RECHECK_SECONDS", 0)
    monkeypatch.setattr(observer_sensor, "RECHECK_PAUSE_FACTOR", 0)
    watcher = Watcher(web, instance)
    watcher.observe()
    web.shards()[0].unlink()
    watcher.observe()
    assert ("web/publish", None) in assert_agreement(web, instance).stale


def test_a_change_is_marked_while_a_run_is_in_progress(web, instance):
    watcher = Watcher(web, instance)
    watcher.observe()
    run = instance.create_run_for_job(watcher.repository.get_job("dj_web_catch_up"))
    web.write("data/new.jsonl", docs("new", 1))
    watcher.observe()
    assert shown(web, instance).stale >= stale_by_status(web) != set()
    instance.report_run_canceled(run)
    watcher.observe()
    assert_agreement(web, instance)


def test_a_backfill_of_some_partitions_computes_no_others(web, instance):
    web.write("data/new.jsonl", docs("new", 1))
    before, options = stale_by_status(web), {"asset_selection": [key("publish")], "raise_on_error": False}
    result = implicit_job(web, instance).execute_in_process(QUIET, instance, tags={"dagster/backfill": "b"}, **options)
    assert ("has stale inputs" in _failure(result), stale_by_status(web)) == (True, before)


def test_runs_of_one_partition_explain_themselves_from_that_partition(project, instance):
    def write_recipe(min_chars):
        plain = {"source": SOURCE, "filter": [{"length": {"min_chars": min_chars}}]}
        blends = {"mix": {"train": {"blend": ["web", "plain"]}}}
        project.recipe({"web": {"source": SOURCE, "dedup": "exact"}, "plain": plain}, blends=blends, partitions=4)

    for name in "abc":
        project.write(f"data/{name}.jsonl", docs(name, 5))
    write_recipe(10)
    build(project)
    write_recipe(20)
    assert all(run.ok for run in Watcher(project, instance, backfill_policy=one_a_run()).runs())
    assert not stale_by_status(project)


def test_the_store_is_asked_only_after_a_change(web, instance, monkeypatch):
    watcher = Watcher(web, instance)
    watcher.observe()
    monkeypatch.setattr(StoredResults, "_load_records", lambda *arguments: pytest.fail("it looked up a result"))
    watcher.observe()
    assert watcher.said == "Everything is up to date."


@pytest.mark.parametrize("limit", [(tick_limits, "MAX_LOOKUPS_PER_TICK", 5), (observer_sensor, "LOOK_SECONDS", 0)])
def test_a_large_store_or_a_slow_listing_is_looked_at_by_a_run(web, instance, monkeypatch, limit):
    monkeypatch.setattr(*limit)
    web.write("data/new.jsonl", docs("new", 1))
    watcher = Watcher(web, instance)
    assert list(map(watcher.execute, watcher.observe())) == [Ran("dj_web_survey", "")]
    assert assert_agreement(web, instance).stale
    monkeypatch.setattr(observer_sensor, "LOOK_PAUSE_FACTOR", 100_000)
    assert not watcher.observe()
    assert "has looked at the store. The next look is in" in watcher.said


def test_a_slow_listing_is_made_less_often(web, instance, monkeypatch):
    monkeypatch.setattr(observer_sensor, "LOOK_PAUSE_FACTOR", 100_000)
    watcher = Watcher(web, instance)
    watcher.observe()
    monkeypatch.setattr(sources, "list_source", lambda *arguments: pytest.fail("it listed the source"))
    watcher.observe()
    assert watcher.said.startswith("Everything is up to date. The next look is in ")


def test_a_tick_that_runs_out_of_time_is_continued_by_the_next(web, instance, monkeypatch):
    web.write("data/new.jsonl", docs("new", 1))
    watcher = Watcher(web, instance)
    with monkeypatch.context() as patch:
        patch.setattr(observer_sensor, "REPORT_SECONDS", -1)
        watcher.observe()
    assert ("web/publish", None) in shown(web, instance).stale
    watcher.observe()
    assert_agreement(web, instance)


def by_command(project, instance):
    said = project.cli("run")
    return said.err if said.code else None


def _failure(result):
    events = result.get_step_failure_events()
    return events[0].step_failure_data.user_failure_data.description if events else None


def by_catch_up_job(project, instance):
    job = Watcher(project, instance).repository.get_job("dj_web_catch_up")
    return _failure(job.execute_in_process(QUIET, instance, raise_on_error=False))


def by_range(project, instance):
    job = Watcher(project, instance).repository.get_job("dj_web_materialize")
    return _failure(job.execute_in_process(QUIET, instance, tags=ALL, raise_on_error=False))


def by_materialize_unsynced(project, instance):
    job = implicit_job(project, instance)
    return _failure(job.execute_in_process(QUIET, instance, asset_selection=[key("publish")], raise_on_error=False))


@pytest.mark.parametrize("run", [by_command, by_catch_up_job, by_range, by_materialize_unsynced])
def test_a_broken_file_fails_its_own_partition_until_it_is_gone(web, instance, run):
    web.write("data/new.jsonl", docs("new", 1))
    web.write("data/bad.jsonl.gz", BROKEN)
    bad = partition_of(web, "data/bad.jsonl.gz")
    assert bad != partition_of(web, "data/new.jsonl")
    assert "data/bad.jsonl.gz: " in run(web, instance)
    in_ui = assert_agreement(web, instance)
    assert ("web/ingest", bad) in in_ui.failed
    assert {partition for _, partition in in_ui.stale | in_ui.failed} == {bad, None}

    web.delete("data/bad.jsonl.gz")
    assert run(web, instance) is None
    assert not any(assert_agreement(web, instance))
    assert len(web.samples()) == 16
    with graphql_of(web, instance) as ask:
        for partition in "0123":
            node = ask(PARTITION, asset={"path": ["web", "ingest"]}, key=partition)["assetNodeOrError"]
            assert node["latestRunForPartition"] != {"status": "FAILURE"}


def test_the_catch_up_job_makes_the_checks_of_what_it_publishes(web, instance, monkeypatch):
    monkeypatch.setenv("DJ_VERIFY", "1")
    web.write("data/new.jsonl", docs("new", 1))
    assert by_catch_up_job(web, instance) is None
    shrink, verify = (
        instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key("publish"), name)).evaluation
        for name in ("shrink", "verify")
    )
    assert (shrink.metadata["rows"].value, verify.passed) == (16, True)
    assert str(web.version()).endswith(verify.metadata["version"].value)


def test_a_run_with_nothing_to_do_clears_a_failure_and_the_next_does_not_import_dagster(web, instance):
    web.write("data/bad.jsonl.gz", BROKEN)
    assert web.cli("run").code == 2
    web.delete("data/bad.jsonl.gz")
    assert "Nothing was stale" in web.cli("run").err
    assert not any(assert_agreement(web, instance))
    said = web.shell("python", "-X", "importtime", "-m", "dj_assets", "run", web.path)
    imported = {line.rpartition("|")[2].strip() for line in said.err.splitlines()}
    assert said.code == 0
    assert "yaml" in imported
    assert imported.isdisjoint({"dagster", "polars", "pyarrow", "numpy"})


def test_each_broken_file_is_named_also_in_the_sensors_tick(web, instance):
    names = ["data/bad.jsonl.gz", "data/torn.jsonl.gz"]
    for name in names:
        web.write(name, BROKEN)
    assert len({partition_of(web, name) for name in names}) == 2
    watcher = Watcher(web, instance)
    assert [run.ok for run in watcher.runs()] == [False]
    assert all(f"{name}: " in watcher.said for name in names)


def test_one_new_file_among_256_partitions_reports_only_its_own(project, instance):
    for name in "abc":
        project.write(f"data/{name}.jsonl", docs(name, 5))
    project.recipe({"web": {"source": SOURCE}}, partitions=256)
    project.run()
    project.write("data/new.jsonl", docs("new", 1))
    project.run()
    assert materializations(instance, "shards") == 257
    project.write("data/a.jsonl", docs("a", 6))
    Watcher(project, instance).observe()
    assert len(assert_agreement(project, instance).stale) == 4


def test_partitions_that_a_merge_left_as_they_were_are_fresh_after_the_run(web, instance):
    recipe(web, dedup="exact")
    web.run()
    web.write("data/new.jsonl", docs("new", 1))
    Watcher(web, instance).observe()
    assert len({partition for asset, partition in assert_agreement(web, instance).stale if asset == "web/dedup"}) > 1
    assert by_materialize_unsynced(web, instance) is None
    assert not any(assert_agreement(web, instance))


def test_status_calls_partitions_as_dagster_does(project, monkeypatch):
    def partitions():
        return json.loads(project.cli("status", "--json").out)["datasets"]["web"]["stages"]["ingest"]["partitions"]

    for day in ("mon", "tue"):
        project.write(f"data/{day}/a.jsonl", docs(day, 1))
    project.recipe({"web": {"source": "data", "partition_by": "folder"}}, partitions=1)
    assert partitions() == ["data/mon", "data/tue"]
    assert "data/mon,data/tue" in project.cli("status").out
    monkeypatch.setenv("DJ_PARTITIONS", "static")
    assert partitions() == [0]


def test_the_partition_of_any_file_can_be_found(project, instance, monkeypatch):
    names = [f"data/{number}.jsonl" for number in range(60)]
    for name in names:
        project.write(name, docs(name, 1))
    project.recipe({"web": {"source": SOURCE}}, partitions=2)
    watcher, pieces = Watcher(project, instance), project.plan().sources.pieces("web")
    expected = [(piece.spans[0].file.name, str(piece.partition)) for piece in pieces]
    watcher.observe()
    assert rows(observed(instance)["partition_of_each_file"]) == expected
    in_first = [name for name, partition in expected if partition == "0"]
    assert observed(instance, partition="0")["files_in_partition"].split(", ") == in_first

    monkeypatch.setattr(source_metadata, "FILES_IN_SUMMARY", 50)
    project.delete(names[0])
    watcher.observe()
    assert "The job dj_web_find_file" in observed(instance)["partition_of_each_file"]
    job = watcher.repository.get_job("dj_web_find_file")
    run_id = job.execute_in_process({"file": "/59."}, instance).run_id
    said = [entry.user_message for entry in instance.all_logs(run_id) if not entry.is_dagster_event]
    assert said == [f"data/59.jsonl is in partition {expected[59][1]} of web."]
    result = job.execute_in_process({"file": "absent"}, instance, raise_on_error=False)
    assert _failure(result) == 'No source file has "absent" in its path.'
