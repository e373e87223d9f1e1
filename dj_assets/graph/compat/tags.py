"""The tags that Dagster itself sets and reads, on runs and on asset events."""

from collections.abc import Mapping
from typing import NamedTuple

import dagster as dg

PARTITION_TAG = "dagster/partition"
RANGE_START_TAG = "dagster/asset_partition_range_start"
RANGE_END_TAG = "dagster/asset_partition_range_end"
BACKFILL_TAG = "dagster/backfill"
SENSOR_TAG = "dagster/sensor_name"
SCHEDULE_TAG = "dagster/schedule_name"
AUTO_MATERIALIZE_TAG = "dagster/auto_materialize"
RETRY_NUMBER_TAG = "dagster/retry_number"

DATA_VERSION_TAG = "dagster/data_version"
NO_DATA_VERSION = "INITIAL"
"""What Dagster takes for the data version of an asset that has none."""


class InputVersion(NamedTuple):
    """What a materialization records about one of its dependencies."""

    data_version: str
    event_id: int | None
    """The id of the dependency's event that was used. With None, Dagster sees no change in a partitioned dependency."""


def provenance_tags(data_version: str, code_version: str, inputs: Mapping[dg.AssetKey, InputVersion]) -> dict[str, str]:
    """Return the tags from which Dagster decides whether a materialization is stale.

    Dagster adds them to the materializations that it reports itself, but not to those that we report.
    """
    tags = {
        DATA_VERSION_TAG: data_version,
        "dagster/code_version": code_version,
        "dagster/data_version_is_user_provided": "true",
    }
    for asset, version in inputs.items():
        name = asset.to_user_string()
        tags[f"dagster/input_data_version/{name}"] = version.data_version
        tags[f"dagster/input_event_pointer/{name}"] = "NULL" if version.event_id is None else str(version.event_id)
    return tags
