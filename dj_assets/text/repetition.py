"""How much each text repeats itself. Both kernels count n-grams in a hash table that they empty for each text."""

from typing import NamedTuple

import numpy as np

from dj_assets.columnar.arrays import Array, starts_of
from dj_assets.kernels import FACTOR, helper, kernel, times_plus
from dj_assets.text.characters import Characters
from dj_assets.text.spans import Spans

NUMBER = 2**29 - 1
"""A slot holds a number in these bits, and the top of its n-gram's hash in the others."""
GRAMS_PER_PASS = 1 << 21
"""A longer text is read several times, for a share of its n-grams each time, so that the table stays small."""


class Repeats(NamedTuple):
    """One number for each text."""

    grams: Array
    later: Array
    """N-grams that were seen before."""
    later_chars: Array
    repeated: Array
    """The same, with the first sighting of each."""
    top_count: Array
    top_chars: Array
    """The length of the most frequent one."""


def repeats(spans: Spans, size: int | Array, lowercase: bool = False, overlapping: bool = True) -> Repeats:
    """Of n-grams of spans. `size` may differ by text. Without `overlapping`, the search goes on after a repeat."""
    texts, longest = len(spans.counts), int(spans.counts.max(initial=0))
    found = np.zeros((len(Repeats._fields), texts), np.int64)
    sizes, counts = np.full(texts, size, np.int64), np.empty(longest + 1, np.int32)
    hashes, reach = spans.hashes(lowercase), starts_of(spans.lengths)
    _count_repeats(hashes, spans.bounds, reach, sizes, overlapping, _table(longest), counts, found.reshape(-1))
    return Repeats(*found)


def commonest_character_grams(characters: Characters, size: int) -> Array:
    """For each text, the occurrences of its commonest repeated n-grams: as many as the root of its distinct ones."""
    longest = int(characters.lengths.max(initial=0))
    table, counts = _table(min(longest, GRAMS_PER_PASS)), np.empty(longest // 2 + 2, np.int32)
    found, grams = np.zeros(len(characters.lengths), np.int64), np.empty(longest + 1, np.int64)
    _count_commonest(characters.points, characters.bounds, size, GRAMS_PER_PASS, grams, table, counts, found)
    return found


def _table(grams: int) -> Array:
    return np.empty(8 * grams + 64, np.int64)


@helper
def _empty(table: Array, grams: int) -> int:
    """Gives the mask of a slot's index. Probes are few when most slots are free, but a large table misses the cache."""
    slots = 64
    while slots < grams * (4 if grams < 1 << 14 else 1.5):
        slots *= 2
    for slot in range(slots):
        table[slot] = 0
    return slots - 1


@helper
def _mix(value: int) -> int:
    value = times_plus(value ^ value >> 31, FACTOR, 0)
    return value ^ value >> 32 | NUMBER + 1


@helper
def _find(table: Array, mask: int, gram: int) -> int:
    slot = gram & mask
    while table[slot] and (table[slot] ^ gram) > NUMBER:
        slot = slot + 1 & mask
    return slot


@helper
def _power(size: int) -> int:
    power = 1
    for _ in range(size):
        power = times_plus(power, FACTOR, 0)
    return power


@kernel(interpreted_rate=600_000)
def _count_repeats(
    hashes: Array, bounds: Array, reach: Array, sizes: Array, overlapping: bool, table: Array, counts: Array, out: Array
) -> None:
    texts = len(sizes)
    for text in range(texts):
        start, size = bounds[text], sizes[text]
        own = hashes[start : bounds[text + 1]]
        if len(own) < size:
            continue
        mask, power = _empty(table, len(own)), _power(size)
        value = resume = later = later_chars = repeated = top = 0
        for last in range(len(own)):
            at = last - size + 1
            value = times_plus(value, FACTOR, times_plus(own[at - 1], -power, own[last]) if at > 0 else own[last])
            if at < resume:
                continue
            gram = _mix(value)
            slot = _find(table, mask, gram)
            if not table[slot]:
                table[slot], counts[at] = gram & ~NUMBER | at, 1
                continue
            first = table[slot] & NUMBER
            counts[first] += 1
            later += 1
            later_chars += reach[start + at + size] - reach[start + at]
            repeated += 2 if counts[first] == 2 else 1
            if counts[first] > counts[top] or (counts[first] == counts[top] and first < top):
                top = first
            if not overlapping:
                resume = at + size
        top_chars = reach[start + top + size] - reach[start + top]
        out[text], out[texts + text], out[2 * texts + text] = len(own) - size + 1, later, later_chars
        out[3 * texts + text], out[4 * texts + text], out[5 * texts + text] = repeated, counts[top], top_chars


@helper
def _sum_of_largest(counts: Array, wanted: int) -> int:
    """Bisects for the smallest count that is taken."""
    low, high = 0, 0
    for count in counts:
        high = max(high, count + 0)
    while low < high:
        middle, enough = (low + high + 1) // 2, 0
        for count in counts:
            enough += count >= middle
        low, high = (middle, high) if enough >= wanted else (low, middle - 1)
    total = low * wanted
    for count in counts:
        total += max(count - low, 0)
    return total


@helper
def _suspects(own: Array, size: int, part: int, parts: int, sightings: Array, grams: Array) -> tuple[int, int]:
    """Puts those of one part's n-grams that may be repeated in `grams`. Gives their number, and that of the others.

    Most occur once. Two bits for each show which, without the mispredicted branches of a hash table.
    """
    mask = _empty(sightings, len(own) // parts // 3 + 1)
    value, power, count, kept = 0, _power(size - 1), 0, 0
    for point in own[: size - 1]:
        value = times_plus(value, FACTOR, point)
    leaving, entering = own[: len(own) - size + 1], own[size - 1 :]
    for at in range(len(entering)):
        whole = times_plus(value, FACTOR, entering[at])
        value, gram = times_plus(leaving[at], -power, whole), _mix(whole)
        grams[np.uint32(count)] = gram
        count += gram >> 48 & parts - 1 == part
    for gram in grams[:count]:
        word, once = np.uint32(gram >> 5 & mask), 1 << (gram & 30)
        sightings[word] |= once | (sightings[word] & once) << 1
    for gram in grams[:count]:
        grams[np.uint32(kept)] = gram
        kept += sightings[np.uint32(gram >> 5 & mask)] >> (gram & 30) + 1 & 1
    return kept, count - kept


@kernel(interpreted_rate=300_000)
def _count_commonest(
    points: Array, bounds: Array, size: int, per_pass: int, grams: Array, table: Array, counts: Array, out: Array
) -> None:
    for text in range(len(out)):
        own = points[bounds[text] : bounds[text + 1]]
        if len(own) < size:
            continue
        parts, distinct, repeated = 1, 0, 0
        while parts * per_pass < len(own):
            parts *= 2
        for part in range(parts):
            suspects, others = _suspects(own, size, part, parts, table, grams)
            mask = _empty(table, min(suspects, per_pass))
            distinct += others
            for gram in grams[:suspects]:
                slot = _find(table, mask, gram)
                if not table[slot]:
                    table[slot] = gram & ~NUMBER
                    distinct += 1
                elif table[slot] & NUMBER:
                    counts[(table[slot] & NUMBER) - 1] += 1
                else:
                    counts[repeated] = 2
                    repeated += 1
                    table[slot] |= repeated
        out[text] = _sum_of_largest(counts[:repeated], min(int(distinct**0.5), repeated))
