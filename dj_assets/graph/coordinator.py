"""A run queue for Kubernetes that gives a GPU to the runs that have a local model, and to no others.

Dagster's launcher reads a pod's settings from the run's tags and not from its assets, and a backfill gives all its runs
the same tags. The queue is the one place that every run passes, whoever started it.
"""

import json
from collections.abc import Mapping
from typing import Any, Self

import dagster as dg
from dagster._serdes import ConfigurableClassData

from dj_assets.graph.layout import GPU_POOL

K8S_CONFIG = "dagster-k8s/config"


def limit_gpu_pool(instance: dg.DagsterInstance) -> None:
    """Dagster's queue gives a pool its default limit only after it has let the first runs through, however many."""
    if GPU_POOL not in instance.event_log_storage.get_concurrency_keys():
        instance.event_log_storage.initialize_concurrency_limit_to_default(GPU_POOL)


class GpuRunCoordinator(dg.QueuedRunCoordinator[dg.DagsterInstance]):
    _gpu_runs: dict[str, Any]

    @classmethod
    def config_type(cls) -> dict[str, Any]:
        queue = super().config_type()
        assert isinstance(queue, dict)
        return queue | {
            "gpu_runs": dg.Field(dict, description=f"Their `{K8S_CONFIG}` tag, unless they have one."),
            "gpu_image": dg.Field(dg.StringSource, is_required=False, description="The image that they run in."),
        }

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: Mapping[str, Any]) -> Self:
        coordinator = super().from_config_value(inst_data, config_value)
        runs = coordinator._gpu_runs = dict(config_value["gpu_runs"])
        if image := config_value.get("gpu_image"):
            runs["container_config"] = {**runs.get("container_config", {}), "image": image}
        return coordinator

    def submit_run(self, context: dg.SubmitRunContext) -> dg.DagsterRun:
        run = context.dagster_run
        pools = (run.run_op_concurrency and run.run_op_concurrency.all_pools) or ()
        if GPU_POOL in pools:
            limit_gpu_pool(self._instance)
        if GPU_POOL in pools and K8S_CONFIG not in run.tags:
            self._instance.add_run_tags(run.run_id, {K8S_CONFIG: json.dumps(self._gpu_runs)})
        return super().submit_run(context)
