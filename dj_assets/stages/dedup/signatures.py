"""Signatures. Two documents match if they share one of their `bands`, and their `check`s differ in few enough bits.

Exact dedup splits a 128-bit hash between the two, MinHash needs no check, and SimHash is its own.
"""

from functools import cache
from itertools import combinations, pairwise

import numpy as np
import polars as pl
import polars_hash
import pyarrow as pa
import xxhash

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import Array
from dj_assets.kernels import FACTOR, MASK, kernel, times_plus
from dj_assets.stages.dedup.config import ByGrams, DedupConfig, Exact, Near, Simhash
from dj_assets.text.characters import Characters
from dj_assets.text.classes import PYTHON_SPACES
from dj_assets.text.spans import NO_WINDOW
from dj_assets.text.splitting import CHARACTERS, CLAUSES, TERMS

UNITS = {"word": TERMS, "character": CHARACTERS, "clause": CLAUSES}
LOW = 2**32 - 1


def sign(method: DedupConfig, batch: pa.RecordBatch) -> pa.RecordBatch:
    texts = pl.Series("text", batch["text"])
    if method.ignore:
        texts = texts.str.replace_all(method.ignore, "")
    if isinstance(method, Exact):
        columns = _exact(method, texts)
    elif isinstance(method, Near):
        columns = _minhash(method, texts)
    else:
        assert isinstance(method, Simhash)
        columns = _simhash(method, texts)
    if arrays.has_content(batch, "_media"):  # One caption under two images makes no duplicate.
        media = [xxhash.xxh3_64_intdigest(each) & MASK if each else 0 for each in batch["_media"].to_pylist()]
        columns["bands"] = columns["bands"] ^ np.array(media, np.int64)[:, None]
    signatures = {name: arrays.from_numpy(values) for name, values in columns.items()}
    return arrays.with_columns(batch.select(["_key", "_file"]), **signatures)


def _hash_halves(texts: pl.Series) -> Array:
    whole, half = polars_hash.col("text").nchash.xxh3_128(), pl.lit(2**64, pl.UInt128)
    halves = texts.to_frame().select(whole).select(high=pl.first() // half, low=pl.first() % half)
    return halves.cast(pl.UInt64).to_numpy(order="c").view(np.int64)


def _exact(method: Exact, texts: pl.Series) -> dict[str, Array]:
    texts = texts.str.to_lowercase() if method.lowercase else texts
    halves = _hash_halves(texts.str.strip_chars(PYTHON_SPACES) if method.strip else texts)
    return {"bands": halves[:, :1], "check": halves[:, 1]}


def _grams(method: ByGrams, texts: pl.Series) -> tuple[Array, Array]:
    """The hashes of the n-grams, and each text's first. A text without words is one, so only its copies match."""
    spans = UNITS[method.unit](Characters.of(texts))
    grams, bounds = spans.windows(method.ngram, method.lowercase), spans.bounds
    if len(wordless := np.flatnonzero(spans.counts == 0)):
        grams = np.insert(grams, bounds[wordless], _hash_halves(texts.gather(wordless))[:, 0] & MASK)
        bounds = arrays.starts_of(np.maximum(spans.counts, 1))
    return grams, bounds


@cache
def _permutations(count: int) -> tuple[Array, Array]:
    """An odd factor and an addend for each."""
    seeds = np.array([xxhash.xxh3_64_intdigest(b"%d" % number) for number in range(count)], np.uint64)
    return (seeds >> 32 | 1).astype(np.uint32), (seeds & LOW).astype(np.uint32)


def _minhash(method: Near, texts: pl.Series) -> dict[str, Array]:
    count, rows = method.banding
    bands, least = np.empty((len(texts), count), np.int64), np.empty(count * rows, np.uint32)
    _band_minima(*_grams(method, texts), *_permutations(count * rows), rows, least, bands.reshape(-1))
    return {"bands": bands}


def _simhash(method: Simhash, texts: pl.Series) -> dict[str, Array]:
    """Hashes within `distance` bits agree in all but so many blocks. Each choice of the others is a band."""
    bits = np.empty((len(texts), 64), np.uint8)
    _vote(*_grams(method, texts), np.empty(64, np.int32), bits.reshape(-1))
    hashes = np.packbits(bits, axis=1).view("<u8")
    edges = [2 ** (64 * number // method.blocks) for number in range(method.blocks + 1)]
    blocks = [high - low for low, high in pairwise(edges)]
    masks = np.array(list(map(sum, combinations(blocks, method.blocks - method.distance))), np.uint64)
    bands = (hashes & masks) * np.uint64(FACTOR) + masks
    return {"bands": bands.view(np.int64), "check": hashes[:, 0].view(np.int64)}


@kernel(interpreted_rate=15_000)
def _band_minima(
    grams: Array, bounds: Array, factors: Array, addends: Array, rows: int, least: Array, bands: Array
) -> None:
    count = len(least) // rows
    for text in range(len(bounds) - 1):
        for each in range(len(least)):
            least[each] = LOW
        for gram in grams[bounds[text] : bounds[text + 1]]:
            if gram != NO_WINDOW:
                for each in range(len(least)):
                    least[each] = min(least[each], np.uint32(times_plus(gram, factors[each], addends[each]) & LOW))
        for band in range(count):
            key = band + 1
            for value in least[band * rows : (band + 1) * rows]:
                key = times_plus(key ^ key >> 31, FACTOR, value)
            bands[text * count + band] = key


@kernel(interpreted_rate=100_000)
def _vote(grams: Array, bounds: Array, votes: Array, bits: Array) -> None:
    for text in range(len(bounds) - 1):
        voters = 0
        for bit in range(64):
            votes[bit] = 0
        for gram in grams[bounds[text] : bounds[text + 1]]:
            if gram != NO_WINDOW:
                voters += 1
                other = times_plus(gram, FACTOR, 0) >> 31  # A gram has only 63 bits.
                for bit in range(32):
                    votes[bit] += gram >> bit & 1
                    votes[bit + 32] += other >> bit & 1
        for bit in range(64):
            bits[text * 64 + bit] = 1 if 2 * votes[bit] > voters else 0
