"""The `language_id_score` filter, which keeps documents by their language.

The languages are told by the model of py3langid, a library for language identification, or by one of fastText's.
`signals` gives each text's likeliest language and its probability, and `checks` returns the conditions on those two.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from dj_assets.filters.base import Supplies, bounded, signal
from dj_assets.filters.model_files import ModelFileFilter, model_path
from dj_assets.filters.published_files import published_model
from dj_assets.settings import RecipeError, unknown_name_message
from dj_assets.text.language_codes import CODES, MORE_FASTTEXT_CODES, wanted_varieties
from dj_assets.values import Share, StringList, Text
from dj_resources.compute import Compute

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents
    from dj_assets.text.language import LanguageDetector


class LanguageIdScore(ModelFileFilter):
    """Keep documents whose likeliest language is in `lang`, and has a probability of at least `min_score`.

    Without `fasttext`, the py3langid library tells the language from the first 20,000 characters. Its model needs no
    download. The probabilities of close varieties, such as Mandarin and Wu, are added up.
    """

    name = "language_id_score"
    several_signals = ("language", "score")
    version = 2
    hashed_if_set = frozenset({"fasttext", "lowercase"})
    model_file_settings = ("fasttext",)
    substitute = "the score is py3langid's, not fastText's. Check min_score."
    model_options = ("lowercase",)

    lang: StringList = ()
    """The languages to keep, as ISO 639 codes such as `en` and `zh`. By default, any language will do."""
    min_score: Share = 0.8
    """The lowest probability of the likeliest language to keep. It applies even without `lang`."""
    fasttext: Text | None = None
    """A fastText model to use in place of py3langid: its path, or `lid.176.bin` for the published one."""
    lowercase: bool = False
    """If true, the fastText model is given the text in lower case, as it is in Data-Juicer."""
    _detector: LanguageDetector
    _wanted_varieties: list[str]
    _fasttext_path: str
    _compute: Compute

    @model_validator(mode="after")
    def _check_settings_fit_model(self) -> Self:
        if self.lowercase and not self.fasttext:
            raise RecipeError("this is for a fastText model. Set fasttext, or remove it.", "lowercase")
        if self.fasttext and not published_model(self.fasttext):
            return self  # Another model has labels of its own.
        known_codes = CODES.split() + (MORE_FASTTEXT_CODES.split() if self.fasttext else [])
        for code in self.lang:
            if code not in known_codes:
                message = unknown_name_message("language", code, known_codes)
                raise RecipeError(f"{message} Write ISO 639 codes, such as en and zh.", "lang")
        return self

    @classmethod
    def thresholds(cls) -> set[str]:
        """Include `lang`, so that changing it reuses the stored languages, unless its varieties change."""
        return {"lang", "min_score"}

    def dump(self, *names: str) -> dict[str, Any]:
        """Add the varieties in `lang`, which are the only part of it that the signals depend on."""
        settings = super().dump(*names)
        varieties = wanted_varieties(self.lang)
        if varieties and not names and not self.fasttext:
            settings["varieties"] = varieties
        return settings

    def without_thresholds(self) -> Self:
        copy = super().without_thresholds()
        copy._wanted_varieties = wanted_varieties(self.lang)
        return copy

    def prepare(self, supplies: Supplies) -> None:
        if self.fasttext:
            self._fasttext_path = model_path(supplies, "fasttext")
            self._compute = supplies.compute
        else:
            from dj_assets.text.language import LanguageDetector

            self._detector = LanguageDetector()

    def _ask_fasttext(self, texts: pl.Series) -> Signals:
        from dj_assets.text.file_models import identify_languages

        if self.lowercase:
            texts = texts.str.to_lowercase()
        lines = texts.str.replace_all("\n", " ", literal=True).to_frame("text")
        return self._compute.processes.call_on_rows(
            identify_languages, lines, self._fasttext_path, name=self.name
        ).to_dict()

    def signals(self, docs: Documents) -> Signals:
        if self.fasttext:
            return self._ask_fasttext(docs.text)
        languages, probabilities = self._detector.identify(docs.text, self._wanted_varieties)
        return {"language": languages, "score": probabilities}

    def checks(self) -> dict[str, pl.Expr]:
        checks = {}
        if self.lang:
            checks["language"] = signal("language").is_in(self.lang)
        return checks | bounded(score=(self.min_score, None))
