"""Decides which consecutive pieces make a bundle.

Filling one shard after another would move every later boundary when a file is added. Instead, the pieces are cut in two
before the one whose name has the lowest hash, and so is each half, for as long as both sides would be large enough. A
new piece seldom has the lowest hash, so it leaves the boundaries elsewhere as they were.
"""

from collections.abc import Sequence

import numpy as np

from dj_assets.store.hashing import hash_json

MIN_SHARDS_PER_BUNDLE = 1.5
"""A bundle fills this many shards or more, and little over twice as many. More would give fuller shards on average, and
have each change rewrite more of them."""


def cut_bundles(names: Sequence[str], loads: Sequence[float]) -> list[range]:
    """Return the positions of each bundle's pieces, in order. A piece's load is the number of shards that it fills."""
    hashes = np.array([int(hash_json(name)[:16], 16) for name in names], np.uint64)
    load_before = np.cumsum([0, *loads])
    bundles = []
    uncut = [range(len(names))]
    while uncut:
        pieces = uncut.pop()
        first_cut = int(np.searchsorted(load_before, load_before[pieces.start] + MIN_SHARDS_PER_BUNDLE))
        end_of_cuts = int(np.searchsorted(load_before, load_before[pieces.stop] - MIN_SHARDS_PER_BUNDLE, "right"))
        if first_cut >= end_of_cuts:
            bundles.append(pieces)
            continue
        cut = first_cut + int(hashes[first_cut:end_of_cuts].argmin())
        uncut += [range(cut, pieces.stop), range(pieces.start, cut)]
    return bundles
