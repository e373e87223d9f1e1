"""py3langid's naive Bayes model of byte n-grams, run over a batch. It gives the library's own answers."""

import numpy as np
import polars as pl
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import Array
from dj_assets.kernels import kernel

CHARS_READ = 20_000
TEXTS_AT_ONCE = 8192


class Languages:
    def __init__(self) -> None:
        model = LanguageIdentifier.from_model_file(MODEL_FILE)
        self.codes: list[str] = model.labels
        self._code_of = list(map(self.codes.index, model.nb_classes))  # A language may have a column for each script.
        self._automaton = np.asarray(model.tk_nextmove), np.asarray(model.tk_row), np.array(model.tk_output, np.int32)
        self._weights, self._priors = model.nb_ptc.astype(np.float32), model.nb_pc

    def identify(self, texts: pl.Series) -> tuple[pl.Series, Array]:
        """The likeliest language of each text, and its probability."""
        text = pl.first().str.head(CHARS_READ)
        is_shouted = ~text.str.contains(r"\p{Lowercase}")
        texts = texts.to_frame().select(pl.when(is_shouted).then(text.str.to_lowercase()).otherwise(text)).to_series()
        parts = [self._best(texts[n : n + TEXTS_AT_ONCE]) for n in range(0, len(texts), TEXTS_AT_ONCE)]
        best, chances = map(np.concatenate, zip(*parts, strict=True))
        return pl.Series(self.codes).gather(best), chances

    def _best(self, texts: pl.Series) -> tuple[Array, Array]:
        data, bounds = arrays.utf8(texts.str.normalize("NFC"))
        features = len(self._weights)
        scores = np.zeros((len(texts), len(self._priors)), np.float32)
        scratch = np.zeros(features, np.int32), np.empty(features, np.int32)
        _score(data, bounds, *self._automaton, self._weights.ravel(), *scratch, scores.ravel())
        scores += self._priors * scores.any(axis=1, keepdims=True)
        scores /= np.sqrt(np.maximum(np.diff(bounds), 1))[:, None]
        chances = np.exp(scores - scores.max(axis=1, keepdims=True))
        merged = np.zeros((len(texts), len(self.codes)))
        for column, code in enumerate(self._code_of):
            merged[:, code] += chances[:, column]
        return merged.argmax(axis=1), merged.max(axis=1) / merged.sum(axis=1)


@kernel(interpreted_rate=30_000)
def _score(
    data: Array,
    bounds: Array,
    moves: Array,
    rows: Array,
    emits: Array,
    weights: Array,
    counts: Array,
    seen: Array,
    scores: Array,
) -> None:
    width = len(weights) // len(counts)
    for text in range(len(bounds) - 1):
        state, distinct = 0, 0
        for byte in data[bounds[text] : bounds[text + 1]]:
            state = moves[rows[state] * 256 + byte] + 0
            feature = emits[state]
            if feature >= 0:
                if not counts[feature]:
                    seen[distinct] = feature
                    distinct += 1
                counts[feature] += 1
        total = scores[text * width : (text + 1) * width]
        for feature in seen[:distinct]:
            row, times = weights[feature * width : (feature + 1) * width], np.float32(np.log1p(counts[feature]))
            for column in range(width):
                total[column] += times * row[column]
            counts[feature] = 0
