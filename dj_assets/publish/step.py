"""Publishing: write a version in full, where nothing points yet, then replace one small file."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.engine.plan import Plan
from dj_assets.engine.publication_note import source_datasets, write_publication_note
from dj_assets.engine.step import DatasetStep, Step
from dj_assets.importing import import_named, is_import_path
from dj_assets.publish.provenance import Provenance
from dj_assets.recipe import RecipeFile, load_recipe
from dj_assets.settings import Mistake
from dj_assets.stages.ingest.step import IngestStep
from dj_assets.store.gc_lock import other_runs_are_active
from dj_assets.store.history import History, add_to_history, read_history
from dj_assets.store.lease import lease
from dj_assets.store.pointer import pointer_path, pointer_text, published_version
from dj_assets.store.records import Result, load_result
from dj_resources.compute import Compute
from dj_resources.errors import UserError

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext


class PublishStep(DatasetStep):
    """A version is named by its fingerprint, whose inputs are the version's contents and nothing else.

    Its facts are `version` (the folder), `entry` (what Energon opens in it), `splits` (counts) and `pointer`.
    """

    stage = "publish"
    version = 3
    fallback_reason = "its YAML file or its version is missing or was replaced"
    section: ClassVar[str]

    @abstractmethod
    def write_version(self, task: TaskContext, version: str) -> dict[str, Any]:
        """Writes the files and the facts `entry` and `splits`, and gives the splits of `<name>.yaml`."""

    @abstractmethod
    def provenance(self, plan: Plan) -> Provenance: ...

    def before_replacing(self, task: TaskContext) -> None:
        """A last look at the version that is about to be succeeded."""

    def holds(self, plan: Plan, result: Result) -> bool:
        return plan.output.read(pointer_path(self.name)) == str(result.facts["pointer"]).encode()

    def compute(self, task: TaskContext) -> None:
        fingerprint = task.plan.fingerprint(self)
        assert fingerprint is not None
        if task.output.size(pointer_path(self.name)) and not published_version(task.output, self.name):
            place = task.output.locate(pointer_path(self.name))
            raise self.file.error(
                f"{place} is not a file of ours, so it is not replaced. Choose another folder.", "output"
            )
        if earlier := load_result(task.output, self.stage, fingerprint):
            task.result = earlier
        else:
            version = f"{self.section}/{self.name}/{fingerprint[:16]}"
            task.result.facts |= {
                "version": version,
                "pointer": pointer_text(version, self.write_version(task, version)),
            }
            task.result.rows = sum(counts["rows"] for counts in task.result.facts["splits"].values())
        self.before_replacing(task)
        self._replace_pointer(task)

    def _replace_pointer(self, task: TaskContext) -> None:
        """Publishes the files as this run listed them, unless that could undo a newer version.

        Only where it could are the inputs looked at again, and outside the lease.
        """
        plan, facts = task.plan, task.result.facts
        while True:
            history = read_history(task.output, self.name)
            is_in_place = self.holds(plan, task.result)
            if not is_in_place and self._may_be_older(plan, history) and not self._is_current(plan, history):
                raise UserError(
                    f"{self}: the files or the recipe changed during the run, so it was not published: that could undo"
                    " a newer version. Run again."
                )
            with lease(task.output, self.name) as check_lease:
                if read_history(task.output, self.name) != history:
                    continue
                check_lease()
                add_to_history(task.output, self.name, facts["version"], self._newest_files(plan))
                if not self.holds(plan, task.result):
                    task.output.write(pointer_path(self.name), facts["pointer"].encode())
                write_publication_note(plan, self)
                return

    def reused(self, plan: Plan) -> None:
        """Tells a slow run that a later one has been here, although it had nothing to publish."""
        if other_runs_are_active(plan.home) and not plan.file.trial:
            with lease(plan.output, self.name):
                history, result = read_history(plan.output, self.name), plan.require_result(self)
                if self.holds(plan, result):
                    add_to_history(plan.output, self.name, result.facts["version"], history.newest)

    def _newest_files(self, plan: Plan) -> dict[str, int]:
        return {name: max(file.entry.written for file in plan.files(name)) for name in source_datasets(self)}

    def _may_be_older(self, plan: Plan, history: History) -> bool:
        """Whether another run has published since this one's files were listed, or its recipe is outdated."""
        newest = self._newest_files(plan)
        lacks_files = any(history.newest.get(name, 0) > newest[name] for name in newest if name in plan.snapshots)
        return lacks_files or history != plan.histories_at_start()[self.name] or self._recipe_has_changed()

    def _recipe_has_changed(self) -> bool:
        file = self.file
        return file.path.exists() and (file.path.read_bytes() != file.content or _has_new_rules(file))

    def _is_current(self, plan: Plan, history: History) -> bool:
        """Whether a run that began now would publish the same, but for new files that no version has yet."""
        from dj_assets.pipeline import build_pipelines

        compute = Compute(plan.compute.workers, plan.compute.memory)  # This task is holding one of the run's workers.
        file = load_recipe(self.file.path) if self._recipe_has_changed() else self.file
        now = Plan(file, plan.storage, compute, plan.models, read_only=True)
        for name, newest in self._newest_files(plan).items():
            if history.newest.get(name, newest + 1) <= newest:
                now.snapshots[name] = ListingSnapshot.of(plan.files(name))
        if file is self.file and all(_reads_the_same(step, plan, now) for step in (*self.ancestors, self)):
            return True
        pipeline = build_pipelines(file).get(self.name)
        if pipeline is None or file.recipe.models != self.file.recipe.models:
            return False
        return now.fingerprint(pipeline.publish) == plan.fingerprint(self)


def _has_new_rules(file: RecipeFile) -> bool:
    """A user's rule has the version of the code that was there when the recipe was read."""
    rules = (rule for dataset in file.recipe.datasets.values() for rule in dataset.filter if is_import_path(rule.name))
    try:
        return any(not str(rule.version).endswith(import_named(rule.name, file.path.parent)[1]) for rule in rules)
    except Mistake:  # Reading the recipe again reports it.
        return True


def _reads_the_same(step: Step, before: Plan, now: Plan) -> bool:
    """Whether nothing that it takes from outside the store has changed. No source file is read."""
    if now.step_fingerprint(step) != before.step_fingerprint(step):
        return False
    if not isinstance(step, IngestStep):
        return True
    was, found = ([(file.name, file.entry.stamp) for file in plan.files(step.name)] for plan in (before, now))
    return was == found and all(step.holds(now, result) for result in before.require_all(step).values())
