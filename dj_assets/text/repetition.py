"""Measures how much each text repeats itself, by counting its n-grams of words, lines or characters.

An n-gram, or *gram*, is known by a rolling hash, whose high bits choose one of many *slots*. Each n-gram is linked to
the one before it in the same slot, so its earlier occurrences are found by following the *links*. Most n-grams are the
first in their slot, and so need no more work, and none of the mispredicted branches of a usual hash table.

A function marked `@kernel` is a loop over arrays that Numba compiles.
"""

from typing import NamedTuple

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import kernel, kernel_helper
from dj_assets.kernels.instructions import HASH_FACTOR, lowest_bit, multiply_add, unsigned
from dj_assets.text.characters import Characters
from dj_assets.text.spans import Spans

HASH_BITS = 63
NO_LINK = -1
NO_COUNT = -1
NO_GRAM = -1
"""Takes the place of the hash of an n-gram that is passed over. Real hashes are never negative."""
SLOTS_PER_GRAM = 8
MAX_SLOTS = 1 << 22
GRAMS_PER_MASK = 62
"""How many n-grams one integer has a bit for."""
GRAMS_PER_PASS = 1 << 21
"""A text with more n-grams of characters than this is read several times, for a share of them each time, to save
memory."""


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
        np.empty(most_spans, np.int32),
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
        np.empty(most_characters, np.int32),
        results,
    )
    return results


def _allocate_scratch(gram_count: int) -> tuple[NumpyArray, ...]:
    """Return the kernels' `grams`, `slots`, `links`, `linked` and `counts`. Unused pages take no memory."""
    grams = np.empty(gram_count + 1, np.int64)
    slots = np.empty(max(min(SLOTS_PER_GRAM * gram_count, MAX_SLOTS), 1), np.int32)
    links, linked, counts = (np.empty(gram_count, np.int32) for _ in range(3))
    return grams, slots, links, linked, counts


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
    rolling_hash = 0
    for item in items[: size - 1]:
        rolling_hash = multiply_add(rolling_hash, HASH_FACTOR, item)
    last_items = items[size - 1 :]
    count = leaving = 0
    for position in range(len(last_items)):
        change = multiply_add(leaving, -leaving_weight, last_items[position])
        rolling_hash = multiply_add(rolling_hash, HASH_FACTOR, change)
        leaving = items[position]
        gram = multiply_add(rolling_hash, HASH_FACTOR, 0)  # This spreads the last item to the high bits too.
        grams[unsigned(count)] = gram  # The next one overwrites a hash of another pass.
        if pass_count == 1 or (gram >> 24) & (pass_count - 1) == pass_index:
            count += 1
    return count


@kernel_helper
def _link_grams(grams: NumpyArray, slots: NumpyArray, links: NumpyArray, linked: NumpyArray) -> int:
    """Fill `links`, write to `linked` the positions of the n-grams that have one, and return how many those are."""
    shift = HASH_BITS
    while 2 << (HASH_BITS - shift) <= min(len(slots), SLOTS_PER_GRAM * len(grams)):
        shift -= 1
    for index in range(1 << (HASH_BITS - shift)):
        slots[index] = NO_LINK

    # Each hash is read a step early, since a processor may hold back a read until it knows where earlier writes go.
    next_slot = grams[0] >> shift
    for position in range(len(grams)):
        slot = unsigned(next_slot)
        next_slot = grams[min(position + 1, len(grams) - 1)] >> shift
        links[position] = slots[slot]
        slots[slot] = position

    count = 0
    for start in range(0, len(grams), GRAMS_PER_MASK):
        block = links[start : min(start + GRAMS_PER_MASK, len(grams))]
        has_link = 0
        for index in range(len(block)):
            has_link |= (block[index] != NO_LINK) << index
        while has_link:
            linked[unsigned(count)] = start + lowest_bit(has_link)
            count += 1
            has_link &= has_link - 1
    return count


@kernel_helper
def _find_previous(grams: NumpyArray, links: NumpyArray, position: int) -> int:
    """Return the position of the last n-gram before this one that is the same, or NO_LINK."""
    previous: int = links[unsigned(position)] + 0
    while previous != NO_LINK and grams[unsigned(previous)] != grams[unsigned(position)]:
        previous = links[unsigned(previous)] + 0
    return previous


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
    slots: NumpyArray,
    links: NumpyArray,
    linked: NumpyArray,
    counts: NumpyArray,
    firsts: NumpyArray,
    results: NumpyArray,
) -> None:
    """Fill `results` with the fields of `Repeats`, one after another. `grams` to `firsts` are scratch space.

    For an n-gram that has a link, `counts` has which occurrence it is, and `firsts` the position of the first one.
    """
    text_count = len(sizes)
    for text in range(text_count):
        offset = bounds[text]
        size = sizes[text]
        hashes = span_hashes[offset : bounds[text + 1]]
        if len(hashes) < size:
            continue
        gram_count = _hash_grams(hashes, size, 0, 1, grams)
        linked_count = _link_grams(grams[:gram_count], slots, links, linked)
        top = duplicates = duplicate_chars = repeated = 0
        top_count = 1
        for position in linked[:linked_count]:
            if grams[position] == NO_GRAM:
                continue
            previous = _find_previous(grams, links, position)
            if previous == NO_LINK:
                counts[position] = 1
                firsts[position] = position
                continue
            is_counted = links[previous] != NO_LINK
            count = counts[previous] + 1 if is_counted else 2
            first = firsts[previous] if is_counted else previous
            counts[position] = count
            firsts[position] = first
            duplicates += 1
            duplicate_chars += _count_characters(starts, ends, offset + position, size)
            repeated += 2 if count == 2 else 1  # The second occurrence makes the first one count too.
            if count > top_count or (count == top_count and first < top):
                top = first
                top_count = count
            if not overlapping:
                for overlapped in range(position + 1, min(position + size, gram_count)):
                    grams[overlapped] = NO_GRAM
        results[text] = gram_count
        results[text_count + text] = duplicates
        results[2 * text_count + text] = duplicate_chars
        results[3 * text_count + text] = repeated
        results[4 * text_count + text] = top_count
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
    slots: NumpyArray,
    links: NumpyArray,
    linked: NumpyArray,
    counts: NumpyArray,
    count_indexes: NumpyArray,
    results: NumpyArray,
) -> None:
    """Fill `results` for `count_commonest_character_grams`. `grams` to `count_indexes` are scratch space.

    `counts` has a count for each repeated n-gram, and `count_indexes` says which that is for an n-gram with a link.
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
            if not gram_count:
                continue
            distinct += gram_count
            linked_count = _link_grams(grams[:gram_count], slots, links, linked)
            for position in linked[:linked_count]:
                previous = _find_previous(grams, links, position)
                if previous == NO_LINK:
                    count_indexes[position] = NO_COUNT
                    continue
                distinct -= 1
                count_index = NO_COUNT if links[previous] == NO_LINK else count_indexes[previous]
                if count_index == NO_COUNT:
                    count_index = repeated
                    counts[count_index] = 1
                    repeated += 1
                counts[count_index] += 1
                count_indexes[position] = count_index
        results[text] = _sum_of_largest(counts[:repeated], min(int(distinct**0.5), repeated))
