import math
import re
from collections import Counter

import numpy as np

from dj_tests.manual.following import run_commands, run_loader
from dj_tests.project import Project

PAGE = "docs/examples/criteo.md"

MODULUS = 10_000_000


def read_days(project, *days):
    """Return the label, the counts and the categories of each whole line."""
    rows = []
    for day in days:
        for line in (project.folder / f"data/day_{day}").read_text().splitlines():
            cells = line.split("\t")
            if len(cells) == 40:
                counts = [math.log(max(int(cell or 0), 0) + 1) for cell in cells[1:14]]
                rows.append((int(cells[0]), counts, [str(int(cell or "0", 16) % MODULUS) for cell in cells[14:]]))
    return rows


def vocabularies(project):
    return [(project.version("clicks") / f"vocabulary/feature_{n}_vocab").read_text().splitlines() for n in range(26)]


def encoded(rows, values_by_column, unknown_ids):
    """Return a mapping from each row's ids to its label and counts."""
    by_ids = {}
    for label, counts, values in rows:
        columns = zip(values, values_by_column, unknown_ids, strict=True)
        ids = tuple(known.index(value) if value in known else unknown for value, known, unknown in columns)
        by_ids[ids] = [label, *counts]
    return by_ids


def assert_block_is_among(expected, labels, dense, sparse):
    assert len(sparse) == 16
    np.testing.assert_allclose(np.column_stack([labels, dense]), [expected[tuple(ids)] for ids in sparse], rtol=1e-6)


def assert_split_holds(project, split, expected):
    blocks = project.samples("clicks", split).values()
    assert sorted(tuple(ids) for block in blocks for ids in block["sparse.npy"]) == sorted(expected)
    for block in blocks:
        assert_block_is_among(expected, block["labels.npy"], block["dense.npy"], block["sparse.npy"])


def test_the_guide_from_init_to_the_loader(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    clicks = Project(project.folder / "criteo")
    run_commands(PAGE, "From daily click logs to a recommender's input", capsys)

    first_values = vocabularies(clicks)
    unknown_ids = [len(values) for values in first_values]
    train_rows = read_days(clicks, 0, 1)
    assert len(train_rows) == 2 * 48
    for column, values in enumerate(first_values):
        counts = Counter(row[2][column] for row in train_rows)
        assert [counts[value] for value in values] == sorted(counts.values(), reverse=True)
    assert_split_holds(clicks, "train", encoded(train_rows, first_values, unknown_ids))
    held_out = encoded(read_days(clicks, 2), first_values, unknown_ids)
    assert_split_holds(clicks, "val", held_out)
    assert any(ids[0] == unknown_ids[0] for ids in held_out)
    first_version = clicks.version("clicks")
    first_shards = clicks.shards("clicks")

    printed = run_commands(PAGE, "See what happened", capsys)
    assert re.search(r"data/day_1 +18 +ingest +20 columns", printed)

    printed = run_commands(PAGE, "Add a day", capsys)
    assert "clicks/ingest: 1 computed" in printed
    values = vocabularies(clicks)
    assert [new[: len(old)] for old, new in zip(first_values, values, strict=True)] == first_values
    train = encoded(read_days(clicks, 0, 1, 2), values, unknown_ids)
    assert all(ids[0] != unknown_ids[0] for ids in train)
    assert_split_holds(clicks, "train", train)
    assert_split_holds(clicks, "val", encoded(read_days(clicks, 3), values, unknown_ids))
    assert set(first_shards) < set(clicks.shards("clicks"))
    assert clicks.version("clicks.first") == first_version != clicks.version("clicks")

    run_commands(PAGE, "Load it", capsys)
    loaded = run_loader(PAGE)
    assert_block_is_among(train, *(loaded[name].numpy() for name in ("labels", "dense", "sparse")))
    assert loaded["features"].shape == (16, 13 + 26 * 8)
    assert loaded["tables"][0].num_embeddings > unknown_ids[0] + 1
