"""Dagster's private parts still do what `dj_assets.graph.compat` relies on. These tests use no recipe.

How Dagster turns data versions into "unsynced" is tested through its GraphQL, in `dj_tests/assets/ui`.
"""

import json
import os
from contextlib import nullcontext
from types import SimpleNamespace

import dagster as dg
import pytest
import sqlalchemy
from alembic.script import ScriptDirectory
from dagster._core.definitions.data_version import extract_data_provenance_from_entry

from dj_assets.graph.compat import backfills, definitions, event_log, runs, tags
from dj_assets.graph.compat.alembic_scripts import cached_migration_scripts
from dj_assets.graph.compat.run_queue import pools_of_run
from dj_assets.graph.compat.sqlite import batched_events, fast_event_log
from dj_tests.watcher import QUIET, runs_of

ASSET = dg.AssetKey(["web", "ingest"])
OTHER_ASSET = dg.AssetKey(["web", "publish"])
PARTITIONS = dg.StaticPartitionsDefinition(["a", "b", "c"])
MATERIALIZATION = dg.DagsterEventType.ASSET_MATERIALIZATION


def run_op(instance, body):
    """Run `body(context)` as the only op of a job."""

    @dg.op
    def only_op(context):
        return body(context)

    @dg.job
    def job():
        only_op()

    return job.execute_in_process(QUIET, instance, raise_on_error=False)


def materialization(partition, data_version="1"):
    return dg.AssetMaterialization(ASSET, partition=partition, tags={tags.DATA_VERSION_TAG: data_version})


def test_an_unreported_output_lets_the_next_asset_run_and_is_no_materialization(instance):
    @dg.asset(key=ASSET, dagster_type=dg.Nothing)
    def first():
        yield definitions.unreported_output()

    @dg.asset(key=OTHER_ASSET, deps=[ASSET])
    def second() -> None: ...

    result = dg.materialize([first, second], run_config=QUIET, instance=instance)
    assert [event.asset_key for event in result.get_asset_materialization_events()] == [OTHER_ASSET]
    assert event_log.latest_observation(instance, ASSET) is None
    assert first.op.name == definitions.op_name_of(ASSET) == "web__ingest"


def test_an_observable_asset_may_have_dependencies_and_an_op_without_inputs():
    @dg.op(out=dg.Out(dg.Nothing))
    def observe():
        yield definitions.unreported_output()

    asset = definitions.observable_asset(dg.AssetSpec(ASSET, deps=["upstream"]), observe)
    node = dg.Definitions(assets=[asset]).resolve_asset_graph().get(ASSET)
    assert (node.is_observable, node.is_materializable, node.parent_keys) == (True, False, {dg.AssetKey("upstream")})


def test_an_op_sees_the_selection_and_the_executor_of_its_run():
    seen = []

    @dg.asset(key=ASSET)
    def first(context: dg.OpExecutionContext) -> None:
        seen.append((set(definitions.assets_in_job(context.job_def)), definitions.runs_in_one_process(context.job_def)))

    @dg.asset(key=OTHER_ASSET)
    def second() -> None: ...

    job = definitions.resolve_job(dg.Definitions(assets=[first, second], jobs=[dg.define_asset_job("all_")]), "all_")
    job.execute_in_process(QUIET)
    job.execute_in_process(QUIET, asset_selection=[ASSET])
    assert seen == [({ASSET, OTHER_ASSET}, True), ({ASSET}, True)]
    assert not definitions.runs_in_one_process(job)
    assert definitions.runs_in_one_process(job.with_executor_def(dg.in_process_executor))


def test_a_backfill_policy_tells_its_number_of_partitions():
    assert definitions.max_partitions_per_run(runs_of(3)) == 3
    assert definitions.max_partitions_per_run(dg.BackfillPolicy.single_run()) is None


def test_a_sensor_context_without_a_code_server_is_not_reloaded(instance):
    with dg.build_sensor_context(instance) as context:
        assert context.code_location_origin is None
        definitions.reload_code_location(context)


def test_a_partition_that_a_resource_sets_in_memory_reaches_the_op_and_is_not_stored(instance):
    seen = []

    @dg.resource
    def choose_partition(context):
        runs.set_partition_in_memory(context.run, "b", {"extra": "tag"})

    @dg.asset(partitions_def=PARTITIONS, required_resource_keys={"choose_partition"})
    def partitioned(context) -> None:
        seen.append((context.partition_key, context.run.tags["extra"]))

    resources = {"choose_partition": choose_partition}
    result = dg.materialize([partitioned], run_config=QUIET, instance=instance, resources=resources)
    assert seen == [("b", "tag")]
    assert tags.PARTITION_TAG not in instance.get_run_by_id(result.run_id).tags


