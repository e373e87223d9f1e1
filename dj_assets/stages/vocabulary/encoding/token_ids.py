"""The token ids of some texts, and the cutting of texts into calls of a library."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray


class TokenIds(NamedTuple):
    ids: NumpyArray
    """The ids of all the texts, end to end."""
    lengths: NumpyArray
    """The number of ids of each text."""

    def to_lists(self) -> pa.Array:
        return arrays.lists_from_values(arrays.offsets_from_lengths(self.lengths), self.ids)


def encode_in_calls(encode: Callable[[pa.Array], TokenIds], texts: pa.Array, bytes_per_call: int) -> TokenIds:
    """Return the ids of the texts, and give `encode` only about `bytes_per_call` of them at once."""
    return _concatenate([encode(part) for part in _cut_texts(texts, bytes_per_call)])


def _cut_texts(texts: pa.Array, size: int) -> Iterator[pa.Array]:
    starts = arrays.offsets(texts)[:-1]
    _, first_rows = np.unique((starts - starts[0]) // size, return_index=True)
    for start, end in pairwise([*first_rows.tolist(), len(texts)]):
        yield texts[start:end]


def _concatenate(parts: Sequence[TokenIds]) -> TokenIds:
    if len(parts) == 1:
        return parts[0]
    return TokenIds(np.concatenate([part.ids for part in parts]), np.concatenate([part.lengths for part in parts]))
