"""Vocabularies under `spread_merges`."""

import csv
import io
import json
import random
from collections import Counter

import numpy as np
import pytest

from dj_assets.stages.vocabulary import bpe
from dj_resources.errors import UserError
from dj_tests.project import Project, click, docs

CRITEO = {"path": "data", "format": "criteo", "pack_under": 0}
TABLE = {
    "path": "data",
    "pack_under": 0,
    "numeric": ["price", "rooms"],
    "categorical": ["town", "empty"],
    "categorical_lists": "tags",
    "separator": "|",
}
AWKWARD = ["é", "z", "日本", "\U0001f600", "\uffee", "a\nb", "a\\n", "a\rb", "7", "7.0"]


def write_clicks(project, number):
    draw = random.Random(number)
    values = ([f"{int(draw.paretovariate(0.3)) % 2**32:x}", f"{draw.randrange(5):x}", "ff"] for _ in range(200))
    project.write(f"data/{number}", "".join(click(0, [draw.randrange(50)], sparse) for sparse in values))


def write_table(project, number, row_count=200):
    draw = random.Random(number)
    rows = [["price", "rooms", "town", "empty", "tags"]]
    for _ in range(row_count):
        town = draw.choice([draw.choice(AWKWARD), f"town {draw.randrange(400)}"])
        tags = "|".join(f"t{draw.randrange(40)}" for _ in range(draw.randrange(3)))
        rows.append([draw.choice([0, draw.gauss(number, 3)]), draw.randrange(4), town, "", tags])
    csv.writer(text := io.StringIO()).writerows(rows)
    project.write(f"data/{number}.csv", text.getvalue())
    return rows[1:]


def write_recipe(project, source, vocabulary, spread, **settings):
    dataset = {"source": source, "vocabulary": vocabulary}
    project.recipe({"web": dataset}, **{"spread_merges": spread, "partitions": 4} | settings)


def assert_spreading_changes_nothing(project, source, vocabulary, **settings):
    write_recipe(project, source, vocabulary, spread=False, **settings)
    project.build()
    published = project.published()
    write_recipe(project, source, vocabulary, spread=True, **settings)
    computed = list(project.computed())
    assert "web/vocabulary_sum" in computed
    assert computed[-1] == "web/vocabulary_merge"
    assert project.published() == published


@pytest.mark.parametrize(
    "vocabulary", [{}, {"modulus": 97, "max_size": 11}, {"min_count": 3}, {"min_count": 9999}], ids=str
)
def test_criteo(project, vocabulary):
    for number in range(6):
        write_clicks(project, number)
    assert_spreading_changes_nothing(project, CRITEO, vocabulary)


@pytest.mark.parametrize(
    ("vocabulary", "partitions"),
    [({"standardize": True, "buckets": 5}, 7), ({"max_size": 150, "min_count": 2}, 3), ({"max_size": 1}, 1)],
    ids=str,
)
def test_a_table_of_strings_and_numbers(project, vocabulary, partitions):
    for number in range(6):
        write_table(project, number)
    assert_spreading_changes_nothing(project, TABLE, vocabulary, partitions=partitions)


def test_ranks_and_quantiles_are_exact_when_the_steps_spill_to_disk(project):
    rows = [row for number in range(4) for row in write_table(project, number, 6000)]
    write_recipe(project, TABLE, {"buckets": {"price": 7}}, spread=True, partitions=3, compute={"memory": "1MB"})
    outcomes = project.build()

    folder = project.version() / "vocabulary"
    counts = Counter(tag for row in rows for tag in row[4].split("|") if tag)
    ranked = sorted(counts, key=lambda tag: (counts[tag], tag), reverse=True)
    assert (folder / "feature_2_vocab").read_text().splitlines() == ranked
    [price] = json.loads((folder / "vocabulary.json").read_text())["bucketed"]
    expected = np.unique(np.quantile([row[0] for row in rows], np.arange(1, 7) / 7, method="higher"))
    assert price["boundaries"] == pytest.approx(expected.tolist(), rel=1e-6)
    left_to_merge = sum(
        result.table("numbers_0").rows for result in outcomes["web/vocabulary_quantiles"].results.values()
    )
    assert left_to_merge < len(rows) / 8


def test_the_sections_of_the_ranking_are_even(project):
    for number in range(16):
        write_clicks(project, number)
    write_recipe(project, CRITEO, {}, spread=True, partitions=16)
    outcomes = project.build()
    for step in ("web/vocabulary_sum", "web/vocabulary_rank"):
        values = [result.rows for result in outcomes[step].results.values()]
        assert max(values) < sum(values) / 8


@pytest.mark.parametrize("max_words", [bpe.MAX_DISTINCT_WORDS, 5])
def test_a_learnt_tokenizer(project, monkeypatch, max_words):
    monkeypatch.setattr(bpe, "MAX_DISTINCT_WORDS", max_words)
    for number in range(5):
        project.write(f"data/{number}.jsonl", docs(f"file{'abcde'[number]}", 30))
    assert_spreading_changes_nothing(project, {"path": "data", "pack_under": 0}, {"bpe_size": 300, "min_count": 2})


@pytest.mark.parametrize(("source", "write"), [(CRITEO, write_clicks), (TABLE, write_table)], ids=["criteo", "strings"])
def test_keep_ids_extends_in_the_same_way_and_leaves_nothing_stale(tmp_path, source, write):
    whole, spread = Project(tmp_path / "whole"), Project(tmp_path / "spread")
    for number in range(3):
        for project in (whole, spread):
            write(project, number)
            write_recipe(project, source, {"keep_ids": True, "max_size": 170}, spread=project is spread)
            project.build()
        assert spread.published() == whole.published()
        assert spread.computed() == {}


def test_no_values_is_an_error_even_after_a_run_that_kept_none(project):
    project.write("data/a.csv", "town,n\nLeeds,1\n")
    write_recipe(project, {"path": "data", "categorical": "town"}, {"min_count": 5}, spread=True)
    project.build()
    project.write("data/a.csv", "town,n\n,1\n")
    with pytest.raises(UserError, match="there is no vocabulary to learn"):
        project.build()
