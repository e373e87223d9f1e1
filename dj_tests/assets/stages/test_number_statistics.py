"""Standardized and bucketed numbers, against NumPy and the standard library."""

import json
import math
import statistics
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from dj_assets.stages.vocabulary.numbers.moments import moments_of
from dj_resources.errors import UserError
from dj_tests.assets.stages.test_formats import as_parquet
from dj_tests.project import click

SOURCE = {"path": "data", "label": "y", "numeric": ["age", "price"], "categorical": "shop", "pack_under": 0}
SPLITS = {"train": "rest", "val": {"files": "val*"}}


def write(project, name, ages, prices=None):
    prices = np.ones(len(ages)) if prices is None else prices
    columns = {"y": np.zeros(len(ages)), "age": np.array(ages, float), "price": prices, "shop": ["a"] * len(ages)}
    project.write(f"data/{name}.parquet", as_parquet(pa.table(columns)))


def build(project, source=SOURCE, **vocabulary):
    project.dataset(source, splits=SPLITS, vocabulary=vocabulary)
    return project.warnings()


def description(project, name="web"):
    return json.loads((project.version(name) / "vocabulary/vocabulary.json").read_text())


def array(project, part, split="train", name="web"):
    return np.concatenate([sample[f"{part}.npy"] for sample in project.samples(name, split).values()])


def test_the_statistics_come_from_train_alone(project):
    rng = np.random.default_rng(0)
    ages, prices = rng.normal(-3, 20, 900), rng.lognormal(3, 2, 900)
    write(project, "a", ages[:500], prices[:500])
    write(project, "b", ages[500:800], prices[500:800])
    write(project, "val", ages[800:] + 100, prices[800:] * 7)
    assert build(project, standardize=True, buckets={"price": 7, "age": [0, 10.5]}) == []

    train = np.column_stack([ages, prices])[:800]
    val = np.column_stack([ages + 100, prices * 7])[800:]
    boundaries = np.quantile(prices[:800], np.arange(1, 7) / 7, method="higher")
    described = description(project)
    assert [column["mean"] for column in described["standardized"]] == [statistics.mean(each) for each in train.T]
    assert [column["std"] for column in described["standardized"]] == [statistics.pstdev(each) for each in train.T]
    assert [column["boundaries"] for column in described["bucketed"]] == [[0, 10.5], boundaries.tolist()]
    for split, numbers in {"train": train, "val": val}.items():
        dense = array(project, "dense", split)
        order, wanted_order = np.argsort(dense[:, 0]), np.argsort(numbers[:, 0])
        assert dense.dtype == np.float32
        np.testing.assert_allclose(dense[order], ((numbers - train.mean(0)) / train.std(0))[wanted_order], rtol=1e-6)
        buckets = np.column_stack([np.digitize(numbers[:, 0], [0, 10.5]), np.digitize(numbers[:, 1], boundaries)])
        np.testing.assert_array_equal(array(project, "buckets", split)[order], buckets[wanted_order])


@pytest.mark.parametrize(
    "numbers",
    [
        [1e16, 1.0, -1e16, 3.0],
        [1e9 + 0.1, 1e9 + 0.2, 1e9 + 0.3],
        [1.7e308, -1.7e308, 5e-324, 0.0, -0.0],
        [-math.nextafter(2, 0)] * 70_000 + [math.nextafter(2, 0)] * 70_001,
    ],
    ids=["cancelling", "close", "extreme", "full mantissas"],
)
def test_sums_are_exact(numbers):
    moments = moments_of(np.array(numbers))
    counts = {number: numbers.count(number) for number in set(numbers)}
    assert moments.total == sum(Fraction(number) * count for number, count in counts.items())
    assert moments.total_of_squares == sum(Fraction(number) ** 2 * count for number, count in counts.items())
    assert moments.standard_deviation() == statistics.pstdev(numbers)


def test_the_bytes_do_not_depend_on_memory_workers_or_files(project):
    numbers = np.random.default_rng(1).standard_cauchy(300_000)
    vocabulary = {"standardize": "age", "buckets": {"age": 100}}
    write(project, "a", numbers)
    project.dataset(SOURCE, compute={"memory": "64MB", "workers": 2}, vocabulary=vocabulary)
    project.build()
    first = description(project)
    assert first["bucketed"][0]["boundaries"] == np.sort(numbers)[3000::3000].tolist()

    write(project, "a", numbers[:1000])
    write(project, "b", numbers[:999:-1])
    project.dataset(SOURCE, compute={"memory": "2GB", "workers": 1}, vocabulary=vocabulary)
    project.build()
    assert description(project) == first


