"""Edits give back the new strings, and are small if the strings are alike."""

import pyarrow as pa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dj_assets.store.edits import Edits, apply_edits, find_edits

PARTS = st.sampled_from(
    ["", "a", " ", "é", "語", "a" * 17, "the quick brown fox ", "jumps over the lazy dog", "x" * 300]
)
# A part stays as it is, or is replaced by another.
ROW = st.lists(PARTS.map(lambda part: (part, part)) | st.tuples(PARTS, PARTS), max_size=12)
PAIR = ROW.map(lambda row: ("".join(old for old, _ in row), "".join(new for _, new in row)))
PAIRS = st.lists(PAIR | st.tuples(st.none() | PARTS, st.none() | PARTS), min_size=2, max_size=5)


def strings(values):
    return pa.array(values, pa.large_string())


def apply_plainly(old, counts, inserted):
    if inserted is None:
        return None
    old, new = (old or "").encode(), b""
    for keep, drop, insert in zip(counts[::3], counts[1::3], counts[2::3], strict=True):
        new += old[:keep] + inserted[:insert]
        old, inserted = old[keep + drop :], inserted[insert:]
    return (new + old).decode()


@settings(deadline=None, max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(pairs=PAIRS)
def test_edits_turn_the_old_into_the_new(both_kernels, pairs):
    old, new = zip(*pairs, strict=True)
    edits = find_edits(strings(old), strings(new))
    assert tuple(map(apply_plainly, old, edits.counts.to_pylist(), edits.inserted.to_pylist())) == new
    assert apply_edits(strings(old), edits).to_pylist() == list(new)

    assert apply_edits(strings(old)[1:], Edits(edits.counts[1:], edits.inserted[1:])).to_pylist() == list(new[1:])
    assert apply_edits(strings(old[1:]), find_edits(strings(old)[1:], strings(new)[1:])).to_pylist() == list(new[1:])


def test_small_changes_and_long_cuts_take_few_bytes(both_kernels):
    lines = [f"Line {number} says “{number * 7919}” and  goes on for a while.\n" for number in range(400)]
    new = "".join(lines[:100] + lines[300:]).replace("“", '"').replace("  ", " ")
    edits = find_edits(strings(["".join(lines)]), strings([new]))
    assert len(edits.inserted[0].as_py()) < len(new) / 2
    assert apply_edits(strings(["".join(lines)]), edits).to_pylist() == [new]
