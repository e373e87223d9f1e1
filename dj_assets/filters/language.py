"""The `language_id_score` filter, which keeps documents by their language.

The languages are told by the model of py3langid, a library for language identification. `signals` gives each text's
likeliest language and its probability, and `checks` returns the conditions on those two.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from pydantic import field_validator

from dj_assets.filters.base import BatchFilter, Supplies, bounded, signal
from dj_assets.settings import RecipeError, unknown_name_message
from dj_assets.text.language_codes import CODES, wanted_varieties
from dj_assets.values import Share, StringList

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents
    from dj_assets.text.language import LanguageDetector


class LanguageIdScore(BatchFilter):
    """Keep documents whose likeliest language is in `lang`, and has a probability of at least `min_score`.

    The py3langid library tells the language from the first 20,000 characters. Its model needs no download. The
    probabilities of close varieties, such as Mandarin and Wu, are added up.
    """

    name = "language_id_score"
    several_signals = ("language", "score")
    version = 2

    lang: StringList = ()
    """The languages to keep, as ISO 639 codes such as `en` and `zh`. By default, any language will do."""
    min_score: Share = 0.8
    """The lowest probability of the likeliest language to keep. It applies even without `lang`."""
    _detector: LanguageDetector
    _wanted_varieties: list[str]

    @field_validator("lang")
    @classmethod
    def _check_codes(cls, codes: tuple[str, ...]) -> tuple[str, ...]:
        known_codes = CODES.split()
        for code in codes:
            if code not in known_codes:
                message = unknown_name_message("language", code, known_codes)
                raise RecipeError(f"{message} Write ISO 639 codes, such as en and zh.")
        return codes

    @classmethod
    def thresholds(cls) -> set[str]:
        """Include `lang`, so that changing it reuses the stored languages, unless its varieties change."""
        return {"lang", "min_score"}

    def dump(self, *names: str) -> dict[str, Any]:
        """Add the varieties in `lang`, which are the only part of it that the signals depend on."""
        settings = super().dump(*names)
        varieties = wanted_varieties(self.lang)
        if varieties and not names:
            settings["varieties"] = varieties
        return settings

    def without_thresholds(self) -> Self:
        copy = super().without_thresholds()
        copy._wanted_varieties = wanted_varieties(self.lang)
        return copy

    def prepare(self, supplies: Supplies) -> None:
        from dj_assets.text.language import LanguageDetector

        self._detector = LanguageDetector()

    def signals(self, docs: Documents) -> Signals:
        languages, probabilities = self._detector.identify(docs.text, self._wanted_varieties)
        return {"language": languages, "score": probabilities}

    def checks(self) -> dict[str, pl.Expr]:
        checks = {}
        if self.lang:
            checks["language"] = signal("language").is_in(self.lang)
        return checks | bounded(score=(self.min_score, None))
