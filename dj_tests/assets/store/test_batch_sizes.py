"""Batches are measured and cut by bytes, and tasks take turns at a batch that is too large to share the memory."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dj_assets.columnar.rebatch import cut_by_bytes, in_multiples, in_row_groups
from dj_assets.columnar.sizes import row_sizes
from dj_assets.engine.shared_memory import SharedMemory

TEXTS = ["skipped", "a" * 100, "", "b" * 20]


@pytest.mark.parametrize(
    ("column", "sizes"),
    [
        *[(pa.array(TEXTS, kind), [108, 8, 28]) for kind in (pa.string(), pa.large_string(), pa.string_view())],
        (pa.array(TEXTS).dictionary_encode(), [108, 8, 28]),
        (pa.array([{"text": text, "number": 1} for text in TEXTS]), [116, 16, 36]),
        (pa.array([[text, text] for text in TEXTS]), [224, 24, 64]),
        (pa.array([[text, text] for text in TEXTS], pa.list_(pa.string(), 2)), [216, 16, 56]),
        (pa.array([[1], [1, 2, 3], None, []], pa.list_(pa.int32())), [20, 8, 8]),
    ],
)
def test_a_row_counts_its_own_values_and_eight_bytes_for_each_offset(column, sizes):
    assert row_sizes(pa.record_batch({"column": column})[1:]).tolist() == sizes


def batch_of(lengths):
    return pa.record_batch({"text": pa.array(["x" * length for length in lengths], pa.large_string())})


def lengths_in(batch):
    return [len(text) for text in batch["text"].to_pylist()]


def test_a_row_that_is_too_large_is_a_slice_by_itself():
    slices = cut_by_bytes(batch_of([42, 42, 42, 500, 2, 2]), max_bytes=100)
    assert [(lengths_in(rows), size) for rows, size in slices] == [
        ([42, 42], 100),
        ([42], 50),
        ([500], 508),
        ([2, 2], 20),
    ]


@given(st.lists(st.lists(st.integers(0, 80), max_size=12), max_size=6))
def test_row_groups_do_not_depend_on_where_batches_end(batches):
    expected = [[]]
    for count, length in enumerate((length for batch in batches for length in batch), 1):
        expected[-1].append(length)
        if count % 5 == 0 or sum(expected[-1]) + 8 * len(expected[-1]) >= 100:
            expected.append([])
    groups = in_row_groups((("train", batch_of(batch)) for batch in batches), rows=5, max_bytes=100)
    assert [lengths_in(group) for _, group in groups] == [group for group in expected if group]


def test_two_tasks_that_both_need_more_take_turns():
    memory = SharedMemory(100)
    both_started = threading.Barrier(2)
    running = []

    def work(task):
        memory.reserve(task, 40)
        both_started.wait(timeout=30)
        memory.reserve(task, 500)
        running.append(task)
        threading.Event().wait(0.05)
        others = [other for other in running if other != task]
        running.remove(task)
        memory.release(task)
        return others

    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(work, ["a", "b"], timeout=30)) == [[], []]


@pytest.mark.parametrize("row_bytes", [1, 400_000])
@settings(deadline=None, max_examples=60)
@given(lengths=st.lists(st.integers(1, 9), max_size=6), rows=st.integers(1, 5))
def test_batches_come_in_multiples_and_in_order(row_bytes, lengths, rows):
    numbers = iter(range(sum(lengths)))
    batches = [
        pa.record_batch({"number": [next(numbers) for _ in range(length)], "padding": [bytes(row_bytes)] * length})
        for length in lengths
    ]
    output = [batch["number"].to_pylist() for _, batch in in_multiples((("", batch) for batch in batches), rows)]
    assert [number for batch in output for number in batch] == list(range(sum(lengths)))
    assert all(output) and all(len(batch) % rows == 0 for batch in output[:-1])
