"""The tags by which Dagster's UI is made to call "unsynced" exactly what the store calls stale.

Dagster calls a partition unsynced if its asset has a new code version, or if a direct dependency has had a new data
version since an event that the materialization points at. It passes nothing on to the assets further down. So:

- A step's code version covers the settings of all steps above it.
- Every step depends directly on its dataset's observable source. A partition of the source has a data version, its
  *mark*, only while something that depends on it is stale.
- A materialization points at the start of the source's history, and so is unsynced for as long as there is a mark.
  One that is fresh in spite of a mark is reported again, pointing past it.
- Other dependencies between steps are kept out of the comparison, since a new input often leaves a result as it was.
"""

from collections.abc import Mapping
from typing import NamedTuple

import dagster as dg

from dj_assets.engine.step import PieceStep, Step
from dj_assets.graph.compat import DATA_VERSION_TAG
from dj_assets.graph.layout import Layout
from dj_assets.publish.step import PublishStep
from dj_assets.store.hashing import hash_json

BEFORE_ALL_MARKS = 1
"""The id of Dagster's first event, which is never a mark: only what has been materialized is marked."""
STAMP_TAG = "dj_assets/stamp"
NO_VERSION = "INITIAL"
"""What Dagster takes for the data version of an asset that has none."""
MARK_PREFIX = "stale since event "


class Stamp(NamedTuple):
    """What one materialization was reported with.

    It is a partition's data version, because that is the one tag that Dagster looks up for all partitions at once.
    """

    code: str
    results: str
    """A hash of the fingerprints of its results."""
    inputs: str
    """A hash of the data versions of the dependencies that have no partitions."""
    pointer: int
    """The event of the source that it points at."""

    def __str__(self) -> str:
        return ".".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "Stamp":
        """A data version from elsewhere, such as an earlier release, gives a stamp that matches nothing."""
        parts = text.split(".")
        if len(parts) != len(cls._fields) or not parts[-1].isdecimal():
            return cls("", "", "", BEFORE_ALL_MARKS)
        code, results, inputs, pointer = parts
        return cls(code, results, inputs, int(pointer))

    def is_marked_by(self, mark: int | None) -> bool:
        return mark is not None and self.pointer <= mark

    def is_clear_of(self, mark: int | None) -> bool:
        return self.pointer == BEFORE_ALL_MARKS if mark is None else self.pointer > mark


def mark_tags(mark: int | None) -> dict[str, str]:
    """A mark is the id of the source's last event before it, which makes it unlike any earlier one."""
    return {} if mark is None else {DATA_VERSION_TAG: f"{MARK_PREFIX}{mark}"}


def mark_of(observation: dg.AssetObservation) -> int | None:
    number = observation.tags.get(DATA_VERSION_TAG, "").removeprefix(MARK_PREFIX)
    return int(number) if number.isdecimal() else None


def input_versions(instance: dg.DagsterInstance, layout: Layout, step: Step) -> dict[dg.AssetKey, str]:
    """The data versions that Dagster compares by value: those of merges, of publishes and of other people's assets."""
    merges = [layout.names.step_key(dep) for dep in step.deps if not isinstance(dep, PieceStep)]
    versions = {}
    for key in (*merges, *layout.outside_keys(step)):
        event = instance.get_latest_materialization_event(key)
        if event is None and key not in merges:
            event = next((record.event_log_entry for record in instance.fetch_observations(key, 1).records), None)
        tags = event.tags if event else None
        versions[key] = (tags or {}).get(DATA_VERSION_TAG, NO_VERSION)
    return versions


def hash_versions(versions: Mapping[dg.AssetKey, str]) -> str:
    return hash_json(list(versions.values()))[:8]


def provenance_tags(layout: Layout, step: Step, stamp: Stamp, versions: Mapping[dg.AssetKey, str]) -> dict[str, str]:
    if isinstance(step, PieceStep):
        data_version = str(stamp)
    elif isinstance(step, PublishStep):
        data_version = stamp.results
    else:  # A new one would make every partition below the merge unsynced, also those that it did not change.
        data_version = stamp.code
    tags = {
        DATA_VERSION_TAG: data_version,
        STAMP_TAG: str(stamp),
        "dagster/code_version": stamp.code,
        "dagster/data_version_is_user_provided": "true",
    }
    source = layout.source_key(step.name)
    for dep in layout.deps(step):
        name = dep.asset_key.to_user_string()
        tags[f"dagster/input_data_version/{name}"] = versions.get(dep.asset_key, NO_VERSION)
        # Dagster finds no change in a partitioned dependency that has no pointer.
        tags[f"dagster/input_event_pointer/{name}"] = str(stamp.pointer) if dep.asset_key == source else "NULL"
    return tags
