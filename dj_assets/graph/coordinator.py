"""A run queue for Kubernetes that gives a GPU to the runs that have a local model, and to no others.

Dagster's launcher reads a pod's settings from the run's tags and not from its assets, and a backfill gives all its runs
the same tags. The queue is the one place that every run passes through, whoever started it.
"""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

import dagster as dg

from dj_assets.graph.compat.run_queue import ExtensibleRunQueue, pools_of_run, set_default_pool_limit
from dj_assets.graph.compat.runs import add_run_tags
from dj_assets.graph.structure.recipe_graph import GPU_POOL

K8S_CONFIG_TAG = "dagster-k8s/config"


def limit_gpu_pool(instance: dg.DagsterInstance) -> None:
    """Give the GPU pool its default limit now. Until it has one, Dagster lets any number of queued runs through."""
    set_default_pool_limit(instance, GPU_POOL)


class GpuRunCoordinator(ExtensibleRunQueue):
    """Dagster's run queue, which also tags each run that is in the GPU pool with the pod settings of `gpu_runs`."""

    extra_config: ClassVar[Mapping[str, dg.Field]] = {
        "gpu_runs": dg.Field(dict, description=f"The `{K8S_CONFIG_TAG}` tag of the GPU runs that do not have one."),
        "gpu_image": dg.Field(dg.StringSource, is_required=False, description="The image that GPU runs use."),
    }

    def before_queueing(self, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
        if GPU_POOL not in pools_of_run(run):
            return
        limit_gpu_pool(instance)
        if K8S_CONFIG_TAG not in run.tags:
            add_run_tags(instance, run.run_id, {K8S_CONFIG_TAG: json.dumps(self._gpu_pod_config())})

    def _gpu_pod_config(self) -> dict[str, Any]:
        config = dict(self.settings["gpu_runs"])
        if image := self.settings.get("gpu_image"):
            config["container_config"] = {**config.get("container_config", {}), "image": image}
        return config
