"""The step that publishes a dataset.

It writes a version, a folder that never changes, for the data loader Energon. The version lists the shards of all
pieces, the parts that the source is cut into. Attachments are further files, such as a vocabulary, that are copied into
it.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from dj_assets.energon.shard_facts import ShardFacts, split_counts
from dj_assets.energon.yaml_files import metadataset
from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import AttachmentStep, PieceStep
from dj_assets.publish.facts import PublishFacts
from dj_assets.publish.groups import group_counts
from dj_assets.publish.provenance import Provenance, provenance_of
from dj_assets.publish.source_warnings import source_warnings, unmatched_file_warnings
from dj_assets.publish.step import PublishStep, ReloadStep
from dj_assets.publish.tiny_shards import tiny_shard_warnings
from dj_assets.recipe import RecipeFile
from dj_assets.recipe.index_uses import writes_index
from dj_assets.rows.groups import MAX_GROUPS, too_many_groups_message
from dj_assets.rows.layout import mixed_rows_error
from dj_assets.settings import quoted
from dj_assets.store.hashing import hash_json
from dj_assets.store.pointer import pointer_text
from dj_assets.store.records import Result

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext

MAX_COLUMNS_SHOWN = 10


class DatasetPublishStep(PublishStep):
    """Writes the dataset's version for Energon, and points `<name>.yaml` at it."""

    section = "datasets"
    recipe_keys = ("shards",)

    def __init__(self, recipe_file: RecipeFile, name: str, export: PieceStep, reload: ReloadStep) -> None:
        """The results of `export`, and of the shards step that it follows, have `ShardFacts`."""
        self.shards = export.upstream
        self._attachments: list[AttachmentStep] = []
        for step in export.ancestors:
            if step.name == name and isinstance(step, PieceStep):
                self._attachments += step.attachments()
        super().__init__(recipe_file, name, export, *self._attachments, reload=reload)
        self._config = self.recipe.shards(name)
        self._writes_index = writes_index(self.recipe, name)

    def fingerprint_settings(self) -> Any:
        return [self.name, self._config.dump("crude") | {"index": self._writes_index}]

    def named_inputs(self, context: StepContext) -> dict[str, Any]:
        return {"the need for index.sqlite": self._writes_index} if self._config.index == "auto" else {}

    def fingerprint_inputs(self, context: StepContext) -> Any:
        exports = context.results.require_all(self.upstream).values()
        for precondition in self.preconditions:
            context.results.require(precondition)
        shards = [[result.facts, result.files] for result in exports if result.rows]
        attached_files: list[Any] = [context.results.require(step).files for step in self._attachments]
        # The provenance goes in as text, because the order of its keys shows in the card.
        return [shards, *(attached_files or [None]), json.dumps(self.provenance(context))]

    def provenance(self, context: StepContext) -> Provenance:
        return provenance_of(context, self.shards)

    def attachment_hash(self, context: StepContext, version_folder: str) -> str | None:
        """Return a hash of the files in one of the version's folders, such as `vocabulary`, or None if it has none."""
        for step in self._attachments:
            if step.version_folder == version_folder:
                return hash_json(context.results.require(step).files)
        return None

    def write_version(self, task: TaskContext, version: str) -> PublishFacts:
        from dj_assets.publish.card import energon_example, groups_paragraphs, splits_table, version_card
        from dj_assets.publish.dataset_version import DatasetVersionWriter
        from dj_assets.publish.datasets_card import add_jsonl_card, front_matter, trl_paragraphs

        results = task.context.results
        exports = results.require_all(self.upstream)
        _check_same_layout(exports)
        counts = split_counts(exports.values())
        splits = [split for split, count in counts.items() if count["samples"]]
        group_by = self._config.group_by
        groups = group_counts(exports.values())
        if group_by and len(groups) > MAX_GROUPS:
            raise self.error(
                too_many_groups_message(group_by, "all files together", list(groups)), "shards", "group_by"
            )

        shard_results = list(results.require_all(self.shards).values())
        writer = DatasetVersionWriter(task, version)
        writer.write_energon(shard_results, self._config.crude, self._writes_index)
        chat_export = writer.write_formats(list(exports.values()))
        writer.write_counts(counts, groups)
        summary = [splits_table(counts)]
        if group_by:
            writer.write_groups(shard_results, group_by)
            summary += groups_paragraphs(group_by, groups)
        for step in self._attachments:
            for name, blob in results.require(step).files.items():
                writer.copy_blob(f"{step.version_folder}/{name}", blob)
        how_to_load = [energon_example(version, splits, self._config.crude), *trl_paragraphs(version, chat_export)]
        text = version_card(version, summary, how_to_load, self.provenance(task.context))
        add_jsonl_card(writer, splits, chat_export)
        writer.finish(front_matter(self.dataset.export.formats, splits, chat_export) + text)

        pointer = pointer_text(
            version, metadataset({split: {"path": version, "split_part": split} for split in splits})
        )
        facts = PublishFacts(version=version, entry=version, splits=counts, pointer=pointer)
        if group_by:
            facts["groups"] = groups
        if chat_export and chat_export.late_columns:
            facts["late_columns"] = list(chat_export.late_columns)
        return facts

    def before_replacing(self, task: TaskContext) -> None:
        for step in self._attachments:
            task.warnings += step.replacement_warnings(task.context, self.name, task.context.results.require(step))

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        facts = results[0].facts_as(PublishFacts)
        counts = facts["splits"]
        warnings = source_warnings(context, self.name)
        for name in self.recipe.splits(self.name):
            warnings += unmatched_file_warnings(context, self.name, name)
            if not counts.get(name, {}).get("samples"):
                warnings.append(f'{self.name}: the split "{name}" has no rows, so it is left out.')
        warnings += tiny_shard_warnings(self.name, self._config, context.results.require_all(self.shards).values())
        if late_columns := facts.get("late_columns"):
            warnings.append(
                f"{self.name}: the first 10 MB of the JSON Lines export do not show the whole type of"
                f" {quoted(late_columns[:MAX_COLUMNS_SHOWN])}. Give datasets.load_dataset the version's folder, since"
                " it would guess wrong from the files."
            )
        return warnings


def _check_same_layout(exports: dict[Piece, Result]) -> None:
    piece_by_layout = {}
    for piece, result in exports.items():
        if result.rows:
            piece_by_layout[tuple(result.facts_as(ShardFacts)["layout"])] = piece
    if len(piece_by_layout) > 1:
        raise mixed_rows_error({str(piece): layout for layout, piece in piece_by_layout.items()})
