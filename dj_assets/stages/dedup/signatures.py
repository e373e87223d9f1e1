"""Hashes each document into a signature, by which it is compared with the others.

A signature has one or more `bands`, and may have a `check`. All are 64-bit numbers. Documents that share a band are
candidates, and candidates match if their checks differ in few enough bits.

- Exact dedup has half of a 128-bit hash as its one band, and the other half as its check.
- MinHash has a hash of a group of minima (the band's `rows`) as each band, and needs no check.
- SimHash has parts of the hash as its bands, and the whole hash as its check.

A function marked `@kernel` is compiled with Numba when there is enough work for that to pay.
"""

from collections import Counter
from functools import cache
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import xxhash

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.fields.reading import read_field
from dj_assets.kernels import kernel
from dj_assets.kernels.instructions import HASH_FACTOR, HASH_MASK, multiply_add
from dj_assets.rows.chats import TRANSCRIPT_LABELS, decode_chat, exchanges_transcript
from dj_assets.rows.media import without_inferred_mark
from dj_assets.rows.schema import RowSchema
from dj_assets.stages.dedup.config import DocumentConfig, Exact, Near, NgramConfig, Simhash
from dj_assets.stages.dedup.hashing import hash_128, hash_groups
from dj_assets.text.char_classes import PYTHON_SPACES
from dj_assets.text.characters import Characters
from dj_assets.text.spans import NO_WINDOW
from dj_assets.text.splitting import CHARACTERS, CLAUSES, TERMS

SPLITTERS_BY_UNIT = {"word": TERMS, "character": CHARACTERS, "clause": CLAUSES}
BLANK_VALUES = ["", "[]", "{}"]
QUESTION_START = f"{TRANSCRIPT_LABELS['user']}: "
UINT32_MAX = 2**32 - 1
SIMHASH_BITS = 64


class _Signatures(NamedTuple):
    bands: NumpyArray
    """A matrix with a row for each document."""
    check: NumpyArray | None = None


def compute_signatures(
    config: DocumentConfig, batch: pa.RecordBatch, schema: RowSchema | None = None
) -> pa.RecordBatch:
    """Return each document's `_key`, `_file`, `bands` and, if the method has one, `check`.

    With the setting `field`, there is also `has_value`. A document for which that is false matches no other.
    """
    columns = {}
    if config.field:
        texts = read_field(batch, config.field, schema).fill_null("").alias("text")
    else:
        texts = pl.Series("text", batch["text"])
    texts = without_ignored(config, texts)
    if config.field:
        columns["has_value"] = arrays.to_array(has_value(texts))
    signatures = _signatures_of_texts(config, texts)
    if not config.field and not isinstance(config, Exact) and arrays.has_content(batch, "_chat"):
        signatures = _with_signatures_of_exchanges(config, batch, signatures)
    bands, check = signatures
    if not config.field and arrays.has_content(batch, "_media"):
        bands = bands ^ hash_media(batch["_media"])[:, None]  # One caption under two images makes no duplicate.
    if config.per:
        bands = bands ^ hash_groups(batch, config.per, schema)[:, :1]
    columns["bands"] = arrays.from_numpy(bands)
    if check is not None:
        columns["check"] = arrays.from_numpy(check)
    return arrays.with_columns(batch.select(["_key", "_file"]), **columns)


def count_rows_by_file(signatures: pa.RecordBatch, counts: Counter[int]) -> None:
    """Add a batch's rows to the count for each file's id. The files stay in the order in which they come."""
    for run in pl.Series(signatures["_file"]).rle():
        counts[run["value"]] += run["len"]


def has_value(texts: pl.Series) -> pl.Series:
    return ~texts.str.strip_chars(PYTHON_SPACES).is_in(BLANK_VALUES)


def without_ignored(config: DocumentConfig, texts: pl.Series) -> pl.Series:
    return texts.str.replace_all(config.ignore, "") if config.ignore else texts


