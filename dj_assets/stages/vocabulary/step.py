from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dj_assets import recipe
from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.rows.splits import Splitter
from dj_assets.stages.vocabulary.config import CRITEO_MODULUS
from dj_assets.stages.vocabulary.files import DESCRIPTION, TOKENIZER, TOKENIZER_CONFIG, VocabularyFiles
from dj_assets.store.hashing import hash_bytes
from dj_assets.store.pointer import published_version
from dj_assets.store.records import save_result
from dj_resources.models.hub import hub_file

if TYPE_CHECKING:
    from dj_assets.engine.pieces import Piece
    from dj_assets.engine.plan import Plan
    from dj_assets.engine.task import TaskContext


class VocabularyBase(Step):
    @property
    def vocabulary(self) -> recipe.VocabularyConfig:
        assert self.dataset.vocabulary is not None
        return self.dataset.vocabulary

    @property
    def columns(self) -> tuple[str, ...]:
        """The categorical columns, of which text has none."""
        source = self.file.recipe.source(self.name)
        return tuple(f"C{number}" for number in range(1, 27)) if source.format == "criteo" else source.categorical

    @property
    def modulus(self) -> int | None:
        is_criteo = self.file.recipe.source(self.name).format == "criteo"
        return self.vocabulary.modulus or CRITEO_MODULUS if is_criteo else None

    def error(self, message: str, *place: str) -> Exception:
        return self.file.error(message, "datasets", self.name, "vocabulary", *place)


class VocabularySummaryStep(VocabularyBase, PieceStep):
    """Counts the values of each categorical column, or the words of the text, in the splits that are fitted on."""

    stage = "vocabulary_summary"
    sections = ("vocabulary", "splits")

    def settings(self) -> Any:
        return [self.modulus, sorted(self.vocabulary.fit)]

    def inputs(self, plan: Plan, piece: Piece) -> Any:
        return [super().inputs(plan, piece), Splitter(self.file.recipe, piece).identity()]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.vocabulary.bpe import count_words
        from dj_assets.stages.vocabulary.coding import coding_for
        from dj_assets.stages.vocabulary.counting import write_counts

        splitter = Splitter(self.file.recipe, piece)
        batches = self.batches(task, piece) if self.columns else self.text_batches(task, piece)
        fitted = (part for batch in batches for split, part in splitter.split(batch) if split in self.vocabulary.fit)
        write_counts(task, fitted, coding_for(self.modulus).count if self.columns else count_words)