def test_missing_infinite_and_constant_numbers(project):
    write(project, "a", [1, 3, math.nan, math.inf, -math.inf], np.full(5, 7.0))
    write(project, "val", [2], np.array([9.0]))
    warnings = build(project, standardize=True, buckets=2)
    assert array(project, "dense").tolist() == [[-1, 0], [1, 0], [0, 0], [0, 0], [0, 0]]
    assert array(project, "dense", "val").tolist() == [[0, 2]]
    assert array(project, "buckets").tolist() == [[0, 0], [1, 0], [2, 0], [1, 0], [0, 0]]
    assert [column["size"] for column in description(project)["bucketed"]] == [3, 2]
    assert any('"price" has only one value in train' in warning for warning in warnings)
    assert any('"price" gets only one bucket' in warning for warning in warnings)


def test_a_column_without_numbers_and_a_split_without_rows(project):
    write(project, "val", [5])
    project.dataset(SOURCE | {"categorical": []}, splits=SPLITS, vocabulary={"standardize": True})
    with pytest.raises(UserError, match="train has no rows"):
        project.build()
    write(project, "a", [math.nan])
    assert any(
        '"age" has no numbers in train' in each for each in build(project, standardize="age", buckets={"age": 4})
    )
    assert array(project, "buckets").tolist() == [[1]]


def test_equal_values_give_fewer_buckets(project):
    write(project, "a", [-0.0] * 30 + [0.0] * 30 + [1] * 30 + list(range(2, 12)))
    build(project, buckets={"age": 10})
    assert description(project)["bucketed"][0]["boundaries"] == [1, 2]


def test_other_columns_are_left_to_log_numeric(project):
    write(project, "a", [-1, 1], np.array([-5.0, 3.0]))
    [warning] = [warning for warning in build(project, standardize=["age"]) if "negative" in warning]
    assert '1 in "price"' in warning and "age" not in warning
    np.testing.assert_allclose(array(project, "dense"), [[-1, 0], [1, math.log(4)]], rtol=1e-6)


def test_criteo_with_logarithms(project):
    counts = [0, 3, -1, 250, 17, 4]
    project.write("data/a", "".join(click(dense=[9, count], sparse=["a"]) for count in [*counts, ""]))
    vocabulary = {"standardize": {"columns": "I2", "log": True}, "buckets": {"I2": 3}}
    project.dataset({"path": "data", "format": "criteo"}, vocabulary=vocabulary, export="tsv")
    project.build()
    logs = np.log1p(np.maximum(counts, 0))
    np.testing.assert_allclose(array(project, "dense")[:, 1], [*(logs - logs.mean()) / logs.std(), 0], atol=1e-6)
    np.testing.assert_allclose(array(project, "dense")[:, 0], math.log(10), rtol=1e-6)
    [tsv] = project.version().rglob("*.tsv")
    assert [line.split("\t")[40:] for line in tsv.read_text().splitlines()] == [[id_] for id_ in "0102213"]


def test_a_change_summarizes_only_what_it_must(project):
    write(project, "a", [1, 2, 3])
    write(project, "b", [4, 5, 6])
    build(project)
    project.dataset(SOURCE, splits=SPLITS, vocabulary={"standardize": "age", "buckets": {"age": 2}})
    assert "web/vocabulary_summary" not in project.computed()
    project.dataset(SOURCE, splits=SPLITS, vocabulary={"standardize": "age", "buckets": {"age": 3}})
    assert "web/vocabulary_statistics" not in project.computed()

    write(project, "val", [1000])
    computed = project.computed()
    assert "web/vocabulary_merge" not in computed and computed["web/shards"] == 1
    write(project, "c", [70])
    outcomes = project.build()
    assert len(outcomes["web/vocabulary_statistics"].computed) == 1
    assert any("statistics of age have changed" in warning for warning in outcomes["web/publish"].warnings)
    assert project.published() == project.published_from_nothing()


def test_keep_ids_keeps_the_statistics(project):
    write(project, "a", [1, 3], np.array([0.0, 2.0]))
    build(project, standardize="age", buckets={"age": 2}, keep_ids=True)
    first = description(project)
    write(project, "b", [100, 200], np.array([4.0, 6.0]))
    assert project.computed()["web/shards"] == 1
    assert description(project) == first

    build(project, standardize=True, buckets={"age": 2}, keep_ids=True)
    assert [column["mean"] for column in description(project)["standardized"]] == [2, 3]
    assert project.computed() == {}
    with pytest.raises(UserError, match=r'buckets.*"age" was published with another value'):
        build(project, buckets={"age": 3}, keep_ids=True)
    with pytest.raises(UserError, match=r'standardize.*"age" was published with another value'):
        build(project, standardize={"log": True}, keep_ids=True)


