"""deploy/ on a real API server, with Postgres and MinIO. Each container's command runs as a local process."""

import dagster as dg
import pytest
import yaml
from dagster._core.storage.compute_log_manager import ComputeIOType

from dj_assets.pipeline import build_pipelines, load_recipe
from dj_tests.cluster import kubernetes
from dj_tests.deployment import DEPLOY, GPU, OUTPUT, Deployment
from dj_tests.project import docs
from dj_tests.servers import graphql, wait_until
from dj_tests.web_servers import lines

BACKFILL = """mutation ($what: LaunchBackfillParams!) {launchPartitionBackfill(backfillParams: $what) {__typename}}"""
RUNS = "{runsOrError {... on Runs {results {id status assetSelection {path} tags {key value}}}}}"

# It names a local model, which is what asks for a GPU, and loads none. One Job is told to hang in it.
RULE = """
import os, pathlib, time
from dj_assets.filters import Filter

class Scored(Filter):
    models = ("model",)
    model: str = "./"

    def signal(self, text):
        if "HANG" in os.environ:
            pathlib.Path(os.environ["HANG"]).touch()
            time.sleep(600)
        return text.str.len_chars()

    def keep(self, chars):
        return chars > 20
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with kubernetes(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.mark.parametrize("overlay", ["gke", "base"])
def test_the_manifests_apply_and_expose_nothing(cluster, overlay):
    cluster.kubectl("apply", "--kustomize", DEPLOY / overlay)
    cluster.try_kubectl("create", "serviceaccount", "default")  # A controller would.
    for workload in cluster.get("deployments,statefulsets")["items"]:
        template = workload["spec"]["template"]
        template["spec"].setdefault("volumes", [{"name": "data", "emptyDir": {}}])  # Postgres's is from a claim.
        cluster.admits(template)
    assert {item["spec"].get("type") for item in cluster.get("services,ingresses")["items"]} == {"ClusterIP"}


def test_each_account_may_do_only_its_part(cluster):
    cluster.kubectl("apply", "--kustomize", DEPLOY / "base")
    deeds = ("create jobs", "delete jobs", "create pods", "get secrets", "update configmaps")

    def allowed(account):
        user = f"--as=system:serviceaccount:dj-assets:{account}"
        return [deed for deed in deeds if not cluster.try_kubectl("auth", "can-i", *deed.split(), user).returncode]

    accounts = ("daemon", "webserver", "code-server", "worker")
    assert list(map(allowed, accounts)) == [["create jobs", "delete jobs"], ["delete jobs"], [], []]


def test_gke_differs_only_in_its_logs_and_its_gpus_and_the_logs_reach_a_bucket(gcs, monkeypatch, tmp_path):
    base, gke = (yaml.safe_load((DEPLOY / name / "dagster.yaml").read_text()) for name in ("base", "gke"))
    logs, _ = gke.pop("compute_logs"), base.pop("compute_logs")
    del gke["run_coordinator"]["config"]["gpu_runs"]["pod_spec_config"]["node_selector"]
    assert gke == base
    logs["config"] |= {"local_dir": str(tmp_path), "bucket": "bucket"}
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "for-tests-only")
    with (
        dg.instance_for_test({"compute_logs": logs}) as instance,
        instance.compute_log_manager.open_log_stream(["run", "step"], ComputeIOType.STDERR) as stream,
    ):
        stream.write("said by a Job")
    assert b"said by a Job" in b"".join(gcs.cat(gcs.find("bucket/compute-logs")).values())


def write_sources(bucket):
    """Four files, with 19 distinct documents between them."""
    for name in "abcd":
        bucket.pipe_file(f"bucket/web/{name}.jsonl", lines([*docs(name, 4), *docs("all", 3)]))


def start_backfill(deployment, what):
    answer = graphql(deployment.url, BACKFILL, what=what)["launchPartitionBackfill"]
    assert answer["__typename"] == "LaunchBackfillSuccess"


def runs(deployment):
    """In the order in which they were made."""
    return graphql(deployment.url, RUNS)["runsOrError"]["results"][::-1]


def assert_published_as_by_one_machine(project, bucket):
    project.build()
    alone = project.published()
    assert alone == {path: bucket.cat_file(f"{OUTPUT}/{path}") for path in alone}


def test_the_jobs_that_the_api_server_accepts_publish_the_same_bytes_as_a_local_run(cluster, project, bucket):
    write_sources(bucket)
    web = {"source": "s3://bucket/web", "dedup": "exact"}
    project.recipe({"web": web}, output="${OUT:-out}", partitions=2, watch={"interval": 1})
    with Deployment(cluster, project) as deployment:
        deployment.start()
        node, daemon_output = deployment.start_daemon()
        node.run_until_published(bucket)
        assert "Traceback" not in daemon_output()

    assert len(node.jobs) == 6  # Two partitions before the merge and two after it, the merge, and the publish.
    assert_published_as_by_one_machine(project, bucket)
    assert len(project.samples()) == 19


@pytest.mark.long
def test_jobs_that_share_only_a_bucket_give_one_machines_result_though_one_is_killed(cluster, project, bucket):
    write_sources(bucket)
    project.write("cluster_rules.py", RULE)
    project.write("config.json", "{}")
    web = {"source": "s3://bucket/web", "filter": "cluster_rules:Scored", "dedup": "exact"}
    project.recipe({"web": web}, output="${OUT:-out}", partitions=2, watch={"interval": 3})

    with Deployment(cluster, project) as deployment:
        deployment.start()
        deployment.start_webserver()
        # As the UI does it. The sensor waits for the backfill, and goes on from there.
        what = {"assetSelection": [{"path": ["web", "ingest"]}], "partitionNames": ["0", "1"]}
        start_backfill(deployment, what)
        node, daemon_output = deployment.start_daemon()

        wait_until(lambda: node.attend() or node.has_hung.exists(), 300, pause=2)
        assert sorted(run["status"] for run in runs(deployment)[2:]) == ["QUEUED", "STARTED"]  # The pool has one GPU.
        node.running[node.hung].kill()
        node.run_until_published(bucket)
        assert "Traceback" not in daemon_output()
        ended = runs(deployment)

    seen = []
    for run in ended:
        container, tags = node.jobs[f"dagster-run-{run['id']}"], {tag["key"] for tag in run["tags"]}
        stages = " ".join(sorted(key["path"][1] for key in run["assetSelection"]))
        by = "backfill" if "dagster/backfill" in tags else "sensor"
        seen.append((by, stages, container["image"], container["resources"]["limits"].get(GPU), run["status"]))
    cpu, gpu = ("dj-assets:cpu", None, "SUCCESS"), ("dj-assets:cuda", "1")
    assert seen == [
        *[("backfill", "ingest", *cpu)] * 2,
        *[("sensor", "filter", *gpu, status) for status in ("FAILURE", "SUCCESS", "SUCCESS")],
        *[("sensor", "dedup_summary", *cpu)] * 2,
        ("sensor", "dedup_merge", *cpu),
        *[("sensor", "dedup export shards", *cpu)] * 2,
        ("sensor", "publish", *cpu),
    ]
    assert node.most_at_once == 2
    assert_published_as_by_one_machine(project, bucket)
    assert len(project.samples()) == 14


@pytest.mark.long
def test_a_backfill_runs_a_spread_merge_and_a_shuffle_as_separate_jobs(cluster, project, bucket):
    write_sources(bucket)
    web = {"source": "s3://bucket/web", "dedup": "exact", "shards": {"mix": "dataset", "max_samples": 5}}
    project.recipe({"web": web}, output="${OUT:-out}", partitions=2, spread_merges=True)
    steps = build_pipelines(load_recipe(project.path))["web"].steps
    with Deployment(cluster, project) as deployment:
        deployment.start()
        deployment.start_webserver()
        assets = [{"path": ["web", step.stage]} for step in steps]
        start_backfill(deployment, {"assetSelection": assets, "partitionNames": ["0", "1"]})
        node, daemon_output = deployment.start_daemon()
        node.run_until_published(bucket)
        assert "Traceback" not in daemon_output()
        ended = runs(deployment)

    assert {run["status"] for run in ended} == {"SUCCESS"}
    assert all("dagster/backfill" in {tag["key"] for tag in run["tags"]} for run in ended)
    selections = [{key["path"][1] for key in run["assetSelection"]} for run in ended]
    assert [selection for selection in selections if "dedup_match" in selection] == [{"dedup_match"}] * 2
    assert_published_as_by_one_machine(project, bucket)
    assert len(project.shards()) == 4
