import numpy as np
import polars as pl
import pytest

from dj_assets.columnar.sorting import sorted_chunks


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("memory", [10**9, 100_000])
@pytest.mark.parametrize("by", [["a"], ["a", "b"]])
@pytest.mark.parametrize(
    ("kind", "lowest", "spread"), [(pl.UInt64, 2**63, 1), (pl.UInt64, 0, 2**55), (pl.String, 0, 1)]
)
def test_chunks_are_in_order_and_keep_equal_keys_together(tmp_path, kind, lowest, spread, by, memory, descending):
    chance = np.random.default_rng(0)
    values = chance.integers(0, 300, (2, 10_000), np.uint64) * np.uint64(spread) + np.uint64(lowest)
    frame = pl.DataFrame({"b": values[0], "a": values[1]}).cast(kind)
    chunks = list(sorted_chunks(frame.iter_slices(100), by, memory, tmp_path, descending))
    assert pl.concat(chunks).select(by).rows() == sorted(frame.select(by).rows(), reverse=descending)
    assert sorted(pl.concat(chunks).rows()) == sorted(frame.rows())
    assert sum(chunk.n_unique(by) for chunk in chunks) == frame.n_unique(by)
    assert len(chunks) == 1 if memory == 10**9 else max(map(len, chunks)) < 2500
