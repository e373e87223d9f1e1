"""The form in which embeddings are stored and compared.

A *vector* is an embedding that is scaled to the length `VECTOR_LENGTH`, and rounded to whole numbers. No partial sum of
the product of two vectors reaches 2**24, so float32 holds each exactly. The products are therefore the same in
whatever order a library adds them up, on any machine and with any number of threads.
"""

import numpy as np

from dj_assets.columnar.arrays import NumpyArray

VECTOR_LENGTH = 4000
STORED_TYPE = np.dtype("<i2")


def encode_vector(embedding: NumpyArray) -> bytes:
    """Return the stored form of an embedding. It is empty for one that has no direction."""
    values = embedding.astype(np.float64)
    length = np.sqrt(np.square(values).sum())
    return np.rint(values * (VECTOR_LENGTH / length)).astype(STORED_TYPE).tobytes() if length else b""


def decode_vectors(stored: list[bytes]) -> NumpyArray:
    """Return a matrix of float32 with a row for each vector. There must be one."""
    return np.frombuffer(b"".join(stored), STORED_TYPE).reshape(len(stored), -1).astype(np.float32)


def squared_lengths(vectors: NumpyArray) -> NumpyArray:
    lengths: NumpyArray = np.einsum("ij,ij->i", vectors, vectors).astype(np.float64)
    return lengths


def cosines(firsts: NumpyArray, seconds: NumpyArray) -> NumpyArray:
    """Return the cosine of each pair of rows of two matrices."""
    products = np.einsum("ij,ij->i", firsts, seconds)
    values: NumpyArray = products / np.sqrt(squared_lengths(firsts) * squared_lengths(seconds))
    return values
