"""The tags that make Dagster's UI call "unsynced" exactly what is stale: what has no up-to-date stored result.

Dagster calls a partition unsynced if its asset has a new code version, or if a direct dependency has had a new data
version since the event that the partition's materialization points at. Dagster passes nothing on to assets further
downstream. We work with that as follows:

- A step's code version covers the settings of all the steps before it.
- Every step depends directly on its dataset's source asset, which is observed and never materialized. A partition of
  the source has a data version only while something that depends on it is stale. We call that version a *marker*.
- A materialization normally points at the start of the source's history, so it is unsynced as long as there is a
  marker. One that is fresh in spite of a marker is reported again, pointing at an event after the marker.
- Dependencies between steps are kept out of the comparison, because a new input often leaves a result as it was.
"""

from collections.abc import Mapping
from typing import NamedTuple

import dagster as dg

from dj_assets.engine.step import PieceStep, Step
from dj_assets.graph.compat.event_log import latest_materialization, latest_observation
from dj_assets.graph.compat.tags import DATA_VERSION_TAG, NO_DATA_VERSION, InputVersion, provenance_tags
from dj_assets.graph.structure.recipe_graph import RecipeGraph
from dj_assets.publish.step import FinalStep
from dj_assets.store.hashing import hash_json

BEFORE_ALL_MARKERS = 1
"""The id of Dagster's first event. It is never a marker, because only what has been materialized gets marked."""
MARKER_PREFIX = "stale since event "
STAMP_TAG = "dj_assets/stamp"
INPUTS_HASH_CHARS = 8

Marker = int | None
"""The id of the source's last event before the marker was set, so no two are alike. None stands for no marker."""
DataVersions = Mapping[dg.AssetKey, str]


class VersionStamp(NamedTuple):
    """What one materialization was reported with. While its stamp would be the same, there is nothing to report.

    A stamp's text is a partition's data version, which is the one tag that Dagster can read for all partitions at once.
    """

    code_version: str
    results_hash: str
    """A hash of the fingerprints that the partition's results are stored under."""
    inputs_hash: str
    """A hash of the data versions of its unpartitioned dependencies."""
    source_event_id: int
    """The id of the source asset's event that the materialization points at."""

    def __str__(self) -> str:
        return ".".join(str(part) for part in self)

    @classmethod
    def parse(cls, text: str) -> "VersionStamp":
        """Read a stamp's text. Any other data version, such as an earlier release's, gives one that matches nothing."""
        parts = text.split(".")
        if len(parts) != len(cls._fields) or not parts[-1].isdecimal():
            return cls("", "", "", BEFORE_ALL_MARKERS)
        code_version, results_hash, inputs_hash, source_event_id = parts
        return cls(code_version, results_hash, inputs_hash, int(source_event_id))

    def is_unsynced_by(self, marker: Marker) -> bool:
        """Return whether this marker on the source makes Dagster show the materialization as unsynced."""
        return marker is not None and self.source_event_id <= marker

    def points_correctly_for(self, marker: Marker) -> bool:
        """Return whether the stamp points past the marker, or at the start if there is none, as a fresh one should."""
        if marker is None:
            return self.source_event_id == BEFORE_ALL_MARKERS
        return self.source_event_id > marker


def marker_tags(marker: Marker) -> dict[str, str]:
    """Return the tags of an observation that sets a marker, or that clears it if `marker` is None."""
    return {} if marker is None else {DATA_VERSION_TAG: f"{MARKER_PREFIX}{marker}"}


def parse_marker(observation: dg.AssetObservation) -> Marker:
    event_id = observation.tags.get(DATA_VERSION_TAG, "").removeprefix(MARKER_PREFIX)
    return int(event_id) if event_id.isdecimal() else None


def read_input_versions(instance: dg.DagsterInstance, graph: RecipeGraph, step: Step) -> DataVersions:
    """Return the data versions that Dagster compares by value: those of unpartitioned steps and of external assets."""
    versions = {}
    for dep in step.deps:
        if not isinstance(dep, PieceStep):
            key = graph.names.step_key(dep)
            versions[key] = _data_version(latest_materialization(instance, key))
    for key in graph.external_keys(step):
        versions[key] = _data_version(latest_materialization(instance, key) or latest_observation(instance, key))
    return versions


def hash_input_versions(versions: DataVersions) -> str:
    return hash_json(list(versions.values()))[:INPUTS_HASH_CHARS]


def materialization_tags(graph: RecipeGraph, step: Step, stamp: VersionStamp, versions: DataVersions) -> dict[str, str]:
    """Return the tags of a materialization with this stamp. `versions` comes from `read_input_versions`."""
    source_key = graph.source_key(step.name)
    inputs = {}
    for dep in graph.deps(step):
        # Without an event to point at, a partitioned dependency is left out of Dagster's comparison.
        event_id = stamp.source_event_id if dep.asset_key == source_key else None
        inputs[dep.asset_key] = InputVersion(versions.get(dep.asset_key, NO_DATA_VERSION), event_id)
    return provenance_tags(_choose_data_version(step, stamp), stamp.code_version, inputs) | {STAMP_TAG: str(stamp)}


def _choose_data_version(step: Step, stamp: VersionStamp) -> str:
    if isinstance(step, PieceStep):
        return str(stamp)
    if isinstance(step, FinalStep):
        return stamp.results_hash  # It changes just when the published data does, so users can trigger training on it.
    # A version that followed the result would unsync every partition downstream, even the unchanged ones.
    return stamp.code_version


def _data_version(event: dg.AssetMaterialization | dg.AssetObservation | None) -> str:
    if event is None or not event.tags:
        return NO_DATA_VERSION
    return event.tags.get(DATA_VERSION_TAG, NO_DATA_VERSION)
