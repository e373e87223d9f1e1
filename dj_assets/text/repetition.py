"""Measures how much each text repeats itself, by counting its n-grams of words, lines or characters.

An n-gram, or *gram*, is known by a rolling hash. The two kernels, loops that Numba compiles, first rule out most of
the n-grams that occur only once. They count the others in an open-addressing hash table, which they clear for each
text. A slot of the table is one integer: 0 if it is free, and otherwise the high bits of an n-gram's hash, with a
*payload* in the low bits that leads to the n-gram's count.
"""

from typing import NamedTuple

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import HASH_FACTOR, kernel, kernel_helper, multiply_add
from dj_assets.kernels.instructions import lowest_bit, unsigned
from dj_assets.text.characters import Characters
from dj_assets.text.spans import Spans

PAYLOAD_MASK = 2**29 - 1
OCCUPIED = PAYLOAD_MASK + 1
"""This bit is set in every n-gram's hash, so that a slot that is in use is never 0."""
MIN_SLOTS = 64
MAX_SLOTS_PER_GRAM = 8
"""The most that `_clear_table` uses: 4 slots for each n-gram, rounded up to a power of two."""
SMALL_TABLE_GRAMS = 1 << 14
"""A table for fewer n-grams than this fits in the processor's cache even if most of its slots are free."""
GRAMS_PER_PASS = 1 << 21
"""A text with more n-grams than this is read several times, for a share of them each time, so that the table stays
small."""
SIGHTINGS_PER_GRAM = 32
MAX_SIGHTINGS = 1 << 23
"""`_find_possible_repeats` uses at most this many bytes for each n-gram, and this many in all."""
HASH_BITS = 63
GRAMS_PER_MASK = 62
"""How many n-grams one integer has a bit for."""


class Repeats(NamedTuple):
    """Counts of n-grams. Each array has one number for each text."""

    grams: NumpyArray
    """All n-grams."""
    duplicates: NumpyArray
    """The n-grams that are the same as an earlier one."""
    duplicate_chars: NumpyArray
    """The characters in `duplicates`, not counting what lies between spans."""
    repeated: NumpyArray
    """The n-grams that occur more than once, including the first occurrence of each."""
    top_count: NumpyArray
    """How often the most frequent n-gram occurs. In a tie, the earliest counts as the most frequent."""
    top_chars: NumpyArray
    """The characters in the most frequent n-gram, not counting what lies between spans."""


def count_repeats(spans: Spans, size: int | NumpyArray, lowercase: bool = False, overlapping: bool = True) -> Repeats:
    """Count each text's n-grams of `size` spans, such as words or lines.

    `size` is one number, or an array with one for each text.

    Without `overlapping`, the search resumes after the end of each duplicate, so no span counts in two of them.
    """
    text_count = len(spans.counts)
    most_spans = int(spans.counts.max(initial=0))
    results = np.zeros((len(Repeats._fields), text_count), np.int64)
    _count_repeats(
        spans.hashes(lowercase),
        spans.bounds,
        spans.starts,
        spans.ends,
        np.full(text_count, size, np.int64),
        overlapping,
        *_allocate_scratch(most_spans),
        _allocate_table(most_spans),
        np.empty(most_spans + 1, np.int32),
        results.reshape(-1),
    )
    return Repeats(*results)


