"""The two steps of a blend. A blend owns no shards: its version is a YAML file that names its datasets' versions.

A blend's members are the datasets and blends that it names. A piece is one of the parts that a dataset's source is cut
into. `BlendExportStep` has a result for each piece of every member, and `BlendPublishStep` has a single one.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dj_assets.blends.external import MemberLocation
from dj_assets.blends.external_state import external_state
from dj_assets.blends.facts import BlendExportFacts, BlendFacts
from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import PieceStep
from dj_assets.publish.dataset_step import DatasetPublishStep
from dj_assets.publish.facts import PublishFacts
from dj_assets.publish.provenance import Provenance, merged
from dj_assets.publish.step import PublishStep, ReloadStep
from dj_assets.recipe import RecipeFile
from dj_assets.recipe.serialize import serialize
from dj_assets.store.records import Result

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext

ROW_FILES_VERSION = 3
"""Like the publish step's `version`, for changes that affect only a blend's Parquet and JSON Lines files."""
MIXED_TYPES_VERSION = 1
"""The same for changes that affect only a blend with `mixed_types`."""


class BlendExportStep(PieceStep):
    """Checks that the members' shards are in place, and lists those of the splits that the blend draws from."""

    stage = "export"
    facts_type = BlendExportFacts
    recipe_keys = ("splits",)
    asset_kinds = ("webdataset",)
    passes_rows = False

    def __init__(self, recipe_file: RecipeFile, name: str, members: Sequence[PublishStep]) -> None:
        super().__init__(recipe_file, name, *(member.upstream for member in members))
        self._export_steps = {dataset: step.upstream for dataset, step in _datasets_in(members).items()}
        blended: set[tuple[str, str]] = set()
        for split in self.recipe.blends[name].splits:
            blended.update(self.recipe.blended_datasets(name, split))
        self._blended_splits = sorted(blended)
        """Each dataset that the blend draws from, with the split that it takes."""

    def root_datasets(self) -> list[str]:
        return list(dict.fromkeys(self.recipe.root(dataset) for dataset, _ in self._blended_splits))

    def fingerprint_settings(self) -> Any:
        return self._blended_splits

    def _member_shards(self, context: StepContext, piece: Piece) -> list[tuple[str, ShardFacts]]:
        """Return the split and the shards of each member that has this piece."""
        return [
            (split, context.results.require(self._export_steps[dataset], piece).facts_as(ShardFacts))
            for dataset, split in self._blended_splits
            if self.recipe.root(dataset) == piece.dataset
        ]

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return self._member_shards(context, piece)

    def compute(self, task: TaskContext, piece: Piece) -> None:
        shards = []
        for split, facts in self._member_shards(task.context, piece):
            task.result.rows += facts["splits"].get(split, {}).get("rows", 0)
            shards += [shard for shard in facts["shards"] if shard["split"] == split]
        task.result.facts = BlendExportFacts(shards=shards)


class BlendPublishStep(PublishStep):
    """Writes the blend as a MetadatasetV2 over its members' versions, and points `<name>.yaml` at the same."""

    section = "blends"
    version = PublishStep.version + 1
    facts_type = BlendFacts
    recipe_keys = ("splits", "export")

    def __init__(
        self,
        recipe_file: RecipeFile,
        name: str,
        export: BlendExportStep,
        members: Sequence[PublishStep],
        reload: ReloadStep,
    ) -> None:
        super().__init__(recipe_file, name, export, *members, reload=reload)
        self._members = members
        self.blend = self.recipe.blends[name]
        self.datasets = _datasets_in(members)
        """The publish step of each dataset that the blend names, directly or through other blends."""

    def fingerprint_settings(self) -> Any:
        # The blend goes in as text, because the order of its splits and of a join's names matters.
        settings: list[Any] = [self.name, json.dumps(serialize(self.blend))]
        if self.blend.export.has_rows:
            settings.append(ROW_FILES_VERSION)
        if self.blend.mixed_types:
            settings.append({"mixed_types": MIXED_TYPES_VERSION})
        return settings

    def external_inputs(self, context: StepContext) -> Any:
        def collect() -> list[Any]:
            states: list[Any] = []
            for split, member in self.blend.splits.items():
                states += external_state(MemberLocation.of_split(context, self.name, split), member, split)
            return states

        return context.memoize(("external inputs", self), collect)

    def named_inputs(self, context: StepContext) -> dict[str, Any]:
        return {"a list of exclusions or a member from elsewhere": self.external_inputs(context)}

    def fingerprint_inputs(self, context: StepContext) -> Any:
        results = context.results
        results.require_all(self.upstream)
        entries = {member.name: results.require(member).facts_as(PublishFacts)["entry"] for member in self._members}
        if not self.blend.export.has_rows:
            return entries
        # Exported rows have their text. Shards of tokens do not, so the text can change while the versions do not.
        rows = []
        for dataset in self.datasets.values():
            for piece, result in results.require_all(dataset.shards).items():
                if result.rows:
                    rows.append(dataset.shards.fingerprint_inputs(context, piece))
        return [entries, rows]

    def provenance(self, context: StepContext) -> Provenance:
        provenance = merged(member.provenance(context) for member in self._members)
        provenance["blends"][self.name] = serialize(self.blend)
        return provenance

    def write_version(self, task: TaskContext, version: str) -> BlendFacts:
        from dj_assets.blends.version import write_blend

        return write_blend(task, self.name, self.datasets, self.provenance(task.context), version)

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        warnings = results[0].facts_as(BlendFacts)["warnings"]
        return [str(self.recipe_file.error(message, *place)) for message, place in warnings]


def _datasets_in(members: Sequence[PublishStep]) -> dict[str, DatasetPublishStep]:
    """Return the publish step of each dataset among these members, or inside those that are blends."""
    datasets: dict[str, DatasetPublishStep] = {}
    for member in members:
        if isinstance(member, DatasetPublishStep):
            datasets[member.name] = member
        elif isinstance(member, BlendPublishStep):
            datasets |= member.datasets
    return datasets
