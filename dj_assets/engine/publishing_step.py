"""What the runner needs of a step that publishes a dataset or a blend. `dj_assets.publish` implements it."""

from abc import abstractmethod

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import DatasetStep
from dj_assets.store.records import Result


class PublishingStep(DatasetStep):
    """A step whose result is a version that readers are then pointed at.

    It is the only kind of step that is given the whole plan, because it has to record everything that the version was
    made from, and compare that with what other runs have published. A dataset without shards ends in such a step too,
    which keeps those records and has no version.
    """

    @abstractmethod
    def make_current(self, plan: Plan, result: Result) -> None:
        """Point readers at the version that `compute` has just written."""

    @abstractmethod
    def confirm_current(self, plan: Plan) -> None:
        """Record that a run found the published version to be up to date."""
