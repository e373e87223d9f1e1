"""The last two steps of a dataset."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dj_assets.engine.listing import matches_file
from dj_assets.engine.step import PieceStep
from dj_assets.publish.provenance import Provenance, provenance_of
from dj_assets.publish.step import PublishStep
from dj_assets.recipe import RecipeFile
from dj_assets.rows.shapes import mixed_rows_error
from dj_assets.stages.shards.step import ShardsStep
from dj_assets.stages.vocabulary.files import VocabularyFiles, moved_columns
from dj_assets.stages.vocabulary.step import VocabularyMergeStep, published_vocabulary
from dj_assets.store.hashing import hash_json

if TYPE_CHECKING:
    from dj_assets.engine.pieces import Piece
    from dj_assets.engine.plan import Plan
    from dj_assets.engine.task import TaskContext
    from dj_assets.store.records import Result


class ExportStep(PieceStep):
    """Checks the shards where they lie, lists them, and writes the rows in any other formats that are asked for."""

    stage = "export"
    sections = ("export",)

    def __init__(self, file: RecipeFile, name: str, shards: ShardsStep) -> None:
        super().__init__(file, name, shards)
        self.shards = shards

    def settings(self) -> Any:
        return sorted(set(self.dataset.export.formats))

    def inputs(self, plan: Plan, piece: Piece) -> Any:
        # The shards' own inputs are the rows and their splits, which is what the other formats are made from.
        rows = self.shards.inputs(plan, piece) if self.dataset.export.formats else None
        return [plan.require_result(self.shards, piece).facts, rows]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.energon.shard_check import check_shard

        written = task.plan.require_result(self.shards, piece)
        for shard in written.facts["shards"]:
            check_shard(task.output, written.files[shard["path"]], shard["samples"])
        task.result.rows, task.result.facts = written.rows, written.facts
        if self.dataset.export.formats:
            from dj_assets.stages.export.formats import write_formats

            write_formats(task, self, self.shards.batches(task, piece), self.shards.splitter(piece))


def split_counts(results: Iterable[Result]) -> dict[str, Counter[str]]:
    """The rows, samples and tokens of each split."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        for split, counts in result.facts["splits"].items():
            totals[split].update(counts)
    return {split: Counter(dict(sorted(totals[split].items()))) for split in sorted(totals)}


class DatasetPublishStep(PublishStep):
    """Writes the dataset's version for Energon, and points `<name>.yaml` at it."""

    section = "datasets"
    sections = ("shards",)

    def __init__(self, file: RecipeFile, name: str, export: ExportStep, vocabulary: VocabularyMergeStep | None) -> None:
        super().__init__(file, name, export, *filter(None, [vocabulary]))
        self._vocabulary, self.shards = vocabulary, export.shards

    def settings(self) -> Any:
        return [self.name, self.dataset.shards.dump("index", "crude")]

    def inputs(self, plan: Plan) -> Any:
        exports = [[result.facts, result.files] for result in plan.require_all(self.upstream).values() if result.rows]
        for check in self.checks:
            plan.require_result(check)
        return [
            exports,
            self._vocabulary and plan.require_result(self._vocabulary).files,
            json.dumps(self.provenance(plan)),
        ]

    def provenance(self, plan: Plan) -> Provenance:
        return provenance_of(plan, self.shards)

    def token_ids(self, plan: Plan) -> str | None:
        """The same for datasets whose ids mean the same."""
        return hash_json(plan.require_result(self._vocabulary).files) if self._vocabulary else None

    def write_version(self, task: TaskContext, version: str) -> dict[str, Any]:
        from dj_assets.publish.card import card, front_matter, loading, splits_table
        from dj_assets.publish.dataset_version import DatasetVersionWriter

        exports = task.plan.require_all(self.upstream)
        layouts = {tuple(result.facts["layout"]): piece for piece, result in exports.items() if result.rows}
        if len(layouts) > 1:
            raise mixed_rows_error({str(piece): layout for layout, piece in layouts.items()})
        counts = split_counts(exports.values())
        writer = DatasetVersionWriter(task, version)
        writer.write_energon(list(task.plan.require_all(self.shards).values()), self.dataset.shards)
        writer.write_formats(list(exports.values()))
        writer.write_counts(counts)
        if self._vocabulary:
            for name, blob in task.plan.require_result(self._vocabulary).files.items():
                writer.link(f"vocabulary/{name}", blob)
        filled = [split for split, count in counts.items() if count["samples"]]
        load = loading(version, filled, self.dataset.shards.crude)
        text = card(version, [splits_table(counts)], [load], self.provenance(task.plan))
        writer.finish(front_matter(self.dataset.export.formats, filled) + text)
        task.result.facts |= {"entry": version, "splits": counts}
        return {split: {"path": version, "split_part": split} for split in filled}

    def before_replacing(self, task: TaskContext) -> None:
        if self._vocabulary and (old := published_vocabulary(task.plan, self.name)):
            new = VocabularyFiles.of_result(task.output, task.plan.require_result(self._vocabulary))
            if moved := moved_columns(old, new):
                names = ", ".join(moved[:3]) + (f" and {len(moved) - 3} more" if len(moved) > 3 else "")
                cure = "vocabulary.keep_ids: true" if self._vocabulary.columns else "vocabulary.from to a version"
                if not self._vocabulary.vocabulary.is_fitted:
                    cure = "vocabulary.from to the last version"
                task.warnings.append(
                    f"{self.name}: published ids of {names} have moved, so a model trained on the last version does"
                    f" not fit this one. To hold ids still, set {cure} in {self._vocabulary.name}."
                )

    def warnings(self, plan: Plan, results: list[Result]) -> list[str]:
        found = []
        for name, split in self.file.recipe.splits(self.name).items():
            for pattern in split.files if self.dataset.source else ():
                if not any(matches_file(pattern, file) for file in plan.files(self.name)):
                    found.append(f'{self.name}: "{pattern}", in the split "{name}", matches no file.')
            if not results[0].facts["splits"].get(name, {}).get("samples"):
                found.append(f'{self.name}: the split "{name}" has no rows, so it is left out.')
        return found
