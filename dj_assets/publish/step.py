"""Publishes a dataset or a blend: writes a whole version where nothing points yet, then replaces one small file.

That file is the pointer, `<name>.yaml`. Readers therefore never see a half-written version.

A version's history records when runs published, so that a slow run does not undo a newer version. The lease is the lock
that lets only one run at a time replace the pointer. A step's fingerprint is a hash of all that its result depends on.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from dj_assets.engine.context import StepContext
from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.engine.plan import Plan
from dj_assets.engine.publication_note import source_datasets, write_publication_note
from dj_assets.engine.publishing_step import PublishingStep
from dj_assets.engine.step import PieceStep, Step
from dj_assets.importing import import_object
from dj_assets.publish.facts import PublishFacts
from dj_assets.publish.other_recipe import needs_new_recipe_path, note_recipe_path, other_recipe_warnings
from dj_assets.publish.provenance import Provenance
from dj_assets.recipe import RecipeFile
from dj_assets.settings import RecipeError
from dj_assets.store.gc_lock import other_runs_are_active
from dj_assets.store.history import History, add_to_history, read_history
from dj_assets.store.lease import lease
from dj_assets.store.pointer import pointer_path, published_version
from dj_assets.store.records import Result, load_result
from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.storage import Folder

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext

VERSION_NAME_LENGTH = 16
"""How many hexadecimal digits of the fingerprint make a version's name."""

ReloadStep = Callable[[], "FinalStep | None"]
"""Reads the recipe file again, and returns the final step of the same name, if it still has one."""


class FinalStep(PublishingStep):
    """The step that needs all pieces of a dataset or blend, and notes what they were made from.

    It is a `PublishStep`, unless the dataset has no shards.
    """

    section: ClassVar[str]
    """The recipe's section that it belongs to, `datasets` or `blends`. Its versions are in the folder of that name."""
    overtaken_message: ClassVar[str]
    """What a run is told when it has been overtaken by a newer one."""

    def __init__(self, recipe_file: RecipeFile, name: str, *deps: Step, reload: ReloadStep) -> None:
        super().__init__(recipe_file, name, *deps)
        self._reload = reload

    @abstractmethod
    def version_of(self, result: Result) -> str | None:
        """Return the folder of the version that a result wrote, if it wrote one."""

    @abstractmethod
    def point_readers_at(self, output: Folder, result: Result) -> None:
        """Replace the pointer. This is called under the lease."""

    def make_current(self, plan: Plan, result: Result) -> None:
        """Publish the files as this run listed them, unless that could undo a newer version.

        The inputs are looked at again only when there is that risk, and outside the lease, which must stay short.
        """
        output = plan.store.output
        context = plan.context(self)
        while True:
            history = read_history(output, self.name)
            could_undo_newer = not self.is_still_valid(context, result) and self._may_be_outdated(plan, history)
            if could_undo_newer and not self._is_up_to_date(plan, history):
                raise UserError(f"{self}: {self.overtaken_message} Run again.")
            with lease(output, self.name) as check_lease:
                if read_history(output, self.name) != history:
                    continue  # Another run has published meanwhile, so the decision above has to be made again.
                check_lease()
                add_to_history(output, self.name, self.version_of(result), self._newest_file_times(plan))
                if not self.is_still_valid(context, result):
                    self.point_readers_at(output, result)
                write_publication_note(plan, self)
                return

    def confirm_current(self, plan: Plan) -> None:
        """Tell any slower run, through the history, that this version is the right one. Note a moved recipe's path."""
        if self.recipe_file.trial:
            return
        has_other_runs = other_runs_are_active(plan.store.root)
        has_moved = needs_new_recipe_path(plan, self.name)
        # Switching `shards` off and on again leaves the version as it was, with the note of the run in between.
        note = plan.publications.last_note(self.name)
        has_other_note = note is not None and self.stage not in note["stages"]
        if not (has_other_runs or has_moved or has_other_note):
            return
        output = plan.store.output
        with lease(output, self.name):
            history = read_history(output, self.name)
            result = plan.require_result(self)
            if not self.is_still_valid(plan.context(self), result):
                return
            if has_other_runs:
                add_to_history(output, self.name, self.version_of(result), history.newest)
            if has_other_note:
                write_publication_note(plan, self)
            elif has_moved:
                note_recipe_path(plan, self.name)

    def _newest_file_times(self, plan: Plan) -> dict[str, int]:
        """Return when the newest file of each source was written, in nanoseconds, by the dataset's name."""
        return {name: max(file.entry.written for file in plan.sources.files(name)) for name in source_datasets(self)}

    def _may_be_outdated(self, plan: Plan, history: History) -> bool:
        """Return whether another run has published since this one listed its files, or the recipe has changed."""
        for name, newest in self._newest_file_times(plan).items():
            # A run that keeps to a snapshot sees the files of an even earlier time than its own start.
            if name in plan.sources.snapshots and history.newest.get(name, 0) > newest:
                return True
        return history != plan.publications.histories_at_start()[self.name] or _has_changed(self.recipe_file)

    def _is_up_to_date(self, plan: Plan, history: History) -> bool:
        """Return whether a run that began now would publish the same, apart from new files that no version has yet."""
        current_step = self._reload() if _has_changed(self.recipe_file) else self
        if current_step is None or current_step.recipe.models != self.recipe.models:
            return False
        # The new plan gets its own workers, because this task is holding one of the run's.
        compute = Compute(plan.resources.compute.workers, plan.resources.compute.memory)
        current_plan = Plan(current_step.recipe_file, replace(plan.resources, compute=compute), read_only=True)
        for name, newest in self._newest_file_times(plan).items():
            if name in history.newest and history.newest[name] <= newest:
                current_plan.sources.snapshots[name] = ListingSnapshot.of(plan.sources.files(name))

        steps = (*self.ancestors, self)
        if current_step is self and all(_has_same_outside_inputs(step, plan, current_plan) for step in steps):
            return True
        return current_plan.fingerprint(current_step) == plan.fingerprint(self)