def _with_signatures_of_exchanges(config: DocumentConfig, batch: pa.RecordBatch, whole: _Signatures) -> _Signatures:
    """Make conversations match only if they are also alike without their tools and their system prompt.

    All the rows of a dataset often share those, and they can be many times as long as the rest.
    """
    chats = pl.Series(batch["_chat"])
    positions = ((chats != "") & ~pl.Series(batch["text"]).str.starts_with(QUESTION_START)).arg_true().to_numpy()
    if len(positions) == 0:
        return whole
    texts = pl.Series("text", [exchanges_transcript(decode_chat(chat)) for chat in chats.gather(positions)])
    exchanges = _signatures_of_texts(config, without_ignored(config, texts))
    # Where the two bands are equal, this leaves the band as it is, so that it can match that of any other row.
    bands = whole.bands.copy()
    bands[positions] += (exchanges.bands - bands[positions]) * HASH_FACTOR
    if whole.check is None:
        return _Signatures(bands)
    check = whole.check.copy()
    check[positions] = exchanges.check
    return _Signatures(bands, check)


def _signatures_of_texts(config: DocumentConfig, texts: pl.Series) -> _Signatures:
    if isinstance(config, Exact):
        return _exact_signatures(config, texts)
    if isinstance(config, Near):
        return _minhash_signatures(config, texts)
    assert isinstance(config, Simhash)
    return _simhash_signatures(config, texts)


def hash_media(media: pa.Array) -> NumpyArray:
    """Return a hash of each row's media, or 0 for a row that has none."""
    contents = map(without_inferred_mark, arrays.value_views(media))
    hashes = [xxhash.xxh3_64_intdigest(content) & HASH_MASK if content else 0 for content in contents]
    return np.array(hashes, np.int64)


def _exact_signatures(config: Exact, texts: pl.Series) -> _Signatures:
    if config.lowercase:
        texts = texts.str.to_lowercase()
    if config.strip:
        texts = texts.str.strip_chars(PYTHON_SPACES)
    halves = hash_128(texts)
    return _Signatures(bands=halves[:, :1], check=halves[:, 1])


def _hash_ngrams(config: NgramConfig, texts: pl.Series) -> tuple[NumpyArray, NumpyArray]:
    """Return the hashes of the n-grams of all texts, end to end, and the offsets of each text's hashes.

    There is a value for each unit (a word, a character or a clause), which is `NO_WINDOW` if no n-gram starts there.
    A text without any units counts as a single n-gram, so that only its exact copies match it.
    """
    units = SPLITTERS_BY_UNIT[config.unit](Characters.of(texts))
    ngrams = units.windows(config.ngram, config.lowercase)
    texts_without_units = np.flatnonzero(units.counts == 0)
    if len(texts_without_units) == 0:
        return ngrams, units.bounds
    text_hashes = hash_128(texts.gather(texts_without_units))[:, 0] & HASH_MASK
    ngrams = np.insert(ngrams, units.bounds[texts_without_units], text_hashes)
    return ngrams, arrays.offsets_from_lengths(np.maximum(units.counts, 1))


@cache
def _permutations(count: int) -> tuple[NumpyArray, NumpyArray]:
    """Return the factors and the addends of `count` permutations of the 32-bit numbers. The factors are odd."""
    seeds = np.array([xxhash.xxh3_64_intdigest(b"%d" % number) for number in range(count)], np.uint64)
    factors = ((seeds >> 32) | 1).astype(np.uint32)
    addends = (seeds & UINT32_MAX).astype(np.uint32)
    return factors, addends


def _minhash_signatures(config: Near, texts: pl.Series) -> _Signatures:
    band_count, rows_per_band = config.banding
    ngrams, offsets = _hash_ngrams(config, texts)
    factors, addends = _permutations(band_count * rows_per_band)
    minima = np.empty(band_count * rows_per_band, np.uint32)
    bands = np.empty((len(texts), band_count), np.int64)
    _fill_minhash_bands(ngrams, offsets, factors, addends, rows_per_band, minima, bands.reshape(-1))
    return _Signatures(bands)


