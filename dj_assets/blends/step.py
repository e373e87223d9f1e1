"""The two steps of a blend. It owns no shards: its version is a YAML file that names its datasets' versions."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dj_assets.blends.external import Site, outside_state
from dj_assets.engine.step import PieceStep
from dj_assets.publish.provenance import Provenance, merged
from dj_assets.publish.step import PublishStep
from dj_assets.recipe import RecipeFile
from dj_assets.recipe.serialize import serialize
from dj_assets.stages.export.step import DatasetPublishStep

if TYPE_CHECKING:
    from dj_assets.engine.pieces import Piece
    from dj_assets.engine.plan import Plan
    from dj_assets.engine.task import TaskContext
    from dj_assets.store.records import Result


class BlendExportStep(PieceStep):
    """Checks that the members' shards are in place, and lists those of the splits that the blend draws from."""

    stage = "export"
    sections = ("splits",)

    def __init__(self, file: RecipeFile, name: str, members: Sequence[PublishStep]) -> None:
        super().__init__(file, name, *(member.upstream for member in members))
        self._datasets = {step.name: step for step in self.ancestors if step.stage == self.stage}
        splits = file.recipe.blends[name].splits
        self._drawn = sorted({pair for split in splits for pair in file.recipe.drawn_by(name, split)})

    def sources(self) -> list[str]:
        return list(dict.fromkeys(self.file.recipe.root(dataset) for dataset, _ in self._drawn))

    def settings(self) -> Any:
        return self._drawn

    def _listed(self, plan: Plan, piece: Piece) -> list[tuple[str, Result]]:
        own = [(name, split) for name, split in self._drawn if self.file.recipe.root(name) == piece.dataset]
        return [(split, plan.require_result(self._datasets[name], piece)) for name, split in own]

    def inputs(self, plan: Plan, piece: Piece) -> Any:
        return [(split, result.facts) for split, result in self._listed(plan, piece)]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        listed = self._listed(task.plan, piece)
        task.result.rows = sum(result.facts["splits"].get(split, {}).get("rows", 0) for split, result in listed)
        task.result.facts["shards"] = [
            s for split, result in listed for s in result.facts["shards"] if s["split"] == split
        ]


class BlendPublishStep(PublishStep):
    """Writes the blend as a MetadatasetV2 over its members' versions, and points `<name>.yaml` at the same."""

    section = "blends"
    version = PublishStep.version + 1
    sections = ("splits", "export")

    def __init__(self, file: RecipeFile, name: str, export: BlendExportStep, members: Sequence[PublishStep]) -> None:
        super().__init__(file, name, export, *members)
        self._members = members
        self.blend = file.recipe.blends[name]
        self.datasets: dict[str, DatasetPublishStep] = {}
        """Those that it names, itself or through other blends."""
        for member in members:
            self.datasets |= {member.name: member} if isinstance(member, DatasetPublishStep) else {}
            self.datasets |= member.datasets if isinstance(member, BlendPublishStep) else {}

    def settings(self) -> Any:
        # As text, because the order of the splits and of a join's names matters.
        return [self.name, json.dumps(serialize(self.blend))]

    def supplies(self, plan: Plan) -> Any:
        sites = ((Site(plan, ("blends", self.name, split)), split) for split in self.blend.splits)
        return [state for site, split in sites for state in outside_state(site, self.blend.splits[split], split)]

    def named_inputs(self, plan: Plan) -> dict[str, Any]:
        return {"a list of exclusions or a member from elsewhere": plan.supplies(self)}

    def inputs(self, plan: Plan) -> Any:
        plan.require_all(self.upstream)
        entries = {member.name: plan.require_result(member).facts["entry"] for member in self._members}
        if not self.blend.export.has_rows:
            return entries
        # Exported rows have their text, which shards of tokens lack.
        written = ((each.shards, plan.require_all(each.shards)) for each in self.datasets.values())
        return [entries, [step.inputs(plan, piece) for step, own in written for piece in own if own[piece].rows]]

    def provenance(self, plan: Plan) -> Provenance:
        found = merged(member.provenance(plan) for member in self._members)
        found["blends"][self.name] = serialize(self.blend)
        return found

    def write_version(self, task: TaskContext, version: str) -> dict[str, Any]:
        from dj_assets.blends.version import write_blend

        return write_blend(task, self, version)

    def warnings(self, plan: Plan, results: list[Result]) -> list[str]:
        return [str(self.file.error(message, *place)) for message, place in results[0].facts["warnings"]]
