"""Language identification for a batch of texts, with the model of the py3langid library.

The model is naive Bayes. Its *features* are byte n-grams, which a finite automaton finds in one pass over a text. It
has a weight for each feature and class, where a *class* is a language in one script.

A function marked `@kernel` is a loop over arrays that Numba compiles. In one, `+ 0` widens an array's item to 64 bits.
"""

from collections.abc import Collection

import numpy as np
import polars as pl
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import kernel
from dj_assets.text.varieties import pool_varieties

CHARS_READ = 20_000
"""A text is judged by this many of its first characters."""
TEXTS_AT_ONCE = 8192
"""How many texts are scored together. It bounds the memory, since each text has a score for every class."""


class LanguageDetector:
    """Holds the model, which is loaded when this is created."""

    def __init__(self) -> None:
        model = LanguageIdentifier.from_model_file(MODEL_FILE)
        self.codes: list[str] = model.labels
        self._language_of_class = [self.codes.index(code) for code in model.nb_classes]
        self._transitions = np.asarray(model.tk_nextmove)
        self._row_of_state = np.asarray(model.tk_row)
        self._feature_of_state = np.array(model.tk_output, np.int32)
        self._weights = model.nb_ptc.astype(np.float32)
        self._priors = model.nb_pc

    def identify(self, texts: pl.Series, wanted_varieties: Collection[str] = ()) -> tuple[pl.Series, NumpyArray]:
        """Return the code of each text's likeliest language, and its probability with that of its close varieties."""
        languages = []
        scores = []
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            heads = texts[start : start + TEXTS_AT_ONCE].str.head(CHARS_READ)
            probabilities = self.probabilities(heads)
            pool_varieties(probabilities, self.codes, heads, wanted_varieties)
            languages.append(probabilities.argmax(axis=1))
            scores.append(probabilities.max(axis=1).clip(max=1))
        return pl.Series(self.codes).gather(np.concatenate(languages)), np.concatenate(scores)

    def probabilities(self, texts: pl.Series) -> NumpyArray:
        """Return a row for each text, with the probability that py3langid gives each language in `codes`."""
        text = pl.first()  # The first column, whatever its name.
        has_no_lowercase = ~text.str.contains(r"\p{Lowercase}")
        cased = texts.to_frame().select(pl.when(has_no_lowercase).then(text.str.to_lowercase()).otherwise(text))
        scores = self._log_scores(cased.to_series())
        by_class = np.exp(scores - scores.max(axis=1, keepdims=True))
        by_language = np.zeros((len(texts), len(self.codes)))
        for class_index, language in enumerate(self._language_of_class):
            by_language[:, language] += by_class[:, class_index]
        by_language /= by_language.sum(axis=1, keepdims=True)
        return by_language

    def _log_scores(self, texts: pl.Series) -> NumpyArray:
        """Return a row for each text, with each class's log probability divided by √(the text's bytes)."""
        data, bounds = arrays.utf8_bytes(texts.str.normalize("NFC"))
        feature_count = len(self._weights)
        scores = np.zeros((len(texts), len(self._priors)), np.float32)
        _add_feature_weights(
            data,
            bounds,
            self._transitions,
            self._row_of_state,
            self._feature_of_state,
            self._weights.ravel(),
            np.zeros(feature_count, np.int32),
            np.empty(feature_count, np.int32),
            scores.ravel(),
        )
        has_features = scores.any(axis=1, keepdims=True)
        scores += self._priors * has_features
        scores /= np.sqrt(np.maximum(np.diff(bounds), 1))[:, None]
        return scores


@kernel(interpreted_rate=30_000)
def _add_feature_weights(
    data: NumpyArray,
    bounds: NumpyArray,
    transitions: NumpyArray,
    row_of_state: NumpyArray,
    feature_of_state: NumpyArray,
    weights: NumpyArray,
    feature_counts: NumpyArray,
    seen_features: NumpyArray,
    scores: NumpyArray,
) -> None:
    """Add to each text's row of `scores` the weights of its features, each times the logarithm of 1 + its count.

    `feature_counts`, which has to be all zeros, and `seen_features` are scratch space.
    """
    class_count = len(weights) // len(feature_counts)
    for text in range(len(bounds) - 1):
        state = 0
        distinct_count = 0
        for byte in data[bounds[text] : bounds[text + 1]]:
            state = transitions[row_of_state[state] * 256 + byte] + 0
            feature = feature_of_state[state]
            if feature >= 0:
                if not feature_counts[feature]:
                    seen_features[distinct_count] = feature
                    distinct_count += 1
                feature_counts[feature] += 1
        text_scores = scores[text * class_count : (text + 1) * class_count]
        for feature in seen_features[:distinct_count]:
            feature_weights = weights[feature * class_count : (feature + 1) * class_count]
            strength = np.float32(np.log1p(feature_counts[feature]))
            for class_index in range(class_count):
                text_scores[class_index] += strength * feature_weights[class_index]
            feature_counts[feature] = 0