class VocabularyMergeStep(VocabularyBase, DatasetStep):
    """Makes the vocabulary from the counts of all partitions, or fetches the one that the recipe names.

    Its `rows` is the number of ids.
    """

    stage = "vocabulary_merge"
    sections = ("vocabulary",)

    def settings(self) -> Any:
        return [self.columns, self.modulus, self.vocabulary.dump("min_count", "max_size", "unknown", "bpe_size")]

    def inputs(self, plan: Plan) -> Any:
        if not self.vocabulary.is_fitted:
            files = self._frozen(plan)
            return {name: hash_bytes(files.read(name)) for name in files.paths}
        return self._inputs_after(plan, self._kept(plan))

    def named_inputs(self, plan: Plan) -> dict[str, Any]:
        return {} if self.vocabulary.is_fitted else {"the vocabulary that the recipe names": self.inputs(plan)}

    def _inputs_after(self, plan: Plan, kept: VocabularyFiles | None) -> Any:
        counts = sorted(result.table().digest for result in plan.require_all(self.upstream).values())
        return [list(filter(None, counts)), kept and kept.description()]

    def _kept(self, plan: Plan) -> VocabularyFiles | None:
        """The published vocabulary, if `keep_ids` is to extend one."""
        if not self.vocabulary.keep_ids:
            return None
        return plan.memoize(("kept", self), lambda: published_vocabulary(plan, self.name))

    def _check_nothing_is_lost(self, task: TaskContext) -> None:
        """With `keep_ids` and no vocabulary to extend, was there ever one?"""
        version = published_version(task.output, self.name)
        if version and not task.output.size(f"{version}/counts.json"):
            advice = f"Restore it, or delete {self.name}.yaml to give out new ids."
            raise self.error(f"{task.output.locate(version)} is gone, and its ids with it. {advice}", "keep_ids")
        versions = task.output.child(f"datasets/{self.name}")
        if any(entry.path.endswith(DESCRIPTION) for entry in versions.walk(lambda path: path != "shards")):
            task.warnings.append(
                f"{self.name}: no published vocabulary to extend, so ids differ from earlier versions."
            )

    def _frozen(self, plan: Plan) -> VocabularyFiles:
        place = self.file.locate(self.vocabulary.from_) if self.vocabulary.from_ else None
        if name := self.vocabulary.tokenizer:
            if not Path(place := self.file.locate_model(name)).is_absolute():
                place = str(hub_file(name, TOKENIZER).parent)
                hub_file(name, TOKENIZER_CONFIG)
            elif place.endswith(f"/{TOKENIZER}"):
                place = str(Path(place).parent)
        folder = plan.storage.folder(str(place))
        for files in map(VocabularyFiles.in_folder, (folder.child("vocabulary"), folder)):
            if any(name.startswith("feature_" if self.columns else TOKENIZER) for name in files.paths):
                return files
        wanted = "feature_0_vocab" if self.columns else TOKENIZER
        raise self.error(f"there is no {wanted} in {place}. Name a published version, or a folder that has one.")

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.vocabulary import bpe, ranking, tokens
        from dj_assets.stages.vocabulary.counting import read_counts, totals

        if not self.vocabulary.is_fitted:
            (ranking.adopt if self.columns else tokens.adopt)(task, self, self._frozen(task.plan))
            return
        summaries = list(task.plan.require_all(self.upstream).values())
        if not any(summary.rows for summary in summaries):
            splits = " or ".join(self.vocabulary.fit)
            raise self.error(f"{splits} has no rows, or only empty values, so there is no vocabulary to learn.")
        if not self.columns:
            tokens.save(task, *bpe.train(totals(task, read_counts(task, summaries), share=1), self.vocabulary))
            return
        if self.vocabulary.keep_ids and not self._kept(task.plan):
            self._check_nothing_is_lost(task)
        ranking.build(task, self, summaries, self._kept(task.plan))
        if self.vocabulary.keep_ids:
            # Once published, this is the vocabulary to extend, and these counts add nothing to it.
            again = self._inputs_after(task.plan, VocabularyFiles.of_result(task.output, task.result))
            save_result(task.output, self.stage, task.plan.fingerprint_of(self, again), task.result)


class VocabularyStep(VocabularyBase, PieceStep):
    """Replaces categories with their ids and scales the numbers, or tokenizes the text."""

    stage = "vocabulary"
    version = 2
    sections = ("vocabulary",)

    def settings(self) -> Any:
        return [self.columns, self.vocabulary.dump("log_numeric", "append_eos", "modulus", "unknown")]

    def inputs(self, plan: Plan, piece: Piece) -> Any:
        return [super().inputs(plan, piece), plan.require_result(self.deps[1]).files[DESCRIPTION].path]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.vocabulary.encoding import TableEncoder
        from dj_assets.stages.vocabulary.tokens import TextEncoder

        files = VocabularyFiles.of_result(task.output, task.plan.require_result(self.deps[1]))
        encoder = task.plan.memoize(self, lambda: (TableEncoder if self.columns else TextEncoder)(task, self, files))
        if isinstance(encoder, TextEncoder):
            for batch in task.compute.map(encoder.encode, self.text_batches(task, piece)):
                task.write(batch)
            return
        task.result.facts = counts = Counter[str]()
        for batch, found in task.compute.map(encoder.encode, self.batches(task, piece)):
            task.write(batch)
            counts.update(found)


def published_vocabulary(plan: Plan, name: str) -> VocabularyFiles | None:
    if version := published_version(plan.output, name):
        files = VocabularyFiles.in_folder(plan.output.child(f"{version}/vocabulary"))
        return files if DESCRIPTION in files.paths else None
    return None