def test_a_run_tells_its_process_its_output_and_its_added_tags(instance):
    def body(context):
        runs.add_run_tags(instance, context.run_id, {"added": "yes"})
        return dg.Output(None, metadata={"answer": dg.MetadataValue.json({"a": [1]})})

    run_id = run_op(instance, body).run_id
    assert runs.process_id_of_run(instance, run_id) == os.getpid()
    assert runs.output_metadata(instance, run_id, "answer") == {"a": [1]}
    assert instance.get_run_by_id(run_id).tags["added"] == "yes"


@pytest.mark.parametrize(
    ("error", "descriptions", "is_interruption"),
    [
        (dg.Failure("It broke."), {"only_op": "It broke."}, False),
        (ValueError("a bug"), {}, False),
        (dg.DagsterExecutionInterruptedError(), {}, True),
    ],
)
def test_a_failed_run_tells_why(instance, error, descriptions, is_interruption):
    def body(context):
        raise error

    result = run_op(instance, body)
    assert runs.failure_descriptions(instance, result.run_id) == descriptions
    assert any(runs.is_interruption(event) for event in result.all_events if event.is_failure) == is_interruption


def test_a_run_that_never_started_has_no_process_and_can_be_failed(instance):
    run = instance.create_run_for_job(dg.GraphDefinition("empty").to_job())
    assert (runs.process_id_of_run(instance, run.run_id), pools_of_run(run)) == (None, ())
    runs.fail_run(instance, run, "It is gone.")
    assert instance.get_run_by_id(run.run_id).is_failure


def test_an_instance_tells_its_folder(tmp_path):
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides={"compute_logs": runs.NO_OUTPUT_CAPTURE}) as instance:
        assert runs.instance_folder(instance) == str(tmp_path)


def test_a_backfill_is_stored_with_its_partitions_and_tags(instance):
    partitioned = {ASSET: backfills.AssetPartitions(PARTITIONS, {"a", "c"})}
    backfill_id = backfills.start_backfill(instance, "Title", partitioned, [OTHER_ASSET], {"tag": "value"})
    [unfinished] = backfills.unfinished_backfills(instance)
    assert (unfinished.backfill_id, unfinished.job_name) == (backfill_id, None)
    assert set(unfinished.asset_selection) == {ASSET, OTHER_ASSET}
    stored = instance.get_backfill(backfill_id)
    assert set(stored.asset_backfill_data.target_subset.get_partitions_subset(ASSET).get_partition_keys()) == {"a", "c"}
    assert stored.tags == {"tag": "value"}


@pytest.mark.parametrize(
    ("pool", "own_tags", "expected"),
    [
        ("gpu", {}, {"container_config": {"name": "main", "image": "with-cuda"}}),
        ("gpu", {"dagster-k8s/config": "{}"}, {}),
        (None, {}, None),
    ],
)
def test_the_run_queue_is_configured_and_sees_the_pools_of_each_run(pool, own_tags, expected):
    @dg.op(pool=pool)
    def only_op(): ...

    @dg.job
    def job():
        only_op()

    config = {"gpu_runs": {"container_config": {"name": "main"}}, "gpu_image": "with-cuda"}
    settings = {
        "run_coordinator": {"module": "dj_assets.graph.coordinator", "class": "GpuRunCoordinator", "config": config},
        "concurrency": {"pools": {"default_limit": 2}},
    }
    with dg.instance_for_test(settings) as instance:
        run = instance.create_run_for_job(job, tags=own_tags, remote_job_origin=job_origin())
        queued = instance.run_coordinator.submit_run(SimpleNamespace(dagster_run=run))
        limits = {limit.name: limit.limit for limit in instance.event_log_storage.get_pool_limits()}
    assert queued.status == dg.DagsterRunStatus.QUEUED
    assert json.loads(queued.tags.get("dagster-k8s/config", "null")) == expected
    assert limits == ({"gpu": 2} if pool else {})


def job_origin():
    """A queued run has to say where its code is."""
    from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin

    return RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("location"), "repository"), "job")


def test_dagster_reads_our_provenance_tags_as_its_own(instance):
    inputs = {OTHER_ASSET: tags.InputVersion("v1", 7), dg.AssetKey("no_pointer"): tags.InputVersion("v2", None)}
    instance.report_runless_asset_event(dg.AssetMaterialization(ASSET, tags=tags.provenance_tags("d", "c", inputs)))
    provenance = extract_data_provenance_from_entry(instance.get_latest_materialization_event(ASSET))
    assert (provenance.code_version, provenance.is_user_provided) == ("c", True)
    for asset, version in inputs.items():
        assert (provenance.input_data_versions[asset].value, provenance.input_storage_ids[asset]) == version