def count_commonest_character_grams(characters: Characters, size: int) -> NumpyArray:
    """Return for each text how often its k commonest n-grams of `size` characters occur, all together.

    As in Data-Juicer, k is the square root of the number of distinct n-grams, and only repeated n-grams count.
    """
    most_characters = int(characters.lengths.max(initial=0))
    results = np.zeros(len(characters.lengths), np.int64)
    _count_commonest(
        characters.code_points,
        characters.bounds,
        size,
        GRAMS_PER_PASS,
        *_allocate_scratch(most_characters),
        _allocate_table(min(most_characters, GRAMS_PER_PASS)),
        np.empty(most_characters // 2 + 2, np.int32),  # A repeated n-gram takes at least two positions.
        results,
    )
    return results


def _allocate_scratch(gram_count: int) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    """Return the kernels' `grams`, `sightings` and `positions`. Pages that are never written take no memory."""
    sightings = np.empty(min(SIGHTINGS_PER_GRAM * gram_count, MAX_SIGHTINGS), np.uint8)
    return np.empty(gram_count + 1, np.int64), sightings, np.empty(gram_count, np.int32)


def _allocate_table(gram_count: int) -> NumpyArray:
    return np.empty(MAX_SLOTS_PER_GRAM * gram_count + MIN_SLOTS, np.int64)


@kernel_helper
def _clear_table(table: NumpyArray, gram_count: int) -> int:
    """Free enough slots at the start of `table` for `gram_count` n-grams, and return the mask for a slot's index.

    Probes are few when most slots are free, but a large table misses the cache, so a large table has fewer free slots.
    """
    slot_count = MIN_SLOTS
    while slot_count < gram_count * (4 if gram_count < SMALL_TABLE_GRAMS else 1.5):
        slot_count *= 2
    for slot in range(slot_count):
        table[slot] = 0
    return slot_count - 1


@kernel_helper
def _finish_hash(rolling_hash: int) -> int:
    """Return an n-gram's hash for the table: its rolling hash with the bits mixed."""
    mixed = multiply_add(rolling_hash ^ (rolling_hash >> 31), HASH_FACTOR, 0)
    return (mixed ^ (mixed >> 32)) | OCCUPIED


@kernel_helper
def _find_slot(table: NumpyArray, slot_mask: int, gram: int) -> int:
    """Return the slot that holds this n-gram, or else the free slot where it belongs."""
    slot = gram & slot_mask
    while table[unsigned(slot)] and (table[unsigned(slot)] ^ gram) > PAYLOAD_MASK:
        slot = (slot + 1) & slot_mask
    return unsigned(slot)


@kernel_helper
def _factor_power(exponent: int) -> int:
    """Return the weight that an item has in a rolling hash after `exponent` more items have been added."""
    power = 1
    for _ in range(exponent):
        power = multiply_add(power, HASH_FACTOR, 0)
    return power


@kernel_helper
def _hash_grams(items: NumpyArray, size: int, pass_index: int, pass_count: int, grams: NumpyArray) -> int:
    """Write to `grams` the rolling hashes of a text's n-grams that belong to one pass, and return how many they are."""
    leaving_weight = _factor_power(size)
    shifted_hash = 0  # This is multiplied already for the next item, which spreads every item to its high bits.
    for item in items[: size - 1]:
        shifted_hash = multiply_add(multiply_add(shifted_hash, 1, item), HASH_FACTOR, 0)
    last_items = items[size - 1 :]
    count = leaving = 0
    for position in range(len(last_items)):
        change = multiply_add(leaving, -leaving_weight, last_items[position])
        shifted_hash = multiply_add(multiply_add(shifted_hash, 1, change), HASH_FACTOR, 0)
        leaving = items[position]
        grams[unsigned(count)] = shifted_hash  # The next one overwrites a hash of another pass.
        if pass_count == 1 or (_finish_hash(shifted_hash) >> 48) & (pass_count - 1) == pass_index:
            count += 1
    return count


@kernel_helper
def _find_possible_repeats(grams: NumpyArray, sightings: NumpyArray, positions: NumpyArray) -> int:
    """Write to `positions` those of the `grams` that may occur more than once, and return how many they are.

    Most n-grams occur once. `sightings` shows which, without the mispredicted branches of a hash table. The high bits
    of a hash choose one of its bytes, which gains a bit each time that it is chosen.
    """
    if not len(grams):
        return 0
    shift = HASH_BITS
    while 2 << (HASH_BITS - shift) <= min(len(sightings), SIGHTINGS_PER_GRAM * len(grams)):
        shift -= 1
    for slot in range(1 << (HASH_BITS - shift)):
        sightings[slot] = 0

    # Each hash is read a step early, since a processor may hold back a read until it knows where earlier writes go.
    chosen = unsigned(grams[0] >> shift)
    for gram in grams[1:]:
        sightings[chosen] = (2 * sightings[chosen] + 1) & 0xFF
        chosen = unsigned(gram >> shift)
    sightings[chosen] = (2 * sightings[chosen] + 1) & 0xFF

    count = 0
    for start in range(0, len(grams), GRAMS_PER_MASK):
        block = grams[start : start + GRAMS_PER_MASK]
        seen_again = 0
        for index in range(len(block)):
            seen_again |= (sightings[unsigned(block[index] >> shift)] & 0b10) << index
        while seen_again:
            positions[unsigned(count)] = start + lowest_bit(seen_again) - 1
            count += 1
            seen_again &= seen_again - 1
    return count


@kernel_helper
def _count_characters(starts: NumpyArray, ends: NumpyArray, first_span: int, span_count: int) -> int:
    count = 0
    for span in range(first_span, first_span + span_count):
        count += ends[unsigned(span)] - starts[unsigned(span)]
    return count


@kernel(interpreted_rate=400_000)
def _count_repeats(
    span_hashes: NumpyArray,
    bounds: NumpyArray,
    starts: NumpyArray,
    ends: NumpyArray,
    sizes: NumpyArray,
    overlapping: bool,
    grams: NumpyArray,
    sightings: NumpyArray,
    positions: NumpyArray,
    table: NumpyArray,
    counts: NumpyArray,
    results: NumpyArray,
) -> None:
    """Fill `results` with the fields of `Repeats`, one after another. `grams` to `counts` are scratch space.

    A slot's payload is the position at which its n-gram first occurs, and `counts` has the count at that position.
    """
    text_count = len(sizes)
    for text in range(text_count):
        offset = bounds[text]
        size = sizes[text]
        hashes = span_hashes[offset : bounds[text + 1]]
        if len(hashes) < size:
            continue
        gram_count = _hash_grams(hashes, size, 0, 1, grams)
        possible_repeats = _find_possible_repeats(grams[:gram_count], sightings, positions)
        slot_mask = _clear_table(table, possible_repeats)
        resume_at = top = duplicates = duplicate_chars = repeated = 0
        counts[top] = 1
        for position in positions[:possible_repeats]:
            if position < resume_at:
                continue
            gram = _finish_hash(grams[position])
            slot = _find_slot(table, slot_mask, gram)
            if not table[slot]:
                table[slot] = (gram & ~PAYLOAD_MASK) | position
                counts[position] = 1
                continue
            first = table[slot] & PAYLOAD_MASK
            counts[first] += 1
            duplicates += 1
            duplicate_chars += _count_characters(starts, ends, offset + position, size)
            repeated += 2 if counts[first] == 2 else 1  # The second occurrence makes the first one count too.
            if counts[first] > counts[top] or (counts[first] == counts[top] and first < top):
                top = first
            if not overlapping:
                resume_at = position + size
        results[text] = gram_count
        results[text_count + text] = duplicates
        results[2 * text_count + text] = duplicate_chars
        results[3 * text_count + text] = repeated
        results[4 * text_count + text] = counts[top]
        results[5 * text_count + text] = _count_characters(starts, ends, offset + top, size)


@kernel_helper
def _sum_of_largest(counts: NumpyArray, how_many: int) -> int:
    """Return the sum of the `how_many` largest counts. It bisects for the smallest of them, which needs no sorting."""
    low = high = 0
    for count in counts:
        high = max(high, count + 0)
    while low < high:
        middle = (low + high + 1) // 2
        at_least_middle = 0
        for count in counts:
            at_least_middle += count >= middle
        if at_least_middle >= how_many:
            low = middle
        else:
            high = middle - 1
    total = low * how_many
    for count in counts:
        total += max(count - low, 0)
    return total


@kernel(interpreted_rate=300_000)
def _count_commonest(
    all_code_points: NumpyArray,
    bounds: NumpyArray,
    size: int,
    grams_per_pass: int,
    grams: NumpyArray,
    sightings: NumpyArray,
    positions: NumpyArray,
    table: NumpyArray,
    counts: NumpyArray,
    results: NumpyArray,
) -> None:
    """Fill `results` for `count_commonest_character_grams`. `grams` to `counts` are scratch space.

    A slot's payload is 0 until its n-gram repeats, and then 1 + the index of its count in `counts`.
    """
    for text in range(len(results)):
        code_points = all_code_points[bounds[text] : bounds[text + 1]]
        if len(code_points) < size:
            continue
        pass_count = 1
        while pass_count * grams_per_pass < len(code_points):
            pass_count *= 2
        distinct = repeated = 0
        for pass_index in range(pass_count):
            gram_count = _hash_grams(code_points, size, pass_index, pass_count, grams)
            possible_repeats = _find_possible_repeats(grams[:gram_count], sightings, positions)
            distinct += gram_count - possible_repeats
            slot_mask = _clear_table(table, min(possible_repeats, grams_per_pass))
            for position in positions[:possible_repeats]:
                gram = _finish_hash(grams[unsigned(position)])
                slot = _find_slot(table, slot_mask, gram)
                if not table[slot]:
                    table[slot] = gram & ~PAYLOAD_MASK
                    distinct += 1
                elif table[slot] & PAYLOAD_MASK:
                    counts[(table[slot] & PAYLOAD_MASK) - 1] += 1
                else:
                    counts[repeated] = 2
                    repeated += 1
                    table[slot] |= repeated
        results[text] = _sum_of_largest(counts[:repeated], min(int(distinct**0.5), repeated))
