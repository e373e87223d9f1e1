"""Categorical vocabularies."""

import json
import math
import random
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from dj_resources.errors import UserError
from dj_tests.project import click

CRITEO = {"path": "data", "format": "criteo", "pack_under": 0}
TABLE = {"path": "data", "label": "y", "numeric": ["price"], "categorical": ["city", "shop"], "pack_under": 0}
HELD_OUT = {"val": {"files": "val"}, "train": "rest"}


def write(project, name, *values):
    project.write(f"data/{name}", "".join(click(sparse=[f"{value:x}"]) for value in values))


def lines(project, column=0, name="web"):
    return (project.version(name) / f"vocabulary/feature_{column}_vocab").read_text().split("\n")[:-1]


def described(project, column=0):
    return json.loads((project.version() / "vocabulary/vocabulary.json").read_text())["columns"][column]


def ids(project, file, name="web"):
    return [row["sparse"][0] for row in project.show(name=name) if row["_file"] == f"data/{file}"]


def test_ids_go_by_count_and_then_by_decimal_string_both_descending(project, both_kernels):
    write(project, "a", 12, 120, 9, 100, 13, 0, 2**32 - 1, 5)
    write(project, "b", 5, 1)
    project.dataset(CRITEO, vocabulary={"modulus": 2**32})
    project.build()
    assert lines(project) == ["5", "9", "4294967295", "13", "120", "12", "100", "1", "0"]
    assert ids(project, "a") == [5, 4, 1, 6, 3, 8, 2, 0]


def test_the_default_modulus_is_ten_million(project):
    write(project, "a", 10_000_007)
    project.dataset(CRITEO, vocabulary={})
    project.build()
    assert (lines(project), lines(project, 25)) == (["7"], ["0"])


@pytest.mark.parametrize(
    ("settings", "expected", "size"), [({}, 2, 3), ({"unknown": -1}, -1, 2), ({"fit": ["train", "val"]}, 2, 4)]
)
def test_a_value_that_only_val_has_is_unknown(project, settings, expected, size):
    write(project, "train", 7, 7, 8)
    write(project, "val", 1, 7)
    project.dataset(CRITEO, splits=HELD_OUT, vocabulary=settings)
    project.build()
    assert (ids(project, "val"), described(project)["size"]) == ([expected, 0], size)


def test_an_embedding_table_of_the_published_size_takes_every_id(project):
    write(project, "train", 1, 2, 3)
    write(project, "val", 3, 99)
    project.dataset(CRITEO, splits=HELD_OUT, vocabulary={})
    project.build()
    [block] = project.samples(split="val").values()
    assert {name: (part.shape, part.dtype.name) for name, part in block.items()} == {
        "labels.npy": ((2,), "float32"),
        "dense.npy": ((2, 13), "float32"),
        "sparse.npy": ((2, 26), "int32"),
    }
    table = torch.nn.EmbeddingBag(described(project)["size"], 4)
    assert torch.equal(table(torch.from_numpy(block["sparse.npy"])[:, :1]), table.weight[[0, -1]])


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_any_table_has_separate_ids_for_unknown_and_missing(project, both_kernels, format):
    def save(name, *rows):
        rows = [dict(zip(("y", "price", "city", "shop"), row, strict=True)) for row in rows]
        path = project.write(f"data/{name}", rows)
        if format == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)

    save("train", (1, 3.0, "Oslo", 7), (0, -2.0, "Oslo", None), (1, None, "two\nlines\\", 7), (0, 0.0, "", 10))
    save("val", (1, 1.0, "Rome", 10))
    project.dataset(TABLE, splits=HELD_OUT, vocabulary={})
    project.build()
    assert (lines(project), lines(project, 1)) == (["Oslo", "two\\nlines\\\\"], ["7", "10"])
    assert described(project).items() >= {"name": "city", "unknown": 2, "missing": 3, "size": 4}.items()
    assert [row["sparse"] for row in project.show()] == [[0, 0], [0, 3], [1, 0], [3, 1], [2, 1]]
    assert [row["dense"][0] for row in project.show()] == pytest.approx([math.log(4), 0, 0, 0, math.log(2)])
    assert [row["label"] for row in project.show()] == [1, 0, 1, 0, 1]


def test_a_tables_faults_are_named(project):
    project.write("data/a", [{"y": 1, "price": "2", "city": "a", "shop": 1}, {"y": 1, "price": "2 EUR", "city": "a"}])
    project.dataset(TABLE, vocabulary={"log_numeric": False})
    project.build()
    [rejected] = project.show("--rejected")
    assert rejected["_line"] == 2
    assert rejected["_reason"].startswith('"price" has "2 EUR", which is not a number')
    assert project.show()[0]["dense"] == [2]
    project.dataset(TABLE | {"categorical": ["town"]}, vocabulary={})
    with pytest.raises(UserError, match=r'no column is called "town"\. Choose from "city", '):
        project.build()


@pytest.mark.parametrize(("settings", "expected"), [({"min_count": 2}, ["3", "2"]), ({"max_size": 1}, ["3"])])
def test_rare_values_are_left_out_without_counting_again(project, settings, expected):
    write(project, "a", 1, 2, 2, 3, 3, 3)
    project.dataset(CRITEO, vocabulary={})
    project.build()
    project.dataset(CRITEO, vocabulary=settings)
    assert "web/vocabulary_summary" not in project.computed()
    assert (lines(project), ids(project, "a")[0]) == (expected, len(expected))


