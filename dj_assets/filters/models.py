"""Filters that run a torch model on the compute resource's device.

`signals` measures each row, and `checks` returns the conditions that those measurements must meet to keep the row.
`prepare` loads the model before the first row is measured.
"""

from __future__ import annotations

from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, NonNegativeFloat, model_validator

from dj_assets.filters.base import BatchFilter, Supplies, bounded
from dj_assets.filters.model_files import ModelFileFilter, model_path
from dj_assets.filters.published_files import published_model
from dj_assets.settings import RecipeError, quoted, unknown_name_message
from dj_assets.values import Text
from dj_resources.compute import Compute
from dj_resources.models.scoring import ClassScorer, PerplexityScorer, Scorer

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents

MAX_LABELS = 20
"""The most labels that a message lists."""


class _ModelFilter(BatchFilter):
    """The base of filters whose one signal is a model's score for the text. `prepare` has to set `_scorer`."""

    costly = True
    models = ("model",)
    measures: ClassVar[str]
    """The name of the signal."""

    model: Text
    """The model's name on the Hugging Face Hub, or its folder."""
    revision: Text | None = None
    """The model's revision on the Hub."""
    tokens: Annotated[int, Field(ge=2)] = 512
    """How many of a document's first tokens are read."""
    _scorer: Scorer

    def signals(self, docs: Documents) -> Signals:
        import polars as pl

        scores = self._scorer.score(docs.text.to_list())
        return {self.measures: pl.Series(scores, dtype=pl.Float64)}


class Perplexity(_ModelFilter, ModelFileFilter):
    """Keep documents whose first `tokens` have a perplexity within bounds, under a causal language model.

    With `kenlm`, an n-gram model scores the whole text instead, as in CCNet. Bounds for one kind do not suit the other.
    """

    name = "perplexity"
    measures = "perplexity"
    hashed_if_set = frozenset({"kenlm", "sentencepiece"})
    model_file_settings = ("kenlm", "sentencepiece")
    substitute = (
        "its bounds were set for KenLM, and the scales differ: a torch model scores here, by default GPT-2, which"
        " knows English. Choose the bounds again."
    )

    model: Text = "openai-community/gpt2"
    kenlm: Text | None = None
    """A KenLM model to use in place of `model`: its path, or a name such as `en.arpa.bin` for the published model of
    that language's Wikipedia."""
    sentencepiece: Text | None = None
    """The SentencePiece model that cut the KenLM model's training text: its path, or a name such as `en.sp.model`."""
    min_ppl: NonNegativeFloat = 0
    """The lowest perplexity per token to keep."""
    max_ppl: NonNegativeFloat | None = None
    """The highest perplexity per token to keep, or `null` for no limit."""
    _paths: dict[str, str]
    _compute: Compute

    @model_validator(mode="after")
    def _check_one_kind_of_model(self) -> Self:
        if self.sentencepiece and not self.kenlm:
            raise RecipeError("this cuts the text for a KenLM model. Set kenlm, or remove it.", "sentencepiece")
        if self.kenlm and (given := self.model_fields_set & {"model", "revision", "tokens"}):
            raise RecipeError("this is for a torch model, and kenlm takes the place of that. Remove one.", min(given))
        if self.kenlm and published_model(self.kenlm) and not self.sentencepiece:
            name = self.kenlm.replace(".arpa.bin", ".sp.model")
            raise RecipeError(f"this model scores pieces of words. Add sentencepiece: {name}", "kenlm")
        return self

    def prepare(self, supplies: Supplies) -> None:
        if self.kenlm:
            self._paths = {setting: model_path(supplies, setting) for setting in self.model_files}
            self._compute = supplies.compute
        else:
            source, revision = supplies.model("model")
            self._scorer = PerplexityScorer(source, revision, self.tokens, supplies.compute)

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.text.file_models import score_perplexities

        if not self.kenlm:
            return super().signals(docs)
        processes = self._compute.processes
        if self.sentencepiece:
            docs = docs.in_pieces(self._paths["sentencepiece"], processes)
        texts = docs.frame.select("text")
        return processes.call_on_rows(score_perplexities, texts, self._paths["kenlm"], name=self.name).to_dict()

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(perplexity=(self.min_ppl, self.max_ppl))


class Classifier(_ModelFilter):
    """Keep documents by a text classifier's probability for `label`, or by its score if it has only one output."""

    name = "classifier"
    measures = "score"

    label: Text | None = None
    """The label to score, by its name or by its position from 0. It is required if the model has several."""
    min_score: float | None = 0.5
    """The lowest score to keep, or `null` for no limit."""
    max_score: float | None = None
    """The highest score to keep, or `null` for no limit."""

    def prepare(self, supplies: Supplies) -> None:
        source, revision = supplies.model("model")
        scorer = ClassScorer(source, revision, self.tokens, supplies.compute)
        scorer.label_index = choose_label(self.label, scorer.labels)
        self._scorer = scorer

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(score=(self.min_score, self.max_score))


def choose_label(label: str | None, labels: list[str]) -> int:
    """Return the position of the label that the setting `label` names. A model with one output needs none."""
    if label in labels:
        return labels.index(label)
    if label and label.isdecimal() and int(label) < len(labels):
        return int(label)
    if label:
        if len(labels) > MAX_LABELS:  # A model of objects has a thousand, with names such as "tabby, tabby cat".
            containing = [other for other in labels if label.lower() in other.lower()]
            labels = containing[:MAX_LABELS] or get_close_matches(label, labels, MAX_LABELS, cutoff=0)
        raise RecipeError(unknown_name_message("label of this model", label, labels), "label")
    if len(labels) > 1:
        more = f" and {len(labels) - MAX_LABELS:,} more" if len(labels) > MAX_LABELS else ""
        shown_labels = quoted(labels[:MAX_LABELS]) + more
        raise RecipeError(f"the model has the labels {shown_labels}. Set label to the one to score.")
    return 0
