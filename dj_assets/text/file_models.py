"""Runs fastText, KenLM and SentencePiece models on texts. They hold the GIL, so this may run in a worker process."""

import os
import struct
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import polars as pl

from dj_resources.errors import UserError

MODELS_KEPT = 8
LABEL_PREFIX = "__label__"
FASTTEXT_HEADER = struct.Struct("<8xi60xi")
"""Where a model's file says how many dimensions and labels it has."""
FASTTEXT_CENTROIDS = 256

_loading_lock = threading.Lock()


def identify_languages(texts: pl.DataFrame, fasttext_path: str) -> pl.DataFrame:
    """Return the likeliest `language` of each text, and its `score`. The texts have no line feeds."""
    model = load_model("fasttext", fasttext_path)
    rows: list[tuple[str | None, float | None]] = []
    for text in texts["text"]:
        labels, scores = model.predict(text)
        rows.append((labels[0].removeprefix(LABEL_PREFIX), scores[0]) if labels else (None, None))
    return pl.DataFrame(rows, {"language": pl.String, "score": pl.Float64}, orient="row")


def cut_into_pieces(texts: pl.DataFrame, sentencepiece_path: str) -> pl.DataFrame:
    """Return each text as its pieces with spaces between them. No piece has a space, which becomes `▁`."""
    model = load_model("sentencepiece", sentencepiece_path)
    pieces = [" ".join(model.encode_as_pieces(text)) for text in texts["text"]]
    return pl.Series("text", pieces, pl.String).to_frame()


def score_perplexities(texts: pl.DataFrame, kenlm_path: str) -> pl.DataFrame:
    """Return each text's perplexity to one decimal. Each line is a sentence, and an empty text has 0."""
    model = load_model("kenlm", kenlm_path)
    perplexities = []
    for text in texts["text"]:
        lines = text.splitlines()
        log_probability = sum(map(model.score, lines))
        word_count = sum(len(line.split()) + 1 for line in lines)  # The end of a sentence counts as a word.
        perplexities.append(round(10 ** (-log_probability / word_count), 1) if lines else 0.0)
    return pl.Series("perplexity", perplexities, pl.Float64).to_frame()


def load_model(library: str, path: str) -> Any:
    """Return the model in a file. A process loads it once, unless the file changes."""
    with _loading_lock:
        return _load_version(library, path, os.stat(path).st_ctime_ns)


@lru_cache(MODELS_KEPT)
def _load_version(library: str, path: str, changed: int) -> Any:
    try:
        return LOADERS[library](path)
    except (OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{library} cannot load {path}. Replace or delete that file. The cause: {cause}") from None


def _load_fasttext(path: str) -> Any:
    import fasttext

    if not _is_whole_fasttext(path):
        raise ValueError("it is cut short, or is no classifier.")
    return fasttext.load_model(path)


def _is_whole_fasttext(path: str) -> bool:
    """Return whether the file ends in a whole matrix. fastText would read past its end, and hang or give nonsense."""
    with open(path, "rb") as file:
        dimensions, labels = FASTTEXT_HEADER.unpack(file.read(FASTTEXT_HEADER.size).ljust(FASTTEXT_HEADER.size))
        size = file.seek(0, os.SEEK_END)
        # It ends in a shape of 16 bytes and then so many floats: plain, quantized in pairs, or with quantized norms.
        endings = [
            (struct.pack("<2q", labels, dimensions), labels * dimensions),
            (struct.pack("<3i", dimensions, (dimensions + 1) // 2, 2), FASTTEXT_CENTROIDS * dimensions),
            (struct.pack("<4i", 1, 1, 1, 1), FASTTEXT_CENTROIDS),
        ]
        return any(
            0 < 4 * floats < size - 16 and os.pread(file.fileno(), len(shape), size - 4 * floats - 16) == shape
            for shape, floats in endings
        )


def _load_kenlm(path: str) -> Any:
    import kenlm

    config = kenlm.Config()
    config.show_progress = False
    config.arpa_complain = kenlm.ARPALoadComplain.NONE
    return kenlm.Model(path, config)


def _load_sentencepiece(path: str) -> Any:
    import sentencepiece

    return sentencepiece.SentencePieceProcessor(model_file=path)


LOADERS: dict[str, Callable[[str], Any]] = {
    "fasttext": _load_fasttext,
    "kenlm": _load_kenlm,
    "sentencepiece": _load_sentencepiece,
}