def _simhash_signatures(config: Simhash, texts: pl.Series) -> _Signatures:
    ngrams, offsets = _hash_ngrams(config, texts)
    votes = np.empty(SIMHASH_BITS, np.int32)
    bits = np.empty((len(texts), SIMHASH_BITS), np.uint8)
    _fill_simhash_bits(ngrams, offsets, votes, bits.reshape(-1))
    hashes = np.packbits(bits, axis=1).view("<u8")
    masks = _simhash_band_masks(config)
    # Adding the mask keeps equal bits under two different masks from giving the same band.
    bands = (hashes & masks) * np.uint64(HASH_FACTOR) + masks
    return _Signatures(bands=bands.view(np.int64), check=hashes[:, 0].view(np.int64))


def _simhash_band_masks(config: Simhash) -> NumpyArray:
    """Return a mask for each band, which selects the band's bits of a hash.

    Two hashes that differ in `distance` bits differ in at most that many blocks, and agree in the others. So with a
    band for each choice of those others, they share at least one.
    """
    block_edges = [2 ** (SIMHASH_BITS * block // config.blocks) for block in range(config.blocks + 1)]
    block_masks = [high - low for low, high in pairwise(block_edges)]
    choices = combinations(block_masks, config.blocks - config.distance)
    return np.array([sum(chosen_masks) for chosen_masks in choices], np.uint64)


@kernel(interpreted_rate=15_000)
def _fill_minhash_bands(
    ngrams: NumpyArray,
    offsets: NumpyArray,
    factors: NumpyArray,
    addends: NumpyArray,
    rows_per_band: int,
    minima: NumpyArray,
    bands: NumpyArray,
) -> None:
    """Write each text's bands to `bands`, end to end. `minima` is scratch space, with a value for each permutation."""
    band_count = len(minima) // rows_per_band
    for text in range(len(offsets) - 1):
        for permutation in range(len(minima)):
            minima[permutation] = UINT32_MAX
        for ngram in ngrams[offsets[text] : offsets[text + 1]]:
            if ngram != NO_WINDOW:
                for permutation in range(len(minima)):
                    permuted = np.uint32(multiply_add(ngram, factors[permutation], addends[permutation]) & UINT32_MAX)
                    minima[permutation] = min(minima[permutation], permuted)
        for band in range(band_count):
            band_hash = band + 1  # Each band has its own seed, since all bands are sorted together.
            for minimum in minima[band * rows_per_band : (band + 1) * rows_per_band]:
                band_hash = multiply_add(band_hash ^ (band_hash >> 31), HASH_FACTOR, minimum)
            bands[text * band_count + band] = band_hash


@kernel(interpreted_rate=100_000)
def _fill_simhash_bits(ngrams: NumpyArray, offsets: NumpyArray, votes: NumpyArray, bits: NumpyArray) -> None:
    """Write the bits of each text's SimHash to `bits`, end to end. `votes` is scratch space.

    A bit is set if it is set in the hashes of more than half of the text's n-grams.
    """
    for text in range(len(offsets) - 1):
        ngram_count = 0
        for bit in range(SIMHASH_BITS):
            votes[bit] = 0
        for ngram in ngrams[offsets[text] : offsets[text + 1]]:
            if ngram != NO_WINDOW:
                ngram_count += 1
                # An n-gram's hash has only 63 bits, so the upper 32 votes come from hashing it again.
                rehashed = multiply_add(ngram, HASH_FACTOR, 0) >> 31
                for bit in range(32):
                    votes[bit] += (ngram >> bit) & 1
                    votes[bit + 32] += (rehashed >> bit) & 1
        for bit in range(SIMHASH_BITS):
            bits[text * SIMHASH_BITS + bit] = 1 if 2 * votes[bit] > ngram_count else 0
