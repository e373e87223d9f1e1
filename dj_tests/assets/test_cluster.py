"""deploy/ on a real API server, with Postgres and MinIO. Each container's command runs as a local process."""

import json
import os
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import pytest
import yaml
from dagster._core.storage.compute_log_manager import ComputeIOType

from dj_tests.cluster import kubernetes, postgres
from dj_tests.project import Project, docs
from dj_tests.servers import free_port, graphql, listens, serving, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
PASSWORD = "for-tests-only"
GPU = "nvidia.com/gpu"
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


def test_the_helm_values_configure_the_same_queue():
    values = yaml.safe_load((DEPLOY / "helm/values.yaml").read_text())
    queue = values["dagsterDaemon"]["runCoordinator"]["config"]["customRunCoordinator"]
    base = yaml.safe_load((DEPLOY / "base/dagster.yaml").read_text())["run_coordinator"]
    assert queue["config"]["gpu_runs"] == base["config"]["gpu_runs"]
    with dg.instance_for_test({"run_coordinator": queue}) as instance:
        assert instance.get_concurrency_config().run_queue_config.max_concurrent_runs == 32


def deploy(cluster, project, postgres_port, code_port):
    """The base, with what a user's overlay would have, and the addresses and the pace of this machine."""
    instance = yaml.safe_load((DEPLOY / "base/dagster.yaml").read_text())
    instance["run_launcher"]["config"]["load_incluster_config"] = False  # `Cluster.pod` has the token elsewhere.
    instance["run_monitoring"]["poll_interval_seconds"] = 5
    instance["concurrency"]["pools"]["default_limit"] = 1
    overlay = Project(cluster.folder / "overlay")
    overlay.write("dagster.yaml", yaml.safe_dump(instance))
    workspace = (DEPLOY / "base/workspace.yaml").read_text()
    overlay.write("workspace.yaml", workspace.replace("code-server", "127.0.0.1").replace("4000", str(code_port)))
    files = ["recipe.yaml", "cluster_rules.py", "config.json"]
    for name in files:
        overlay.write(name, (project.folder / name).read_text())
    settings = ["DAGSTER_PG_HOST=127.0.0.1", f"DAGSTER_PG_PORT={postgres_port}", "OUT=s3://bucket/out"]
    credentials = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("AWS_")]
    kustomization = {
        "namespace": "dj-assets",
        "resources": [os.path.relpath(DEPLOY / "base", overlay.folder)],
        "generatorOptions": {"disableNameSuffixHash": True},
        "configMapGenerator": [
            {"name": "dagster-instance", "behavior": "merge", "files": ["dagster.yaml", "workspace.yaml"]},
            {"name": "recipe", "behavior": "replace", "files": files},
            {"name": "settings", "behavior": "merge", "literals": settings},
        ],
        "secretGenerator": [
            {"name": "postgres", "literals": [f"postgresql-password={PASSWORD}"]},
            {"name": "credentials", "literals": credentials},
        ],
    }
    overlay.write("kustomization.yaml", yaml.safe_dump(kustomization))
    cluster.kubectl("apply", "--kustomize", overlay.folder)


class Node(ExitStack):
    """Runs each Job that appears, and reports how it ends. The first that has a GPU hangs."""

    def __init__(self, cluster):
        super().__init__()
        self.cluster, self.jobs, self.running, self.hung, self.most_at_once = cluster, {}, {}, None, 0
        self.has_hung = cluster.folder / "hung"

    def attend(self):
        for job in self.cluster.get("jobs").get("items", ()):
            if (name := job["metadata"]["name"]) not in self.jobs:
                self._start(name, job["spec"]["template"])
        self.most_at_once = max(self.most_at_once, len(self.running))
        for name, process in list(self.running.items()):
            if process.poll() is not None:
                assert process.returncode == 0 or name == self.hung
                self.cluster.set_status(name, active=0, **{"failed" if process.returncode else "succeeded": 1})
                del self.running[name]

    def _start(self, name, template):
        self.cluster.admits(template)
        self.jobs[name], (command, options) = template["spec"]["containers"][0], self.cluster.pod(name, template)
        if GPU in self.jobs[name]["resources"]["limits"] and not self.hung:
            self.hung, options["env"]["HANG"] = name, str(self.has_hung)
        self.running[name] = self.enter_context(subprocess.Popen(command, **options))
        self.callback(self.running[name].kill)
        self.cluster.set_status(name, active=1, startTime=f"{datetime.now(UTC):%FT%TZ}")


@pytest.mark.long
def test_jobs_that_share_only_a_bucket_give_one_machines_result_though_one_is_killed(cluster, project, bucket):
    for name in "abcd":
        rows = [*docs(name, 4), *docs("all", 3)]
        bucket.pipe_file(f"bucket/web/{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())
    project.write("cluster_rules.py", RULE)
    project.write("config.json", "{}")
    web = {"source": "s3://bucket/web", "filter": "cluster_rules:Scored", "dedup": "exact"}
    project.recipe({"web": web}, output="${OUT:-out}", partitions=2, watch={"interval": 3})
    url, code_port = f"http://127.0.0.1:{(web_port := free_port())}", free_port()

    def runs():
        return graphql(url, RUNS)["runsOrError"]["results"][::-1]

    with ExitStack() as stack:

        def start(name, ready):
            swaps = {"0.0.0.0": "127.0.0.1", "3000": str(web_port), "4000": str(code_port)}
            command, options = cluster.pod(name, cluster.get("deployment", name)["spec"]["template"], swaps)
            return stack.enter_context(serving(command, ready, **options))

        deploy(cluster, project, stack.enter_context(postgres(PASSWORD)), code_port)
        start("code-server", lambda: listens(code_port))
        start("webserver", f"{url}/server_info")
        # As the UI does it. The sensor waits for the backfill, and goes on from there.
        what = {"assetSelection": [{"path": ["web", "ingest"]}], "partitionNames": ["0", "1"]}
        assert graphql(url, BACKFILL, what=what)["launchPartitionBackfill"]["__typename"] == "LaunchBackfillSuccess"
        daemon, node = start("daemon", lambda: True), stack.enter_context(Node(cluster))

        wait_until(lambda: node.attend() or node.has_hung.exists(), 300, pause=2)
        assert sorted(run["status"] for run in runs()[2:]) == ["QUEUED", "STARTED"]  # The pool has one GPU.
        node.running[node.hung].kill()
        wait_until(lambda: node.attend() or (bucket.exists("bucket/out/web.yaml") and not node.running), 600, pause=2)
        assert "Traceback" not in daemon()
        ended = runs()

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
    project.build()
    alone = project.published()
    assert alone == {path: bucket.cat_file(f"bucket/out/{path}") for path in alone}
    assert len(project.samples()) == 14
