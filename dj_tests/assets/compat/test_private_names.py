"""The private names and constants that `dj_assets.graph.compat` uses are still what it was written for."""

import inspect
import pkgutil
from importlib.metadata import version

import pytest

from dj_assets.graph.compat import definitions, runs, tags

STORAGE = "dagster._core.storage.event_log:SqliteEventLogStorage"
PARAMETERS = {
    "alembic.script:ScriptDirectory.from_config": "config",
    "dagster:AssetKey.to_python_identifier": "suffix",
    "dagster:AssetKey.to_user_string": "",
    "dagster:DagsterEvent.build_asset_materialization_planned_event": (
        "job_name step_key asset_materialization_planned_data"
    ),
    "dagster:DagsterInstance.add_backfill": "partition_backfill",
    "dagster:DagsterInstance.add_run_tags": "run_id new_tags",
    "dagster:DagsterInstance.get_backfills": "filters cursor limit status",
    "dagster:DagsterInstance.get_latest_storage_id_by_partition": "asset_key event_type partitions after_cursor",
    "dagster:DagsterInstance.get_records_for_run": "run_id cursor of_type limit ascending",
    "dagster:DagsterInstance.report_dagster_event": "dagster_event run_id log_level batch_metadata timestamp",
    "dagster:DagsterInstance.report_run_failed": "dagster_run message job_failure_data",
    "dagster:Definitions.resolve_job_def": "name",
    "dagster:PartitionsDefinition.subset_with_partition_keys": "partition_keys",
    "dagster:QueuedRunCoordinator.config_type": "",
    "dagster:QueuedRunCoordinator.from_config_value": "inst_data config_value",
    "dagster:QueuedRunCoordinator.submit_run": "context",
    "dagster._core.definitions.assets.graph.asset_graph_subset:AssetGraphSubset": (
        "partitions_subsets_by_asset_key non_partitioned_asset_keys"
    ),
    "dagster._core.events:AssetMaterializationPlannedData": "asset_key partition partitions_subset",
    "dagster._core.execution.backfill:PartitionBackfill.from_asset_graph_subset": (
        "backfill_id backfill_timestamp tags dynamic_partitions_store asset_graph_subset title description run_config"
    ),
    "dagster._core.remote_origin:GrpcServerCodeLocationOrigin.create_client": "",
    "dagster._core.utils:make_new_backfill_id": "",
    "dagster._grpc.client:DagsterGrpcClient.reload_code": "timeout",
    f"{STORAGE}._connect": "shard",
    f"{STORAGE}._event_to_row": "event",
    f"{STORAGE}._has_asset_key_index_cols_on_connection": "conn",
    f"{STORAGE}._store_asset_event_tags": "conn events event_ids",
    f"{STORAGE}.conn_string_for_shard": "shard_name",
    f"{STORAGE}.get_concurrency_keys": "",
    f"{STORAGE}.get_latest_asset_partition_materialization_attempts_without_materializations": (
        "asset_key after_storage_id"
    ),
    f"{STORAGE}.get_latest_tags_by_partition": (
        "asset_key event_type tag_keys asset_partitions before_cursor after_cursor"
    ),
    f"{STORAGE}.has_asset_key_col": "column_name",
    f"{STORAGE}.has_secondary_index": "name",
    f"{STORAGE}.has_table": "table_name",
    f"{STORAGE}.index_connection": "",
    f"{STORAGE}.initialize_concurrency_limit_to_default": "concurrency_key",
    f"{STORAGE}.run_connection": "run_id",
    f"{STORAGE}.store_event": "event",
}
PROPERTIES = [
    "dagster:DagsterEvent.step_failure_data",
    "dagster:DagsterEvent.step_output_data",
    "dagster:DagsterInstance.code_server_reload_timeout",
    "dagster:DagsterInstance.event_log_storage",
    "dagster:DagsterInstance.root_directory",
    "dagster:EventLogRecord.asset_materialization",
    "dagster:EventLogRecord.asset_observation",
    "dagster:JobDefinition.asset_layer",
    "dagster:QueuedRunCoordinator._instance",
    "dagster:SensorEvaluationContext.code_location_origin",
]
CONSTANTS = {
    "dagster._core.definitions.assets.job.asset_job:IMPLICIT_ASSET_JOB_NAME": definitions.IMPLICIT_ASSET_JOB,
    "dagster._core.definitions.data_version:DATA_VERSION_TAG": tags.DATA_VERSION_TAG,
    "dagster._core.definitions.data_version:DEFAULT_DATA_VERSION.value": tags.NO_DATA_VERSION,
    "dagster._core.definitions.output:DEFAULT_OUTPUT": definitions.OUTPUT_NAME,
    "dagster._core.storage.tags:ASSET_PARTITION_RANGE_END_TAG": tags.RANGE_END_TAG,
    "dagster._core.storage.tags:ASSET_PARTITION_RANGE_START_TAG": tags.RANGE_START_TAG,
    "dagster._core.storage.tags:AUTO_MATERIALIZE_TAG": tags.AUTO_MATERIALIZE_TAG,
    "dagster._core.storage.tags:BACKFILL_ID_TAG": tags.BACKFILL_TAG,
    "dagster._core.storage.tags:PARTITION_NAME_TAG": tags.PARTITION_TAG,
    "dagster._core.storage.tags:RETRY_NUMBER_TAG": tags.RETRY_NUMBER_TAG,
    "dagster._core.storage.tags:SCHEDULE_NAME_TAG": tags.SCHEDULE_TAG,
    "dagster._core.storage.tags:SENSOR_NAME_TAG": tags.SENSOR_TAG,
}


def advice(name, change):
    package = name.partition(":")[0].partition(".")[0]
    return f"In {package} {version(package)}, {name} {change}. Adapt dj_assets/graph/compat, and then this test."


def resolve(name):
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        pytest.fail(advice(name, "is gone"), pytrace=False)


@pytest.mark.parametrize(("name", "expected"), PARAMETERS.items(), ids=PARAMETERS)
def test_a_private_function_has_the_same_parameters(name, expected):
    parameters = [parameter for parameter in inspect.signature(resolve(name)).parameters if parameter != "self"]
    assert parameters == expected.split(), advice(name, f"takes {parameters}")


@pytest.mark.parametrize("name", PROPERTIES)
def test_a_private_property_is_still_one(name):
    assert isinstance(resolve(name), property), advice(name, "is not a property")


@pytest.mark.parametrize(("name", "ours"), CONSTANTS.items(), ids=CONSTANTS)
def test_a_private_constant_has_the_value_that_we_copied(name, ours):
    assert resolve(name) == ours, advice(name, f"is not {ours!r}")


def test_the_log_manager_that_captures_nothing_is_where_we_say():
    name = "{module}:{class}".format_map(runs.NO_OUTPUT_CAPTURE)
    assert inspect.isclass(resolve(name)), advice(name, "is not a class")