class PublishStep(FinalStep):
    """A version is named by the step's fingerprint, whose inputs are the version's contents and nothing else."""

    stage = "publish"
    version = 3
    facts_type: ClassVar[Any] = PublishFacts
    asset_kinds = ("energon",)
    fallback_reason = "its YAML file or its version is missing or was replaced"
    overtaken_message = (
        "the files or the recipe changed during the run, so it was not published: that could undo a newer version."
    )

    @abstractmethod
    def write_version(self, task: TaskContext, version: str) -> PublishFacts:
        """Write all files of the version into the folder `version`."""

    @abstractmethod
    def provenance(self, context: StepContext) -> Provenance:
        """Return where the version's rows come from, for its card."""

    def before_replacing(self, task: TaskContext) -> None:
        """Called once the new version is written, while the last one is still the published one."""

    def is_still_valid(self, context: StepContext, result: Result) -> bool:
        """Return whether the pointer names this version."""
        return context.output.read(pointer_path(self.name)) == result.facts_as(PublishFacts)["pointer"].encode()

    def compute(self, task: TaskContext) -> None:
        assert task.fingerprint is not None
        pointer = pointer_path(self.name)
        if task.output.size(pointer) and not published_version(task.output, self.name):
            message = f"{task.output.locate(pointer)} is not a file of ours, so it is not replaced."
            raise self.recipe_file.error(f"{message} Choose another folder.", "output")
        # After a change is undone, the version is there already, and only the pointer has to move.
        if earlier := load_result(task.output, self.stage, task.fingerprint):
            task.result = earlier
        else:
            facts = self.write_version(task, f"{self.section}/{self.name}/{task.fingerprint[:VERSION_NAME_LENGTH]}")
            task.result.facts = facts
            task.result.rows = sum(counts["rows"] for counts in facts["splits"].values())
        task.warnings += other_recipe_warnings(task.context, self, task.result.facts_as(PublishFacts)["version"])
        self.before_replacing(task)

    def version_of(self, result: Result) -> str:
        return result.facts_as(PublishFacts)["version"]

    def point_readers_at(self, output: Folder, result: Result) -> None:
        output.write(pointer_path(self.name), result.facts_as(PublishFacts)["pointer"].encode())


def _has_changed(recipe_file: RecipeFile) -> bool:
    """Return whether the recipe's file, or the user's code that it calls, has changed since it was read."""
    if not recipe_file.path.exists():
        return False
    if recipe_file.path.read_bytes() != recipe_file.content:
        return True
    for dataset in recipe_file.recipe.datasets.values():
        for name, version in dataset.user_code.items():
            try:
                _, code_hash = import_object(name, recipe_file.code_folder)
            except RecipeError:  # Reading the recipe again will report it.
                return True
            if not version.endswith(code_hash):
                return True
    return False


def _has_same_outside_inputs(step: Step, before: Plan, now: Plan) -> bool:
    """Return whether all that a step takes from outside the store is unchanged, without reading a source file."""
    if now.step_fingerprint(step) != before.step_fingerprint(step):
        return False
    if not (isinstance(step, PieceStep) and step.reads_files):
        return True
    if _file_stamps(before, step.name) != _file_stamps(now, step.name):
        return False
    return all(step.is_still_valid(now.context(step), result) for result in before.require_all(step).values())


def _file_stamps(plan: Plan, dataset: str) -> list[tuple[str, str]]:
    return [(file.name, file.entry.stamp) for file in plan.sources.files(dataset)]