def test_a_run_warns_of_a_column_that_gains_or_loses_its_statistics(project):
    write(project, "a", [1, 3], np.array([0.0, 2.0]))
    build(project, standardize=True, buckets=2, keep_ids=True)
    for settings, columns in [
        ({"standardize": True, "buckets": {"price": 2}}, "age"),
        ({"buckets": {"price": 2}}, "age, price"),
        ({"standardize": "price", "buckets": {"price": 2}}, "price"),
    ]:
        assert any(f"on or off for {columns}, so" in each for each in build(project, keep_ids=True, **settings))


def test_booleans_in_any_spelling(project):
    write(project, "a", [1, 3], np.array([0.0, 2.0]))
    build(project, standardize="yes", buckets=False)
    assert len(description(project)["standardized"]) == 2 and "bucketed" not in description(project)
    build(project, standardize="no", buckets="No")
    assert "standardized" not in description(project)


@pytest.mark.parametrize("categorical", ["shop", []])
def test_statistics_go_with_a_vocabulary_that_is_reused(project, categorical):
    write(project, "a", [1, 3])
    project.write("live/a.jsonl", [{"y": 1, "age": 5, "price": 0, "shop": "a"}])
    web = {"source": SOURCE | {"categorical": categorical}, "vocabulary": {"standardize": "age", "buckets": {"age": 2}}}
    live = web["source"] | {"path": "live", "numeric": ["price", "age"]}
    project.recipe({"web": web, "shared": {"source": live, "vocabulary": {"from": "web"}}})
    project.run()
    version = str(project.version())
    project.recipe({"frozen": {"source": live, "vocabulary": {"from": version}}})
    project.build()
    for name in ("shared", "frozen"):
        assert array(project, "dense", name=name).tolist() == [[0, 3]]
        assert array(project, "buckets", name=name).tolist() == [[1]]
        assert description(project, name) == description(project)

    lacking = live | {"numeric": "price"}
    project.recipe({"frozen": {"source": lacking, "vocabulary": {"from": version}}})
    with pytest.raises(UserError, match='statistics for "age", which these rows lack'):
        project.build()
    project.recipe({"web": web, "shared": {"source": lacking, "vocabulary": {"from": "web"}}})
    assert 'statistics for "age", which these rows lack' in project.cli("check").err


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("standardized", {"scale": 0}, "a scale above 0"),
        ("standardized", {"mean": "high"}, r"mistake at standardized\.0\.mean"),
        ("bucketed", {"boundaries": [2, 1]}, "ascending boundaries"),
    ],
)
def test_a_frozen_description_with_a_mistake_is_refused(project, key, change, message):
    write(project, "a", [1, 3])
    source = SOURCE | {"categorical": []}
    build(project, source, standardize="age", buckets={"age": 2})
    described = description(project)
    described[key][0] |= change
    project.write("frozen/vocabulary.json", json.dumps(described))
    with pytest.raises(UserError, match=message):
        build(project, source, **{"from": "./frozen"})


@pytest.mark.parametrize(
    ("vocabulary", "message"),
    [
        ({"standardize": ["aeg"]}, 'Did you mean "age"'),
        ({"buckets": {"shop": 3}}, 'no numeric column is called "shop"'),
        ({"buckets": {"age": 1}}, "buckets.age: write a number of buckets"),
        ({"buckets": {"age": []}}, "buckets.age: write a number of buckets"),
        ({"buckets": {"age": [1, "inf"]}}, "buckets.age: write a number of buckets"),
        ({"buckets": {"age": [2, 2]}}, "buckets.age: each boundary"),
        ({"buckets": [1, 2]}, "mapping by column"),
        ({"standardize": True, "log_numeric": True}, "standardize: {log: true}"),
        ({"standardize": True, "from": "./frozen"}, "made elsewhere"),
    ],
)
def test_check_refuses_a_wrong_setting(project, vocabulary, message):
    write(project, "a", [1])
    project.dataset(SOURCE, vocabulary=vocabulary)
    [line] = [line for line in project.cli("check").err.splitlines() if "recipe.yaml:" in line]
    assert message in line


@pytest.mark.parametrize("categorical", ["shop", []])
def test_the_report_shows_the_statistics(project, categorical):
    write(project, "a", [10.25, 30.25])
    build(project, SOURCE | {"categorical": categorical}, standardize="age", buckets={"age": [17.5, 65]})
    page = project.folder / "report.html"
    assert project.cli("report", "--output", page).code == 0
    assert 'data-label="Mean">20.25' in page.read_text()
    assert "17.5, 65" in page.read_text()
