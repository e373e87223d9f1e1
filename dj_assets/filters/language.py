from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import field_validator

from dj_assets.filters.base import BatchFilter, Supplies, bounded, signal
from dj_assets.settings import Mistake, unknown_name_message
from dj_assets.values import Share, Texts

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents
    from dj_assets.text.language import Languages

CODES = (
    "ace af am an ar ary arz as az ba bcl be bg bn br bs ca crh cs cy da de dz el en eo es et eu ext fa fi fo fr fuv "
    "fy ga gcf gcr gd gl gom grc gu gug guw ha hbo he hi hr ht hu hy id ig is it ja jv ka kab kik kk km kn ko ku ky "
    "la lb lg lij ln lo lt ltg lv mg mk ml mn mr ms mt my ne nl nn no nso oc om or pa pcm pl ps pt qu ro ru rw sa sdh "
    "se si sk sl sn so sq sr st sv sw ta te tg th tk tl tr tt ug uk ur uz uzs vec vi vo wa wuu xh yo yue zh zu zxx "
)
"""Those of the model, which takes too long to load for checking a recipe."""


class LanguageIdScore(BatchFilter):
    """Keep documents that are in one of the languages in `lang`, or in any, with a probability of `min_score`.

    py3langid judges by the first 20,000 characters. Its model ships in that package.
    """

    name = "language_id_score"

    lang: Texts = ()
    """ISO 639 codes, such as `en` and `zh`."""
    min_score: Share = 0.8
    """The lowest probability."""
    _languages: Languages

    @field_validator("lang")
    @classmethod
    def _known(cls, codes: tuple[str, ...]) -> tuple[str, ...]:
        for code in codes:
            if code not in CODES.split():
                raise Mistake(
                    unknown_name_message("language", code, CODES.split()) + " Write ISO 639 codes, such as en and zh."
                )
        return codes

    @classmethod
    def thresholds(cls) -> set[str]:
        return {"lang", "min_score"}

    def prepare(self, supplies: Supplies) -> None:
        from dj_assets.text.language import Languages

        self._languages = Languages()

    def signals(self, docs: Documents) -> Signals:
        return dict(zip(("language", "score"), self._languages.identify(docs.text), strict=True))

    def checks(self) -> dict[str, pl.Expr]:
        language = {"language": signal("language").is_in(self.lang)} if self.lang else {}
        return language | bounded(score=(self.min_score, None))