def test_moved_ids_are_warned_of_and_old_pieces_are_not_counted_again(project):
    write(project, "a", 1, 1, 2)
    project.dataset(CRITEO, vocabulary={})
    assert not project.build()["web/publish"].warnings
    write(project, "b", 1)
    outcomes = project.build()
    assert (len(outcomes["web/vocabulary"].computed), outcomes["web/publish"].warnings) == (1, [])
    write(project, "c", 2, 2, 2)
    outcomes = project.build()
    assert len(outcomes["web/vocabulary_summary"].computed) == 1
    assert "published ids of C1 have moved" in outcomes["web/publish"].warnings[0]
    assert project.published() == project.published_from_nothing()


def test_keep_ids_extends_the_vocabulary_and_rewrites_only_shards_whose_values_gain_an_id(project):
    write(project, "a", 1, 1, 1, 2, 2)
    write(project, "b", 1, 3)
    project.dataset(CRITEO, vocabulary={"keep_ids": True, "min_count": 2})
    project.build()
    assert (lines(project), ids(project, "b"), project.computed()) == (["1", "2"], [0, 2], {})
    write(project, "c", 3, *[4] * 9, 5)
    outcomes = project.build()
    assert {str(piece) for piece in outcomes["web/shards"].computed} == {"data/b", "data/c"}
    assert not outcomes["web/publish"].warnings
    assert lines(project) == ["1", "2", "\\?unknown", "4", "3"]
    assert (ids(project, "a"), ids(project, "c")) == ([0, 0, 0, 1, 1], [4, *[3] * 9, 2])
    project.delete("data/a")
    write(project, "d", 6, 6)
    project.build()
    assert lines(project) == ["1", "2", "\\?unknown", "4", "3", "6"]
    assert described(project).items() >= {"values": 5, "unknown": 2, "size": 6}.items()
    before = project.published()
    shutil.rmtree(project.out / ".work")
    project.build()
    assert (project.published(), project.computed()) == (before, {})


def test_keep_ids_holds_the_missing_id_of_a_table(project):
    project.write("data/a", [{"city": "a"}, {"city": None}])
    project.dataset({"path": "data", "categorical": "city"}, vocabulary={"keep_ids": True})
    project.build()
    project.write("data/b", [{"city": "\\?unknown"}, {"city": None}])
    project.build()
    assert (ids(project, "a"), ids(project, "b")) == ([0, 2], [3, 2])


def test_keep_ids_refuses_another_modulus(project):
    write(project, "a", 1)
    project.dataset(CRITEO, vocabulary={"keep_ids": True, "modulus": 10})
    project.build()
    project.dataset(CRITEO, vocabulary={"keep_ids": True, "modulus": 20})
    with pytest.raises(UserError, match="that vocabulary has modulus 10, and this recipe 20"):
        project.build()


def test_a_vocabulary_comes_from_a_dataset_a_version_or_bare_files(project):
    write(project, "a", 1, 2, 2)
    write(project, "b", 101, 2, 50)
    web, other = ({"source": CRITEO | {"path": f"data/{name}"}} for name in "ab")
    project.recipe({"web": web | {"vocabulary": {"modulus": 100}}, "other": other | {"vocabulary": {"from": "web"}}})
    assert "other/vocabulary_merge" not in project.build()
    assert (ids(project, "b", "other"), lines(project, name="other")) == ([1, 0, 2], ["2", "1"])
    shutil.copytree(project.version(), project.folder / "frozen")
    project.recipe({"other": other | {"vocabulary": {"from": "./frozen"}}})
    project.build()
    assert ids(project, "b", "other") == [1, 0, 2]
    project.write("frozen/vocabulary/feature_0_vocab", "50\n101\n")
    with pytest.raises(UserError, match="feature_0_vocab was edited"):
        project.build()
    project.delete("frozen/vocabulary/vocabulary.json")
    project.build()
    assert ids(project, "b", "other") == [1, 2, 0]


@pytest.mark.parametrize("source", [CRITEO, {"path": "data", "categorical": ["a", "b"], "pack_under": 0}])
def test_counts_that_spill_give_the_same_vocabulary(project, source):
    chance, counts = random.Random(0), Counter()
    for name in "abc":
        values = [int(10 ** (chance.random() * 7)) for _ in range(30_000)]
        counts.update(map(str, values))
        if source is CRITEO:
            write(project, name, *values)
        else:
            project.write(f"data/{name}", [{"a": value, "b": value % 3} for value in values])
    project.dataset(source, {"memory": "1MB"}, vocabulary={})
    project.build()
    assert lines(project) == sorted(counts, key=lambda value: (counts[value], value), reverse=True)
    assert np.array(lines(project))[ids(project, "c")].tolist() == list(map(str, values))
    project.dataset(source, vocabulary={})
    assert project.published() == project.published_from_nothing()


def test_keep_ids_extends_a_frozen_file_and_minds_losing_its_version(project):
    project.write("frozen/feature_0_vocab", "b\na")
    project.write("data/a", [{"id": 2**53 + n, "y": 1, "c": value} for n, value in enumerate("az")])
    source = {"path": "data", "id": "id", "label": "y", "numeric": "id", "categorical": "c"}
    for vocabulary in ({"from": "./frozen"}, {"keep_ids": True}):
        project.dataset(source, vocabulary=vocabulary)
        project.build()
    assert ids(project, "a") == [1, 4]
    shutil.rmtree(project.version())
    with pytest.raises(UserError, match="is gone, and its ids with it"):
        project.build()
    project.delete("out/web.yaml")
    shutil.rmtree(project.out / ".work")
    assert "no published vocabulary to extend" in project.build()["web/vocabulary_merge"].warnings[0]