def test_a_planned_partition_is_unfulfilled_until_it_is_materialized(instance):
    def body(context):
        context.log_event(materialization("a"))
        event_log.report_planned(instance, context, ASSET, "b")
        raise dg.Failure

    assert event_log.read_asset_summary(instance, ASSET) == (None, None)
    run_id = run_op(instance, body).run_id
    assert event_log.unfulfilled_plans(instance, ASSET) == {"b": run_id}
    assert instance.get_status_by_partition(ASSET, ["b"], PARTITIONS)["b"].value == "FAILED"
    instance.report_runless_asset_event(materialization("b"))
    assert event_log.unfulfilled_plans(instance, ASSET) == {}

    run_id = run_op(instance, lambda context: event_log.report_planned(instance, context, ASSET, None)).run_id
    summary = event_log.read_asset_summary(instance, ASSET)
    assert (summary.latest_materialization.partition, summary.unfulfilled_run_id) == ("b", run_id)


def test_the_latest_events_of_each_partition_can_be_read(instance, monkeypatch):
    monkeypatch.setattr(event_log, "IDS_PER_QUERY", 1)
    for partition, label in [("a", "old"), ("b", "only"), ("a", "new")]:
        instance.report_runless_asset_event(materialization(partition, label))
        instance.report_runless_asset_event(dg.AssetObservation(ASSET, label, partition=partition))
    assert event_log.data_versions_by_partition(instance, ASSET) == {"a": "new", "b": "only"}
    assert event_log.latest_materialization(instance, ASSET, "b").tags[tags.DATA_VERSION_TAG] == "only"
    assert event_log.latest_materialization(instance, ASSET).partition == "a"
    # `BEFORE_ALL_MARKERS` relies on ids that start at 1.
    assert event_log.latest_event_ids(instance, ASSET, MATERIALIZATION) == {"a": 5, "b": 3}
    assert event_log.latest_materialization_ids(instance, [ASSET, OTHER_ASSET]) == [5]
    observations = event_log.observations_with_ids(instance, ASSET, [6, 4])
    assert [observation.description for observation in observations] == ["only", "new"]
    assert event_log.latest_observation(instance, ASSET).description == "new"


def stored_rows(batch, speed_up):
    """Report three partitions, and return every row of the event log's index, without its times."""
    with dg.instance_for_test() as instance, speed_up(instance):
        with batch(instance):
            for partition in "ab":
                event_log.report_planned(instance, None, ASSET, partition)
                instance.report_runless_asset_event(materialization(partition))
        event_log.report_planned(instance, None, ASSET, "c")
        instance.report_runless_asset_event(materialization("c"))
        tables = sqlalchemy.MetaData()
        rows = {"run's own log": len(instance.all_logs(""))}
        with instance.event_log_storage.index_connection() as connection:
            tables.reflect(connection)
            for name, table in tables.tables.items():
                timed = ("timestamp", "event", "last_materialization", "migration_completed")
                columns = [column for column in table.columns if not column.name.endswith(timed)]
                rows[name] = connection.execute(sqlalchemy.select(*columns)).all()
        return rows


def test_fast_and_batched_writes_store_the_same_rows_as_dagster():
    expected = stored_rows(nullcontext, nullcontext)
    assert (len(expected["event_logs"]), len(expected["asset_event_tags"])) == (6, 3)
    assert stored_rows(batched_events, fast_event_log) == expected


def test_the_fast_event_log_opens_no_connection_for_an_event_and_is_undone_afterwards(instance):
    opened = []

    def count_connection(*arguments):
        opened.append(1)

    attributes = set(vars(instance.event_log_storage))
    with fast_event_log(instance), fast_event_log(instance):
        instance.report_runless_asset_event(materialization("a"))
        sqlalchemy.event.listen(sqlalchemy.Engine, "connect", count_connection)
        try:
            instance.report_runless_asset_event(materialization("b"))
        finally:
            sqlalchemy.event.remove(sqlalchemy.Engine, "connect", count_connection)
        with instance.event_log_storage.index_connection() as connection:
            assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
    assert not opened
    assert not {"_connect", "has_table"} & (set(vars(instance.event_log_storage)) - attributes)


def test_migration_scripts_are_read_once_for_each_folder(tmp_path, monkeypatch):
    folders = []
    original_init = ScriptDirectory.__init__

    def recording_init(self, folder, *arguments, **options):
        folders.append(folder)
        original_init(self, folder, *arguments, **options)

    monkeypatch.setattr(ScriptDirectory, "__init__", recording_init)
    unpatched = vars(ScriptDirectory)["from_config"]
    with cached_migration_scripts(), dg.DagsterInstance.local_temp(str(tmp_path)) as instance:
        run_op(instance, lambda context: None)
    assert folders
    assert len(folders) == len(set(folders))
    assert vars(ScriptDirectory)["from_config"] is unpatched
