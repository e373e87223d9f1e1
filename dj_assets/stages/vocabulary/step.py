"""The steps that work on each piece: counting its values for a vocabulary, and applying the vocabulary to it.

A *piece* is a part that the source is cut into. Between these two steps, the merge step *fits* (learns) the vocabulary
from the counts of all pieces.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from typing_extensions import TypedDict

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.splits import splitter_for
from dj_assets.engine.step import AttachmentStep, PieceStep, QualityMeasure
from dj_assets.panels.step import PanelStep
from dj_assets.rows.schema import RowKind
from dj_assets.stages.vocabulary.description import MergeFacts
from dj_assets.stages.vocabulary.files import DESCRIPTION_FILE, VocabularyFiles
from dj_assets.stages.vocabulary.merge_step import VocabularyMergeStep
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.records import Result

if TYPE_CHECKING:
    import pyarrow as pa

    from dj_assets.engine.task import TaskContext
    from dj_assets.panels.panel import Panel, PanelContext

CATEGORY_TABLE_VERSION = 2
"""Like a step's `version`, but only for tables of named columns. Raising it does not have texts tokenized again."""
MAX_COLUMNS_SHOWN = 5


class EncodingFacts(TypedDict, total=False):
    """What is noted beside a piece's encoded rows. A table with rows has the two counts, and text has nothing."""

    values: int
    """How many categorical values are not missing."""
    unknown: int
    """How many of those are not in the vocabulary."""
    clamped: dict[str, int]
    """How many negative numbers became 0, for each named column that had any."""


class VocabularySummaryStep(PieceStep):
    """Counts the values of each categorical column, or the words of the text, in the splits that are fitted on."""

    stage = "vocabulary_summary"
    recipe_keys = ("vocabulary", "splits")
    asset_kinds = ("numpy",)
    passes_rows = False

    def __init__(self, spec: VocabularySpec, rows: PieceStep) -> None:
        super().__init__(spec.recipe_file, spec.dataset, rows)
        self.spec = spec

    def fingerprint_settings(self) -> Any:
        return [self.spec.modulus, sorted(self.spec.config.fit)]

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return [super().fingerprint_inputs(context, piece), splitter_for(self.recipe, piece).identity()]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.vocabulary.bpe import count_words
        from dj_assets.stages.vocabulary.categories import CriteoCodec, count_strings
        from dj_assets.stages.vocabulary.counting import write_counts
        from dj_assets.stages.vocabulary.criteo_counting import write_criteo_counts

        batches = self._rows_to_fit(task, piece)
        if self.spec.modulus:
            write_criteo_counts(task, CriteoCodec(self.spec.modulus), batches)
        elif self.spec.rows.is_table:
            write_counts(task, batches, partial(count_strings, self.spec.list_arrays))
        else:
            write_counts(task, batches, count_words)

    def _rows_to_fit(self, task: TaskContext, piece: Piece) -> Iterator[pa.RecordBatch]:
        from dj_assets.engine.long_texts import with_room_for_texts

        splitter = splitter_for(self.recipe, piece)
        batches = self.batches(task, piece) if self.spec.rows.is_table else self.text_batches(task, piece)
        for batch in with_room_for_texts(task, batches, piece, "vocabulary"):
            for split, rows in splitter.split(batch):
                if split in self.spec.config.fit:
                    yield rows


