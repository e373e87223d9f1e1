"""The pods' requests fit the nodes that deploy/gke/prepare.sh creates.

What a node offers to pods is worked out by the rules in GKE's page "About GKE node sizing".
"""

import re
import subprocess
from collections import Counter
from typing import NamedTuple

import pytest
import yaml
from dagster_k8s.container_context import K8sContainerContext
from dagster_k8s.job import UserDefinedDagsterK8sConfig
from kubernetes.utils import parse_quantity

from dj_assets.pipeline import load_recipe
from dj_tests.deployment import DEPLOY, GPU

GIB = 1 << 30
DISK = "ephemeral-storage"
INSTANCE = yaml.safe_load((DEPLOY / "gke/dagster.yaml").read_text())

MACHINES = {"e2-standard-4": (4, 16), "e2-standard-16": (16, 64), "g2-standard-8": (8, 32)}
"""Cores, and GiB of memory."""
RESERVED_CORES = [(1, 0.06), (1, 0.01), (2, 0.005), (float("inf"), 0.0025)]
"""6% of the first core, 1% of the next, and so on."""
RESERVED_GIB = [(4, 0.25), (4, 0.20), (8, 0.10), (112, 0.06), (float("inf"), 0.02)]
EVICTION_GIB = 100 / 1024
USABLE_SHARE = 0.94
"""Our allowance for what the kernel takes of the memory, and the system's partitions of the disk."""
SYSTEM_PODS = {"cpu": 1, "memory": 1.5 * GIB, DISK: GIB}
"""Our allowance on each node for GKE's own pods: logging, metrics, DNS, the network and Workload Identity."""
ADVISED_DISK = 100 * GIB
"""What the guide tells users to give each Job for a large dataset."""


def reserved(total, tiers):
    amount = 0
    for width, share in tiers:
        amount += min(total, width) * share
        total = max(0, total - width)
    return amount


def allocatable(cores, memory_gib, disk_gib):
    system_disk = min(0.5 * disk_gib, 0.35 * disk_gib + 6, 100)
    return {
        "cpu": cores - reserved(cores, RESERVED_CORES),
        "memory": (memory_gib * USABLE_SHARE - reserved(memory_gib, RESERVED_GIB) - EVICTION_GIB) * GIB,
        DISK: (disk_gib * USABLE_SHARE * 0.9 - system_disk) * GIB,  # Pods are evicted when a tenth is left.
    }


class Pod(NamedTuple):
    requests: dict
    spec: dict


def pod(resources, spec):
    quantities = resources.get("limits", {}) | resources["requests"]  # A limit stands in for a missing request.
    return Pod({name: float(parse_quantity(quantity)) for name, quantity in quantities.items()}, spec)


class Pool:
    def __init__(self, flags):
        self.max_nodes = int(flags.get("max-nodes", flags["num-nodes"]))
        offered = allocatable(*MACHINES[flags["machine-type"]], int(flags["disk-size"]))
        self.room = {name: amount - SYSTEM_PODS[name] for name, amount in offered.items()}
        self.labels = {}
        self.taints = set()
        if "accelerator" in flags:
            accelerator = dict(part.split("=") for part in flags["accelerator"].split(","))
            self.room[GPU] = int(accelerator["count"])
            self.labels["cloud.google.com/gke-accelerator"] = accelerator["type"]
            self.taints.add(GPU)

    def capacity(self, pod):
        """How many such pods can run in it at once."""
        tolerated = {toleration["key"] for toleration in pod.spec.get("tolerations", ())}
        if self.taints - tolerated or pod.spec.get("node_selector", {}).items() - self.labels.items():
            return 0
        return self.max_nodes * min(self.room.get(name, 0) // amount for name, amount in pod.requests.items())


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    """The script runs with nothing on its PATH but a `gcloud` that prints its arguments."""
    folder = tmp_path_factory.mktemp("bin")
    (folder / "gcloud").write_text('#!/bin/sh\necho "$@"\n')
    (folder / "gcloud").chmod(0o755)
    env = dict.fromkeys(["PROJECT", "CLUSTER", "LOCATION", "SOURCES", "OUTPUT", "LOGS"], "x") | {"PATH": str(folder)}
    commands = subprocess.check_output(["/bin/bash", DEPLOY / "gke/prepare.sh"], env=env, text=True)
    created = re.findall(r"^container node-pools create (\S+) (.*)", commands, re.MULTILINE)
    return {name: Pool(dict(re.findall(r"--(\S+) (?!--)(\S+)", flags))) for name, flags in created}


def job(*additions):
    """A Job's pod, with the additions merged in by Dagster's launcher."""
    context = K8sContainerContext()
    for config in (INSTANCE["run_launcher"]["config"]["run_k8s_config"], *additions):
        context = context.merge(K8sContainerContext(run_k8s_config=UserDefinedDagsterK8sConfig.from_dict(config)))
    return pod(context.run_k8s_config.container_config["resources"], context.run_k8s_config.pod_spec_config)


def with_disk(size):
    return {"container_config": {"resources": {"requests": {DISK: str(size)}}}} if size else {}


def test_the_rules_give_the_cores_that_gke_is_known_to_offer():
    assert [round(allocatable(cores, 16, 100)["cpu"], 2) for cores in (2, 4, 8)] == [1.93, 3.92, 7.91]


def test_all_the_servers_fit_on_the_node_that_is_always_there(pools):
    total = Counter()
    for name in ("webserver", "daemon", "code-server", "postgres"):
        workload = next(yaml.safe_load_all((DEPLOY / f"base/{name}.yaml").read_text()))
        [container] = workload["spec"]["template"]["spec"]["containers"]
        total.update(pod(container["resources"], {}).requests)
    assert pools["servers"].capacity(Pod(total, {})) == 1


@pytest.mark.parametrize("disk", [None, ADVISED_DISK])
def test_as_many_jobs_fit_as_may_run_at_once_and_none_takes_a_gpu_node(pools, disk):
    max_jobs = int(re.search(r"DJ_MAX_JOBS=(\d+)", (DEPLOY / "base/kustomization.yaml").read_text())[1])
    assert pools["jobs"].capacity(job(with_disk(disk))) >= max_jobs
    assert pools["gpu"].capacity(job(with_disk(disk))) == 0


@pytest.mark.parametrize("disk", [None, ADVISED_DISK])
def test_as_many_gpu_jobs_fit_as_may_run_at_once(pools, disk):
    gpu_job = job(with_disk(disk), INSTANCE["run_coordinator"]["config"]["gpu_runs"])
    capacities = {name: pool.capacity(gpu_job) for name, pool in pools.items()}
    assert capacities == {"servers": 0, "jobs": 0, "gpu": INSTANCE["concurrency"]["pools"]["default_limit"]}


@pytest.mark.parametrize("overlay", ["base", "gke"])
def test_a_recipes_memory_and_a_quarter_fit_in_a_job_beside_python_itself(overlay):
    recipe = load_recipe(DEPLOY / overlay / "recipe.yaml").recipe
    assert 1.25 * recipe.compute.memory + GIB <= job().requests["memory"]
