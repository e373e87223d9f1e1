"""A stand-in for the model of `dedup: semantic`, for tests of the search that choose the embeddings themselves."""

from unittest import mock

import numpy as np

from dj_assets.stages.dedup.semantic import step

SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def embedding_with(embed):
    """Return a patch under which a text's embedding is `embed(text)`."""
    model = mock.Mock(embed=lambda texts: list(map(embed, texts)))
    return mock.patch.object(step, "TextEmbedder", return_value=model)


def embed_by_length(text):
    """Texts that differ by one character have a cosine of 0.96, and by two of 0.83."""
    return np.array([np.cos(0.3 * len(text)), np.sin(0.3 * len(text))])
