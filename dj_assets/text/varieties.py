"""Puts together the probability that the language model splits among close varieties of one language.

The model has a class for Wu beside Mandarin, for Malay beside Indonesian, and so on, and tells them apart poorly. A
text that is plainly Indonesian may get 0.5 for each, and so fail any usual threshold.

A *group* is a set of such varieties. `probabilities` has a row for each text and a column for each language.
"""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.text.language_codes import CHINESE, EQUAL_VARIETIES, VARIETIES_OF_STANDARD

SURE_SHARE = 0.8
"""With this share of its group's probability, the model is taken to be sure of a variety."""
MANDARIN_PARTICLE = "的"
PARTICLES = {
    "wuu": (
        r"[^\s\d一二两兩三四五六七八九十百千万萬几幾多这這那每各整某哪半][个個][^人别別体體性]"
        "|[搿掰侬儂覅]|阿拉[^伯斯]|伊拉[^克]"
    ),
    "yue": "[嘅咗喺佢唔冇哋啲嘢嚟]",
}
"""The grammatical words by which written Wu and Cantonese differ from Mandarin. Wu writes 个 for 的, so the pattern
leaves out the uses of 个 that Mandarin has too: after a number, and in a few compounds."""


def pool_varieties(probabilities: NumpyArray, codes: Sequence[str], texts: pl.Series, wanted: Collection[str]) -> None:
    """In each text whose likeliest language is in a group, give one member the probability of the whole group.

    `codes` names the columns. `wanted` has the varieties that the user asks for by name.
    """
    likeliest = probabilities.argmax(axis=1)
    groups = [(standard, *varieties) for standard, varieties in VARIETIES_OF_STANDARD.items()]
    for group in (*groups, EQUAL_VARIETIES, CHINESE):
        if group[0] in VARIETIES_OF_STANDARD:
            group = tuple(code for code in group if code not in wanted)
        columns = np.array([codes.index(code) for code in group])
        rows = np.flatnonzero(np.isin(likeliest, columns))
        if len(rows) == 0:
            continue
        members = probabilities[np.ix_(rows, columns)]
        totals = members.sum(axis=1)
        shares = members / totals[:, None]
        if group == CHINESE:
            chosen = _choose_by_particles(shares, texts.gather(rows))
        elif group == EQUAL_VARIETIES:
            chosen = _choose_unless_sure(shares, [code in wanted for code in group])
        else:
            chosen = _choose_unless_sure(shares, [code == group[0] for code in group])
        probabilities[np.ix_(rows, columns)] = 0
        probabilities[rows, columns[chosen]] = totals


def _choose_unless_sure(shares: NumpyArray, is_preferred: list[bool]) -> NumpyArray:
    """Return the member that the model is sure of, or else the likeliest, with the preferred ones first."""
    likeliest = shares.argmax(axis=1)
    likeliest_preferred = (shares + np.array(is_preferred)).argmax(axis=1)
    chosen: NumpyArray = np.where(shares.max(axis=1) >= SURE_SHARE, likeliest, likeliest_preferred)
    return chosen


def _choose_by_particles(shares: NumpyArray, texts: pl.Series) -> NumpyArray:
    """Return the index in `CHINESE` of the variety whose particles are commonest. Mandarin wins a tie.

    The model can be sure of Wu for a text in Mandarin, so it is believed only when it is sure of Mandarin.
    """
    counts = [texts.str.count_matches(MANDARIN_PARTICLE, literal=True).to_numpy()]
    counts += [texts.str.count_matches(PARTICLES[code]).to_numpy() for code in CHINESE[1:]]
    return np.where(shares[:, 0] >= SURE_SHARE, 0, np.argmax(counts, axis=0))
