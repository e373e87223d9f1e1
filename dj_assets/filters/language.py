"""The `language_id_score` filter, which keeps documents by their language.

The languages are told by the model of py3langid, a library for language identification. `signals` gives each text's
likeliest language and its probability, and `checks` returns the conditions on those two.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import field_validator

from dj_assets.filters.base import BatchFilter, Supplies, bounded, signal
from dj_assets.settings import RecipeError, unknown_name_message
from dj_assets.values import Share, StringList

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents
    from dj_assets.text.language import LanguageDetector

CODES = (
    "ace af am an ar ary arz as az ba bcl be bg bn br bs ca crh cs cy da de dz el en eo es et eu ext fa fi fo fr fuv "
    "fy ga gcf gcr gd gl gom grc gu gug guw ha hbo he hi hr ht hu hy id ig is it ja jv ka kab kik kk km kn ko ku ky "
    "la lb lg lij ln lo lt ltg lv mg mk ml mn mr ms mt my ne nl nn no nso oc om or pa pcm pl ps pt qu ro ru rw sa sdh "
    "se si sk sl sn so sq sr st sv sw ta te tg th tk tl tr tt ug uk ur uz uzs vec vi vo wa wuu xh yo yue zh zu zxx "
)
"""The languages that the model knows. They are listed here so that checking a recipe need not load the model, which is
slow."""


class LanguageIdScore(BatchFilter):
    """Keep documents whose likeliest language is in `lang`, and has a probability of at least `min_score`.

    The py3langid library tells the language from the first 20,000 characters. Its model needs no download.
    """

    name = "language_id_score"

    lang: StringList = ()
    """The languages to keep, as ISO 639 codes such as `en` and `zh`. By default, any language will do."""
    min_score: Share = 0.8
    """The lowest probability of the likeliest language to keep. It applies even without `lang`."""
    _detector: LanguageDetector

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
        """Include `lang`, because only `checks` reads it. Changing it then reuses the stored languages."""
        return {"lang", "min_score"}

    def prepare(self, supplies: Supplies) -> None:
        from dj_assets.text.language import LanguageDetector

        self._detector = LanguageDetector()

    def signals(self, docs: Documents) -> Signals:
        languages, probabilities = self._detector.identify(docs.text)
        return {"language": languages, "score": probabilities}

    def checks(self) -> dict[str, pl.Expr]:
        checks = {}
        if self.lang:
            checks["language"] = signal("language").is_in(self.lang)
        return checks | bounded(score=(self.min_score, None))
