"""deploy/base on a real API server. Its servers and the Jobs that they create run as local processes."""

import os
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import yaml

from dj_tests.cluster import postgres
from dj_tests.project import Project
from dj_tests.servers import free_port, listens, serving, wait_until

DEPLOY = Path(__file__).parents[1] / "deploy"
PASSWORD = "for-tests-only"
GPU = "nvidia.com/gpu"
OUTPUT = "bucket/out"


class Deployment(ExitStack):
    """`start` applies the manifests with the project's files, and starts Postgres and the code server."""

    def __init__(self, cluster, project, *settings):
        super().__init__()
        self.cluster = cluster
        self.project = project
        self.settings = settings
        self.code_port = free_port()
        self.web_port = free_port()
        self.url = f"http://127.0.0.1:{self.web_port}"

    def start(self):
        self._apply(self.enter_context(postgres(PASSWORD)))
        self.cluster.try_kubectl("create", "serviceaccount", "default")  # A controller would.
        self.cluster.kubectl("delete", "jobs", "--all")
        self._serve("code-server", lambda: listens(self.code_port))

    def start_webserver(self):
        self._serve("webserver", f"{self.url}/server_info")

    def start_daemon(self):
        """Gives the node that runs its Jobs, and a function that reads its output."""
        output = self._serve("daemon", lambda: True)
        return self.enter_context(Node(self.cluster)), output

    def _serve(self, name, ready):
        swaps = {"0.0.0.0": "127.0.0.1", "3000": str(self.web_port), "4000": str(self.code_port)}
        command, options = self.cluster.pod(name, self.cluster.get("deployment", name)["spec"]["template"], swaps)
        return self.enter_context(serving(command, ready, **options))

    def _apply(self, postgres_port):
        """The base, with what a user's overlay would have, and the addresses and the pace of this machine."""
        instance = yaml.safe_load((DEPLOY / "base/dagster.yaml").read_text())
        instance["run_launcher"]["config"]["load_incluster_config"] = False  # `Cluster.pod` has the token elsewhere.
        instance["run_coordinator"]["config"]["dequeue_interval_seconds"] = 1
        instance["run_monitoring"]["poll_interval_seconds"] = 5
        instance["concurrency"]["pools"]["default_limit"] = 1
        overlay = Project(self.project.folder / "overlay")
        files = [path.name for path in self.project.folder.iterdir() if path.is_file()]
        for name in files:
            overlay.write(name, (self.project.folder / name).read_text())
        overlay.write("dagster.yaml", yaml.safe_dump(instance))
        workspace = (DEPLOY / "base/workspace.yaml").read_text().replace("code-server", "127.0.0.1")
        overlay.write("workspace.yaml", workspace.replace("4000", str(self.code_port)))
        settings = ["DAGSTER_PG_HOST=127.0.0.1", f"DAGSTER_PG_PORT={postgres_port}", f"OUT=s3://{OUTPUT}"]
        credentials = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("AWS_")]
        kustomization = {
            "namespace": "dj-assets",
            "resources": [os.path.relpath(DEPLOY / "base", overlay.folder)],
            "generatorOptions": {"disableNameSuffixHash": True},
            "configMapGenerator": [
                {"name": "dagster-instance", "behavior": "merge", "files": ["dagster.yaml", "workspace.yaml"]},
                {"name": "recipe", "behavior": "replace", "files": files},
                {"name": "settings", "behavior": "merge", "literals": [*settings, *self.settings]},
            ],
            "secretGenerator": [
                {"name": "postgres", "literals": [f"postgresql-password={PASSWORD}"]},
                {"name": "credentials", "literals": credentials},
            ],
        }
        overlay.write("kustomization.yaml", yaml.safe_dump(kustomization))
        self.cluster.kubectl("apply", "--kustomize", overlay.folder)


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
        for name, process in list(self.running.items()):
            if process.poll() is not None:
                assert process.returncode == 0 or name == self.hung
                self.cluster.set_status(name, active=0, **{"failed" if process.returncode else "succeeded": 1})
                del self.running[name]
        # Only now, since a Job may have ended and its successor appeared between two calls.
        self.most_at_once = max(self.most_at_once, len(self.running))

    def run_until_published(self, bucket):
        wait_until(lambda: self.attend() or (bucket.exists(f"{OUTPUT}/web.yaml") and not self.running), 600, pause=1)

    def _start(self, name, template):
        self.cluster.admits(template)
        self.jobs[name], (command, options) = template["spec"]["containers"][0], self.cluster.pod(name, template)
        if GPU in self.jobs[name]["resources"]["limits"] and not self.hung:
            self.hung, options["env"]["HANG"] = name, str(self.has_hung)
        self.running[name] = self.enter_context(subprocess.Popen(command, **options))
        self.callback(self.running[name].kill)
        self.cluster.set_status(name, active=1, startTime=f"{datetime.now(UTC):%FT%TZ}")
