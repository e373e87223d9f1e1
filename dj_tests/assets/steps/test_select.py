"""The step `select`, against a plain sort of all the rows."""

import math
import random
from collections import Counter, defaultdict

import pytest

from dj_resources.errors import UserError
from dj_tests.project import click

SOURCE = {"path": "data", "id": "id", "pack_under": 0}


def write_rows(project, name, scores, **fields):
    project.write(
        f"data/{name}.jsonl", [{"id": f"{name}{n}", "text": "x", "score": s, **fields} for n, s in enumerate(scores)]
    )


def selected(project, compute=None, **settings):
    project.dataset(SOURCE, compute, steps=[{"select": settings}])
    project.build()
    return {row["id"] for row in project.show()}


@pytest.mark.parametrize("memory", ["1MB", "2GB"])
@pytest.mark.parametrize(
    "settings",
    [{"top": "30%"}, {"bottom": 777}, {"top": "12.5%", "per": "lang"}, {"top": 2, "per": ["lang", "site"]}],
    ids=str,
)
def test_it_keeps_exactly_the_best_rows(project, settings, memory):
    chance = random.Random(1)
    rows = [
        {"id": f"r{n}", "text": "x", "score": chance.randint(-50, 50) / 4, "site": chance.randrange(900)}
        | ({"lang": chance.choice(["en", "en", "en", "de", "null"])} if n % 9 else {})
        for n in range(12_000)
    ]
    for part in range(3):
        project.write(f"data/{part}.jsonl", rows[part::3])

    per = [settings["per"]] if isinstance(settings.get("per"), str) else settings.get("per", [])
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row.get(name) for name in per)].append(row)
    expected = set()
    amount = settings.get("top") or settings["bottom"]
    for group in groups.values():
        group.sort(key=lambda row: (-row["score"] if "top" in settings else row["score"], row["id"]))
        count = amount if isinstance(amount, int) else math.floor(len(group) * float(amount[:-1]) / 100 + 0.5)
        expected |= {row["id"] for row in group[:count]}
    assert selected(project, {"memory": memory}, by="score", **settings) == expected


def test_a_sample_is_exact_follows_its_seed_and_grows_by_adding(project):
    write_rows(project, "a", [0] * 1000, lang="en")
    write_rows(project, "b", [0] * 200, lang="de")
    tenth = selected(project, sample="10%")
    assert len(tenth) == 120
    assert tenth < selected(project, sample=0.2)
    assert len(tenth & selected(project, sample=120, seed=1)) < 40
    assert Counter(key[0] for key in selected(project, sample=50, per="lang")) == {"a": 50, "b": 50}


def test_a_whole_number_is_one_group_however_it_is_written_and_a_version_is_not(project):
    for name, value in zip("abcd", [1, 1.0, "1.1", "1.10"], strict=True):
        write_rows(project, name, [0], release=value)
    assert selected(project, by="score", top=1, per="release") == {"a0", "c0", "d0"}


def test_a_sample_is_independent_of_the_splits(project):
    write_rows(project, "a", [0] * 2000)
    project.dataset(SOURCE, steps=[{"select": {"sample": "10%"}}], splits={"test": 0.2, "train": 0.6, "val": 0.2})
    project.build()
    counts = Counter(row["_split"] for row in project.show())
    assert 20 < counts["test"] < 60 and 20 < counts["val"] < 60


@pytest.mark.parametrize(
    "ascending",
    [
        [-1e9, "-3", -0.5, " 2 ", 10, "1e3"],
        [False, True],
        [2**60 + 1, 2**60 + 3, 2**60 + 99, 2**61],
        ["2020-01-01", "2024-05", "20240501T120000Z", "2024-05-02"],
        ["2023-12-31", "2024-01-01T01:00:00+02:00", "2023-12-31 23:30", "2024-01-01T00:00:00.5Z"],
    ],
)
def test_numbers_booleans_and_times_are_ranked_by_their_values(project, ascending):
    write_rows(project, "a", ascending)
    for count in range(1, len(ascending)):
        assert selected(project, by="score", top=count) == {f"a{n}" for n in range(len(ascending))[-count:]}


def test_every_row_that_is_left_out_has_its_reason(project):
    write_rows(project, "a", [3, 1.5, None, "n/a", float("nan")])
    assert selected(project, by="score", top=1) == {"a0"}
    assert [(row["_line"], row["_reason"], row["_value"]) for row in project.show("--rejected")] == [
        (2, "not in the top 1 by score", 1.5),
        (3, "no number in score", None),
        (4, "no number in score", "n/a"),
        (5, "no number in score", "NaN"),
    ]
    assert selected(project, by="score", bottom="100%") == {"a0", "a1"}
    assert project.warnings() == [
        'web: 3 of 5 rows have no number in "score", so they are not selected. One has "n/a".'
    ]


def test_a_field_of_words_cannot_be_ranked(project):
    write_rows(project, "a", ["high", "low"])
    with pytest.raises(UserError, match=r'select.by: no row has a number or a time in "score". One has "high"'):
        selected(project, by="score", top=1)


def test_a_new_file_reshards_only_the_pieces_whose_selection_changed(project):
    write_rows(project, "a", [9, 8, 0])
    write_rows(project, "b", [7, 5, 0])
    write_rows(project, "c", [6, 0, 0])
    selected(project, by="score", top=5)
    write_rows(project, "d", [10, 0])
    computed = project.computed()
    assert (computed["web/select_summary"], computed["web/select"], computed["web/shards"]) == (1, 2, 2)
    assert {row["id"] for row in project.show()} == {"a0", "a1", "b0", "c0", "d0"}
    assert project.published() == project.published_from_nothing()


def test_another_amount_reads_no_field_again(project):
    write_rows(project, "a", range(10))
    selected(project, by="score", top=5)
    project.dataset(SOURCE, steps=[{"select": {"by": "score", "bottom": "20%"}}])
    assert "web/select_summary" not in project.computed()


def test_a_small_selection_does_not_fail_the_check_of_lost_rows(project):
    write_rows(project, "a", range(100))
    project.dataset(SOURCE, steps=[{"select": {"sample": 1}}], checks={"blocking": "rejected_share"})
    assert project.run()["datasets"]["web"]["stages"]["select"]["rejected"] == 99


def test_clicks_can_be_sampled(project):
    project.write("data/day_0", "".join(click(n % 2, [n], ["a"]) for n in range(40)))
    project.dataset({"path": "data", "format": "criteo"}, steps=[{"select": {"sample": "25%"}}], vocabulary={})
    project.build()
    assert (len(project.show()), len(project.show("--rejected"))) == (10, 30)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"by": "s"}, "give one of top, bottom and sample"),
        ({"by": "s", "top": 1, "sample": 1}, "give one of"),
        ({"top": 1}, '"by" is missing'),
        ({"by": "s", "sample": 1}, "a sample goes by chance"),
        ({"by": "s", "top": 1, "seed": 1}, "this is for sample"),
        ({"sample": "130%"}, "up to 100%"),
        ({"sample": 0}, "Write a number of rows"),
        ({"sample": 1.5}, "Write a number of rows"),
    ],
)
def test_check_refuses(project, settings, words):
    project.dataset(steps=[{"select": settings}])
    assert words in project.cli("check").err
