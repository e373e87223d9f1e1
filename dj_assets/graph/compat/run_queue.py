"""Private parts of Dagster's run queue and concurrency pools."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

import dagster as dg
from dagster._serdes import ConfigurableClassData


class ExtensibleRunQueue(dg.QueuedRunCoordinator[dg.DagsterInstance]):
    """Dagster's run queue, for a subclass that has settings of its own and looks at each run before it is queued."""

    extra_config: ClassVar[Mapping[str, dg.Field]] = {}
    """The subclass's settings, which stand beside the queue's in dagster.yaml."""
    settings: Mapping[str, Any]
    """The values of all settings, both the queue's and the subclass's."""

    def before_queueing(self, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
        """Called for each run that is submitted, whoever started it."""

    @classmethod
    def config_type(cls) -> dict[str, Any]:
        queue_config = super().config_type()
        assert isinstance(queue_config, dict)
        return {**queue_config, **cls.extra_config}

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: Mapping[str, Any]) -> Self:
        queue = super().from_config_value(inst_data, config_value)
        queue.settings = config_value
        return queue

    def submit_run(self, context: dg.SubmitRunContext) -> dg.DagsterRun:
        self.before_queueing(self._instance, context.dagster_run)
        return super().submit_run(context)


def pools_of_run(run: dg.DagsterRun) -> Collection[str]:
    """Return the concurrency pools of all the run's ops."""
    if run.run_op_concurrency is None:
        return ()
    return run.run_op_concurrency.all_pools or ()


def set_default_pool_limit(instance: dg.DagsterInstance, pool: str) -> None:
    """Give a pool the instance's default limit, unless it has a limit already."""
    storage = instance.event_log_storage
    if pool not in storage.get_concurrency_keys():
        storage.initialize_concurrency_limit_to_default(pool)
