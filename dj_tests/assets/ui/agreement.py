"""What `dj-assets status --json` and Dagster's GraphQL each call stale, in one form: (asset, partition or None)."""

import gzip
import json
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.test_utils import InProcessTestWorkspaceLoadTarget
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster_graphql.test.utils import execute_dagster_graphql

BROKEN = gzip.compress(b'{"text": "Cut short."}\n' * 100)[:-20]
NODES = """{
  assetNodes {
    assetKey {path} isMaterializable isPartitioned staleStatus partitionKeys
    assetPartitionStatuses {... on DefaultPartitionStatuses {failedPartitions materializingPartitions}}
  }
}"""
DETAILS = """query ($partitioned: [AssetKeyInput!]!, $all: [AssetKeyInput!]!) {
  assetNodes(assetKeys: $partitioned) {assetKey {path} staleStatusByPartition}
  assetsLatestInfo(assetKeys: $all) {
    assetKey {path} latestRun {id status endTime} latestMaterialization {runId timestamp}
  }
}"""
_LOCATIONS = count()


class Shown(NamedTuple):
    stale: set
    """Unsynced or missing."""
    failed: set
    """With None for an asset whose page tells of a failed run."""


def stale_by_status(project):
    said = project.cli("status", "--json")
    assert said.code == 0, said.err
    report = json.loads(said.out)
    return {
        (f"{name}/{stage}", key)
        for name, entry in (report["datasets"] | report["blends"]).items()
        for stage, found in entry["stages"].items()
        if found["stale"]
        for key in list(map(str, found["partitions"])) or [None]
    }


def shown_by(ask):
    """`ask` takes a GraphQL query and its variables."""
    nodes = {_name(node): node for node in ask(NODES)["assetNodes"] if node["isMaterializable"]}
    partitioned = [node["assetKey"] for node in nodes.values() if node["isPartitioned"]]
    details = ask(DETAILS, partitioned=partitioned, all=[node["assetKey"] for node in nodes.values()])
    stale = {(name, None) for name, node in nodes.items() if node["staleStatus"] != "FRESH"}
    failed = {(_name(info), None) for info in details["assetsLatestInfo"] if _tells_of_failure(info)}
    for detail in details["assetNodes"]:
        node = nodes[_name(detail)]
        statuses = zip(node["partitionKeys"], detail["staleStatusByPartition"], strict=True)
        stale |= {(_name(node), key) for key, status in statuses if status != "FRESH"}
        failed |= {(_name(node), key) for key in node["assetPartitionStatuses"]["failedPartitions"]}
        assert not node["assetPartitionStatuses"]["materializingPartitions"]
    return Shown(stale, failed)


def _name(node):
    return "/".join(node["assetKey"]["path"])


def _tells_of_failure(info):
    """As the UI decides it."""
    run, last = info["latestRun"], info["latestMaterialization"]
    if not run or run["status"] != "FAILURE":
        return False
    return not last or (last["runId"] != run["id"] and float(last["timestamp"]) <= run["endTime"] * 1000)


@contextmanager
def graphql_of(project, instance, code=None):
    """The webserver's own GraphQL, in this process, on the recipe as it is now or on `code` that defines `defs`."""
    code = code or f"from dj_assets import build_definitions\ndefs = build_definitions({str(project.path)!r})"
    file = project.write(f".dj-assets/location_{next(_LOCATIONS)}.py", code)  # Dagster loads each file only once.
    origin = InProcessCodeLocationOrigin(LoadableTargetOrigin(python_file=str(file), attribute="defs"))
    with WorkspaceProcessContext(instance, InProcessTestWorkspaceLoadTarget(origin)) as workspace:

        def ask(query, **variables):
            return execute_dagster_graphql(workspace.create_request_context(), query, variables).data

        yield ask


def shown(project, instance, code=None):
    with graphql_of(project, instance, code) as ask:
        return shown_by(ask)


def assert_agreement(project, instance, code=None):
    """Gives what is shown."""
    stale, in_ui = stale_by_status(project), shown(project, instance, code)
    assert in_ui.stale == stale
    assert in_ui.failed <= stale | {(asset, None) for asset, _ in stale}
    return in_ui
