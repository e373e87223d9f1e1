"""The step that gives a dataset its vocabulary.

A *fitted* vocabulary is learnt from the counts of all pieces, the parts that the source is cut into. The counts of one
piece are its *summary*. A *frozen* vocabulary was made elsewhere, and is only fetched.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.step import AttachmentStep, PieceStep
from dj_assets.stages.vocabulary.files import (
    DESCRIPTION_FILE,
    TOKENIZER_CONFIG_FILE,
    TOKENIZER_FILE,
    VocabularyFiles,
    moved_columns,
)
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.hashing import hash_bytes
from dj_assets.store.pointer import published_version
from dj_assets.store.records import Result
from dj_resources.models.hub import hub_file
from dj_resources.storage import Folder

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext

MAX_COLUMNS_IN_WARNING = 3


class VocabularyMergeStep(AttachmentStep):
    """Makes the vocabulary from the counts of all partitions, or fetches the one that the recipe names.

    Its result's `rows` is the number of ids.
    """

    stage = "vocabulary_merge"
    recipe_keys = ("vocabulary",)
    asset_kinds = ("numpy",)
    version_folder = "vocabulary"

    def __init__(self, spec: VocabularySpec, *summary: PieceStep) -> None:
        """Only a vocabulary that is fitted has a `summary` step, which gives the counts."""
        super().__init__(spec.recipe_file, spec.dataset, *summary)
        self.spec = spec
        self.config = spec.config

    def fingerprint_settings(self) -> Any:
        fitting = self.config.dump("min_count", "max_size", "unknown", "bpe_size")
        return [self.spec.columns, self.spec.modulus, fitting]

    def fingerprint_inputs(self, context: StepContext) -> Any:
        if self.config.is_fitted:
            return self._fitting_inputs(context, self._vocabulary_to_extend(context))
        files = self._frozen_vocabulary(context)
        return {name: hash_bytes(files.read(name)) for name in files.paths}

    def named_inputs(self, context: StepContext) -> dict[str, Any]:
        return (
            {} if self.config.is_fitted else {"the vocabulary that the recipe names": self.fingerprint_inputs(context)}
        )

    def _fitting_inputs(self, context: StepContext, extended: VocabularyFiles | None) -> Any:
        summaries = context.results.require_all(self.upstream).values()
        count_digests = sorted(summary.table().digest for summary in summaries if summary.table().digest)
        return [count_digests, extended.description() if extended else None]

    def _vocabulary_to_extend(self, context: StepContext) -> VocabularyFiles | None:
        """Return the published vocabulary, if `keep_ids` is set and there is one."""
        if not self.config.keep_ids:
            return None
        return context.memoize(("vocabulary to extend", self), lambda: self._published(context.output, self.name))

    def _published(self, output: Folder, dataset: str) -> VocabularyFiles | None:
        version = published_version(output, dataset)
        if version is None:
            return None
        files = VocabularyFiles.in_folder(output.child(f"{version}/{self.version_folder}"))
        return files if DESCRIPTION_FILE in files.paths else None

    def _frozen_vocabulary(self, context: StepContext) -> VocabularyFiles:
        """Find the files that `from` or `tokenizer` names: in a published version, or directly in a folder."""
        location = self._frozen_location()
        folder = context.storage.folder(location)
        is_table = self.spec.rows.is_table
        for candidate in (folder.child(self.version_folder), folder):
            files = VocabularyFiles.in_folder(candidate)
            if any(name.startswith("feature_" if is_table else TOKENIZER_FILE) for name in files.paths):
                return files
        expected_file = "feature_0_vocab" if is_table else TOKENIZER_FILE
        raise self.spec.error(
            f"there is no {expected_file} in {location}. Name a published version, or a folder that has one."
        )

    def _frozen_location(self) -> str:
        if self.config.tokenizer is None:
            return self.recipe_file.locate(str(self.config.from_))
        location = self.recipe_file.locate_model(self.config.tokenizer)
        if Path(location).is_absolute():
            return str(Path(location).parent) if location.endswith(f"/{TOKENIZER_FILE}") else location
        # It is a name on the model hub. Both files are downloaded into one folder of the hub's cache.
        folder = hub_file(location, TOKENIZER_FILE).parent
        hub_file(location, TOKENIZER_CONFIG_FILE)
        return str(folder)

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.vocabulary import bpe
        from dj_assets.stages.vocabulary.counting import read_counts, sum_counts
        from dj_assets.stages.vocabulary.frozen import store_frozen_categories
        from dj_assets.stages.vocabulary.tokenizer import store_frozen_tokenizer, store_tokenizer

        if not self.config.is_fitted:
            store_frozen = store_frozen_categories if self.spec.rows.is_table else store_frozen_tokenizer
            store_frozen(task, self.spec, self._frozen_vocabulary(task.context))
            return
        summaries = list(task.context.results.require_all(self.upstream).values())
        if not any(summary.rows for summary in summaries):
            splits = " or ".join(self.config.fit)
            raise self.spec.error(f"{splits} has no rows, or only empty values, so there is no vocabulary to learn.")
        if self.spec.rows.is_table:
            self._fit_categories(task, summaries)
        else:
            word_counts = sum_counts(task, read_counts(task, summaries), memory_share=1)
            store_tokenizer(task, *bpe.train(word_counts, self.config))

    def _fit_categories(self, task: TaskContext, summaries: list[Result]) -> None:
        from dj_assets.stages.vocabulary.fitting import fit_categories

        extended = self._vocabulary_to_extend(task.context)
        if self.config.keep_ids and extended is None:
            self._check_no_ids_were_lost(task)
        fit_categories(task, self.spec, summaries, extended)
        if self.config.keep_ids:
            # Once this vocabulary is published, the next run extends it, and the same counts add nothing to it.
            # So the result is stored for those inputs too, and that run need not compute it again.
            new_vocabulary = VocabularyFiles.of_result(task.output, task.result)
            task.equivalent_inputs.append(self._fitting_inputs(task.context, new_vocabulary))

    def _check_no_ids_were_lost(self, task: TaskContext) -> None:
        """Fail or warn if the dataset once had a vocabulary, given that `keep_ids` has found none to extend."""
        version = published_version(task.output, self.name)
        # Every version has a `counts.json`, so without that file the version itself is gone.
        if version and not task.output.size(f"{version}/counts.json"):
            advice = f"Restore it, or delete {self.name}.yaml to give out new ids."
            raise self.spec.error(f"{task.output.locate(version)} is gone, and its ids with it. {advice}", "keep_ids")
        version_files = task.output.child(f"datasets/{self.name}").walk(lambda path: path != "shards")
        if any(entry.path.endswith(DESCRIPTION_FILE) for entry in version_files):
            warning = f"{self.name}: no published vocabulary to extend, so ids differ from earlier versions."
            task.warnings.append(warning)

    def replacement_warnings(self, context: StepContext, dataset: str, result: Result) -> list[str]:
        published = self._published(context.output, dataset)
        if published is None:
            return []
        moved = moved_columns(published, VocabularyFiles.of_result(context.output, result))
        if not moved:
            return []
        names = ", ".join(moved[:MAX_COLUMNS_IN_WARNING])
        if len(moved) > MAX_COLUMNS_IN_WARNING:
            names += f" and {len(moved) - MAX_COLUMNS_IN_WARNING} more"
        if not self.config.is_fitted:
            cure = "vocabulary.from to the last version"
        elif self.spec.rows.is_table:
            cure = "vocabulary.keep_ids: true"
        else:
            cure = "vocabulary.from to a version"
        return [
            f"{dataset}: published ids of {names} have moved, so a model trained on the last version does not fit this"
            f" one. To hold ids still, set {cure} in {self.name}."
        ]
