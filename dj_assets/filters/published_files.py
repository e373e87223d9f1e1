"""The word lists and models that Data-Juicer, another tool for cleaning data, downloads: where they are, and are kept.

Both tools share one cache, so a file that either has fetched serves the other.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

DATA_JUICER_FILES = "https://dail-wlcb.oss-cn-wulanchabu.aliyuncs.com/data_juicer"
FASTTEXT_MODELS = "https://dl.fbaipublicfiles.com/fasttext/supervised-models"
WIKIPEDIA_MODELS = "https://huggingface.co/edugp/kenlm/resolve/main/wikipedia"
FASTTEXT_MODEL = "lid.176.bin"
PUBLISHER_BY_MODEL_NAME = {
    r"lid\.176\.(bin|ftz)": FASTTEXT_MODELS,
    r"[a-z]{2,3}\.(sp\.model|arpa\.bin)": WIKIPEDIA_MODELS,
}


class PublishedFile(NamedTuple):
    path: Path
    """Where it is once it has been fetched."""
    urls: tuple[str, ...]
    """The addresses to try, in order."""
    pattern: str
    """The files beside it that match this stand for it."""

    def find(self) -> list[Path]:
        return sorted(self.path.parent.glob(self.pattern))


def word_list(kind: str) -> PublishedFile:
    """`kind` is `flagged_words` or `stopwords`. As in Data-Juicer, all the cached lists of a kind count together."""
    name = f"{kind}.json"
    return PublishedFile(_cache_folder("assets") / name, _urls(name, DATA_JUICER_FILES), f"*{kind}*.json")


def published_model(name: str) -> PublishedFile | None:
    """Return None unless this is the name of a published model, such as `en.sp.model`."""
    for pattern, publisher in PUBLISHER_BY_MODEL_NAME.items():
        if re.fullmatch(pattern, name):
            urls = _urls(name, f"{DATA_JUICER_FILES}/models", publisher)
            return PublishedFile(_cache_folder("models") / name, urls, name)
    return None


def _urls(name: str, *folders: str) -> tuple[str, ...]:
    if mirror := os.environ.get("DJ_MIRROR"):
        folders = (mirror.rstrip("/"),)
    return tuple(f"{folder}/{name}" for folder in folders)


def _cache_folder(kind: str) -> Path:
    home = os.environ.get("DATA_JUICER_CACHE_HOME") or f"{os.environ.get('CACHE_HOME') or '~/.cache'}/data_juicer"
    folder = os.environ.get(f"DATA_JUICER_{kind.upper()}_CACHE") or f"{home}/{kind}"
    return Path(folder).expanduser().absolute()
