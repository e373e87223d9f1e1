"""Rearranges a piece's rows on their way to the shards. No result depends on where batches happen to end."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
import polars_hash
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext

Stream = Iterable[tuple[str, pa.RecordBatch]]
"""Batches, each with its split."""


def shuffled(task: TaskContext, batches: Iterable[pa.RecordBatch], seed: int) -> Iterator[pa.RecordBatch]:
    """Ordered by a seeded hash of the key."""
    order = polars_hash.col("_key").nchash.xxh3_64(seed=seed)
    for chunk in task.sort(
        (arrays.to_frame(batch).with_columns(_order=order) for batch in batches), ["_order", "_key"]
    ):
        rows = max(1, int(chunk.height * task.compute.batch_bytes // chunk.estimated_size()))
        yield from map(arrays.to_batch, chunk.drop("_order").iter_slices(rows))


def packed(stream: Stream, length: int) -> Stream:
    """Each split's `tokens`, end to end, cut into sequences of one length. The last is padded with zeros.

    `boundaries` has 0, the start of each further document, and the end of the real tokens.
    """
    packers: dict[str, _Packer] = {}
    for split, batch in stream:
        if sequences := packers.setdefault(split, _Packer(length)).add(batch):
            yield split, sequences
    yield from ((split, last) for split, packer in packers.items() if (last := packer.finish()))


class _Packer:
    def __init__(self, length: int) -> None:
        self._length = length
        self._made = 0
        self._tokens: arrays.Array = np.empty(0, np.uint8)
        self._starts = np.empty(0, np.int64)
        """Of the documents in `_tokens`. The first may have begun in a sequence that is gone, below zero."""
        self._keys = pl.Series(dtype=pl.String)

    def add(self, batch: pa.RecordBatch) -> pa.RecordBatch | None:
        bounds, values = arrays.as_lists(batch["tokens"])
        has_tokens = np.diff(bounds) > 0
        self._starts = np.concatenate([self._starts, bounds[:-1][has_tokens] + len(self._tokens)])
        self._tokens = np.concatenate([self._tokens.astype(values.dtype), values])
        self._keys = pl.concat([self._keys, pl.Series(batch["_key"]).filter(has_tokens)])
        return self._cut(len(self._tokens) // self._length * self._length)

    def finish(self) -> pa.RecordBatch | None:
        return self._cut(len(self._tokens))

    def _cut(self, end: int) -> pa.RecordBatch | None:
        if not end:
            return None
        firsts = np.arange(0, end, self._length)
        tokens = np.pad(self._tokens[:end], (0, -end % self._length)).reshape(-1, self._length)
        opens = np.union1d(firsts, self._starts[(self._starts > 0) & (self._starts < end)])
        places = np.append(np.searchsorted(opens, firsts), len(opens))
        boundaries = np.insert(opens % self._length, places[1:], np.minimum(end - firsts, self._length))
        owners = self._keys.gather(np.searchsorted(self._starts, firsts, "right") - 1)
        keys = owners + "-p" + pl.int_range(self._made, self._made + len(firsts), eager=True).cast(pl.String)
        keep = int(np.searchsorted(self._starts, end, "right")) - 1
        self._tokens, self._starts, self._keys = self._tokens[end:], self._starts[keep:] - end, self._keys[keep:]
        self._made += len(firsts)
        return pa.record_batch(
            {
                "_key": keys.rechunk().to_arrow(),
                "tokens": arrays.from_numpy(tokens),
                "boundaries": arrays.lists(places + np.arange(len(places)), boundaries.astype(np.int32)),
            }
        )
