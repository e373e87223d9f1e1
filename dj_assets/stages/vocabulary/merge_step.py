"""The step that gives a dataset its vocabulary.

A *fitted* vocabulary is learnt from the counts of all pieces, the parts that the source is cut into. The counts of one
piece are its *summary*. A *frozen* vocabulary was made elsewhere, and is only fetched.

Under `spread_merges`, the steps in `spread_steps.py` and `numbers/spread_steps.py` come between the summaries and this
step, and do most of its work.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.step import AttachmentStep, PieceStep
from dj_assets.stages.vocabulary.description import MergeFacts, NumberDescription
from dj_assets.stages.vocabulary.files import (
    DESCRIPTION_FILE,
    TOKENIZER_CONFIG_FILE,
    TOKENIZER_FILE,
    VocabularyFiles,
    moved_columns,
)
from dj_assets.stages.vocabulary.numbers.spread_steps import NumberSortStep, QuantileStep
from dj_assets.stages.vocabulary.numbers.warnings import (
    added_or_removed_numbers,
    changed_numbers,
    describe_useless_columns,
)
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.stages.vocabulary.spread_steps import (
    VocabularyRankStep,
    VocabularySplitStep,
    VocabularySumStep,
    summary_hash,
)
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
    facts_type = MergeFacts
    recipe_keys = ("vocabulary",)
    asset_kinds = ("numpy",)
    version_folder = "vocabulary"

    def __init__(self, spec: VocabularySpec, counts: PieceStep | None = None, numbers: PieceStep | None = None) -> None:
        """Only a fitted vocabulary has steps that give the `counts` of its values, or summarize its `numbers`."""
        self._split: VocabularySplitStep | None = None
        if spec.recipe_file.recipe.spread_merges:
            if counts:
                self._split = VocabularySplitStep(spec, counts)
                counts = VocabularySumStep(spec, self._split)
                if spec.rows.is_table:
                    counts = VocabularyRankStep(spec, counts)
            if numbers and spec.with_quantiles:
                numbers = QuantileStep(spec, NumberSortStep(spec, numbers))
        super().__init__(spec.recipe_file, spec.dataset, *filter(None, [counts, numbers]))
        self.spec = spec
        self.config = spec.config
        self._counts = counts
        self._numbers = numbers

    def fingerprint_settings(self) -> Any:
        spec = self.spec
        settings = [spec.columns, spec.modulus, self.config.dump("min_count", "max_size", "unknown", "bpe_size")]
        if spec.list_arrays or spec.standardized or spec.buckets:
            numbers = [spec.standardized, spec.standardizes_log, list(spec.buckets.items())]
            return [*settings, spec.rows.categorical_lists, numbers]
        return settings

    def fingerprint_inputs(self, context: StepContext) -> Any:
        if self.config.is_fitted:
            return self._fitting_inputs(context, self._vocabulary_to_extend(context))
        files = self._frozen_vocabulary(context)
        return {name: hash_bytes(files.read(name)) for name in files.paths}

    def has_unlisted_inputs(self, result: Result) -> bool:
        return self.config.keep_ids

    def named_inputs(self, context: StepContext) -> dict[str, Any]:
        return (
            {} if self.config.is_fitted else {"the vocabulary that the recipe names": self.fingerprint_inputs(context)}
        )

    def _fitting_inputs(self, context: StepContext, extended: VocabularyFiles | None) -> Any:
        inputs = [self._count_digests(context), extended.description() if extended else None]
        if self._numbers:
            number_summaries = _results_of(context, self._numbers)
            return [*inputs, sorted(summary_hash(summary) for summary in number_summaries if summary.rows)]
        return inputs

    def _count_digests(self, context: StepContext) -> Any:
        summaries = _results_of(context, self._counts)
        digests = sorted(summary.table().digest for summary in summaries if summary.table().digest)
        if self._split is None:
            return digests
        sections = [{name: blob.digest for name, blob in summary.files.items()} for summary in summaries]
        return {"words": digests, "sections": sections, "has_values": _has_rows(context, self._split)}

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
        location = self.frozen_location()
        folder = context.storage.folder(location)
        is_table = self.spec.rows.is_table
        expected_file = "feature_0_vocab" if is_table else TOKENIZER_FILE
        prefix = "feature_" if is_table else TOKENIZER_FILE
        if is_table and not self.spec.columns:  # A table of numbers alone has only the description.
            expected_file = prefix = DESCRIPTION_FILE
        for candidate in (folder.child(self.version_folder), folder):
            files = VocabularyFiles.in_folder(candidate)
            if any(name.startswith(prefix) for name in files.paths):
                return files
        raise self.spec.error(
            f"there is no {expected_file} in {location}. Name a published version, or a folder that has one."
        )

    def frozen_location(self) -> str:
        """Return the folder that `from` or `tokenizer` names. For a name on the model hub, it is in the hub's cache."""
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
        summaries = _results_of(task.context, self._counts)
        number_summaries = _results_of(task.context, self._numbers)
        for step in (self._split or self._counts, self._numbers):
            if step and not _has_rows(task.context, step):
                cause = f"{self._fitted_splits} has no rows, or only empty values, so there is no vocabulary to learn."
                raise self.spec.error(cause)
        if self.spec.rows.is_table:
            self._fit_table(task, summaries, number_summaries)
        else:
            word_counts = read_counts(task, [summary.table() for summary in summaries])
            if self._split is None:
                word_counts = sum_counts(task, word_counts, memory_share=1)
            store_tokenizer(task, *bpe.train(word_counts, self.config))

    @property
    def _fitted_splits(self) -> str:
        return " or ".join(self.config.fit)

    def _fit_table(self, task: TaskContext, summaries: list[Result], number_summaries: list[Result]) -> None:
        from dj_assets.stages.vocabulary.columns import store_description
        from dj_assets.stages.vocabulary.fitting import fit_categories
        from dj_assets.stages.vocabulary.numbers.fitting import fit_numbers

        extended = self._vocabulary_to_extend(task.context)
        if self.config.keep_ids and extended is None:
            self._check_no_ids_were_lost(task)
        columns = fit_categories(task, self.spec, summaries, extended, is_spread=self._split is not None)
        previous_numbers = extended.categorical_description() if extended else NumberDescription()
        numbers = fit_numbers(task, self.spec, number_summaries, previous_numbers)
        store_description(task, self.spec.modulus, columns, numbers)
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

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        if self._numbers is None or not results:
            return []
        description = VocabularyFiles.of_result(context.output, results[0]).categorical_description()
        return [f"{self.name}: {finding}" for finding in describe_useless_columns(description, self._fitted_splits)]

    def replacement_warnings(self, context: StepContext, dataset: str, result: Result) -> list[str]:
        published = self._published(context.output, dataset)
        if published is None:
            return []
        if not self.config.is_fitted:
            cure = "vocabulary.from to the last version"
        elif self.spec.rows.is_table:
            cure = "vocabulary.keep_ids: true"
        else:
            cure = "vocabulary.from to a version"

        warnings = []
        files = VocabularyFiles.of_result(context.output, result)
        if moved := moved_columns(published, files):
            warnings.append(
                f"{dataset}: published ids of {_first_names(moved)} have moved, so a model trained on the last version"
                f" does not fit this one. To hold ids still, set {cure} in {self.name}."
            )
        old_numbers = published.categorical_description()
        new_numbers = files.categorical_description()
        if switched := added_or_removed_numbers(old_numbers, new_numbers):
            warnings.append(
                f"{dataset}: standardizing or buckets were turned on or off for {_first_names(switched)}, so a model"
                " trained on the last version gets other inputs from this one. If that is not meant, set"
                f" vocabulary.from to the last version in {self.name}."
            )
        if changed := changed_numbers(old_numbers, new_numbers):
            warnings.append(
                f"{dataset}: the published statistics of {_first_names(changed)} have changed, so a model trained on"
                f" the last version gets other inputs from this one. To hold them still, set {cure} in {self.name}."
            )
        return warnings


def _results_of(context: StepContext, step: PieceStep | None) -> list[Result]:
    return list(context.results.require_all(step).values()) if step else []


def _has_rows(context: StepContext, step: PieceStep) -> bool:
    return any(result.rows for result in _results_of(context, step))


def _first_names(names: list[str]) -> str:
    shown = ", ".join(names[:MAX_COLUMNS_IN_WARNING])
    if len(names) > MAX_COLUMNS_IN_WARNING:
        return f"{shown} and {len(names) - MAX_COLUMNS_IN_WARNING} more"
    return shown