class VocabularyStep(PanelStep):
    """Replaces categories with their ids and scales the numbers, or tokenizes the text."""

    stage = "vocabulary"
    version = 2
    facts_type = EncodingFacts
    recipe_keys = ("vocabulary",)
    asset_kinds = ("numpy",)

    def __init__(self, spec: VocabularySpec, rows: PieceStep, merge: VocabularyMergeStep) -> None:
        """`merge` gives the vocabulary. It belongs to another dataset if `vocabulary.from` names one."""
        super().__init__(spec.recipe_file, spec.dataset, rows, merge)
        self.spec = spec
        self.merge = merge
        if spec.rows.is_table:
            self.quality_check = "unknown_rate"

    def attachments(self) -> list[AttachmentStep]:
        return [self.merge]

    def fingerprint_settings(self) -> Any:
        settings = [self.spec.columns, self.spec.config.dump("log_numeric", "append_eos", "modulus", "unknown")]
        if self.spec.rows.kind is RowKind.CATEGORY_TABLE:
            return [*settings, CATEGORY_TABLE_VERSION]
        return settings

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        # The stored `vocabulary.json` is named by its content, which includes a hash of each of the other files.
        rows_digest = super().fingerprint_inputs(context, piece)
        vocabulary = context.results.require(self.merge)
        inputs = [rows_digest, vocabulary.files[DESCRIPTION_FILE].path]
        if vocabulary.facts_as(MergeFacts).get("has_numbers"):
            return [*inputs, self.spec.rows.numeric]  # Statistics are matched to the columns by name.
        return inputs

    def compute(self, task: TaskContext, piece: Piece) -> None:
        files = VocabularyFiles.of_result(task.output, task.context.results.require(self.merge))
        if self.spec.rows.is_table:
            self._encode_table(task, piece, files)
        else:
            self._tokenize(task, piece, files)

    def _tokenize(self, task: TaskContext, piece: Piece, files: VocabularyFiles) -> None:
        """Store only the tokens, as an overlay on the rows that have the text."""
        import pyarrow as pa

        from dj_assets.engine.long_texts import with_room_for_texts
        from dj_assets.stages.vocabulary.tokenizer import make_text_encoder
        from dj_assets.store.tables import OverlayWriter

        context = task.context
        encoder = context.memoize_for_step(("encoder", self), lambda: make_text_encoder(context, self.spec, files))

        def encode(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
            return batch, pa.record_batch({"tokens": encoder.encode(batch["text"]).to_lists()})

        overlay = task.enter_context(OverlayWriter(task.output))
        batches = with_room_for_texts(task, self.text_batches(task, piece), piece, "vocabulary")
        for batch, tokens in task.map(encode, batches):
            overlay.add(batch, tokens)
        task.result.tables["rows"] = overlay.finish_over(context.results.require(*self.input_of(piece)).table())

    def _encode_table(self, task: TaskContext, piece: Piece, files: VocabularyFiles) -> None:
        from dj_assets.stages.vocabulary.table_encoder import TableEncoder

        encoder = task.context.memoize(("encoder", self), lambda: TableEncoder(task, self.spec, files))
        counts = Counter[str]()
        clamped = Counter[str]()
        for encoded in task.compute.map(encoder.encode, self.batches(task, piece)):
            task.write(encoded.batch)
            counts.update(encoded.counts)
            clamped.update(encoded.clamped)
        task.result.facts = {**counts, "clamped": dict(sorted(clamped.items()))} if clamped else counts

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        if "log_numeric" in self.spec.config.model_fields_set:
            return []
        clamped = Counter[str]()
        for result in results:
            if result.facts:
                clamped.update(result.facts_as(EncodingFacts).get("clamped", {}))
        if not clamped:
            return []
        columns = ", ".join(f'{count:,} in "{name}"' for name, count in clamped.most_common(MAX_COLUMNS_SHOWN))
        if len(clamped) > MAX_COLUMNS_SHOWN:
            columns += " and more"
        return [
            f"{self.name}: negative numbers become 0 ({columns}), as each number x becomes log(max(x, 0) + 1)."
            " Set vocabulary.log_numeric to false to keep the numbers as they are, or to true if this is meant."
        ]

    def measure_quality(self, results: Sequence[Result]) -> QualityMeasure:
        facts = [result.facts_as(EncodingFacts) for result in results]
        values = sum(counts.get("values", 0) for counts in facts)
        unknown = sum(counts.get("unknown", 0) for counts in facts)
        share = unknown / values if values else 0.0
        return QualityMeasure(share, f"{share:.1%} of the values are unknown", {"values": values, "unknown": unknown})

    def read_panel(self, context: PanelContext) -> Panel | None:
        from dj_assets.stages.vocabulary.report.panel import read_vocabulary_panel

        return read_vocabulary_panel(context, self.spec, self.merge)
