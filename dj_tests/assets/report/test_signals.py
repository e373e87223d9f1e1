import random
from collections import Counter

import numpy as np
import pytest

from dj_assets.panels import examples
from dj_assets.panels.bins import choose_number_bins
from dj_assets.panels.threshold import Threshold
from dj_assets.stages.filter.report import stored_signals
from dj_tests.assets.report.reading import report

RULES = """
from dj_assets.filters import BatchFilter, Filter
import polars as pl

class Doubled(Filter):
    max_twice: float = 0.7

    def signal(self, text):
        return text.str.len_chars() / 100 - 0.2

    def keep(self, value):
        return (2 * value < self.max_twice) & (value > -0.125)

class Even(Filter):
    def signal(self, text):
        return text.str.len_chars()

    def keep(self, chars):
        return chars % 2 == 0

class Strict(Filter):
    def signal(self, text):
        return text.str.len_chars()

    def keep(self, chars):
        return chars.cast(pl.UInt8) > 3

class Slow(BatchFilter):
    costly = True

    def signals(self, docs):
        return {"score": pl.Series([None if len(text) == 20 else len(text) / 2 for text in docs.text])}

    def checks(self):
        return {"score": pl.col("score") <= 12}
"""


def sift(project, rows, *rules):
    project.write("own_rules.py", RULES)
    project.sift(rows, *rules)
    return report(project)


def test_each_bar_says_what_became_of_its_rows(project):
    rows = [{"text": "x" * chars, "kind": kind} for chars in (3, 3, 4, 5, 9, 12) for kind in ("good", "bad")]
    rules = {"length": {"min_chars": 5, "max_chars": 9}}, {"field": {"name": "kind", "one_of": "good"}}
    page = sift(project, rows, "normalize_whitespace", *rules)
    assert page.at("at-web-funnel").rows == [
        ["ingest", "12"],
        ["length", "4", "8", "66.7%"],
        ["field", "2", "2", "50.0%"],
    ]
    chars = page.chart("chars")
    failing, passing = {"fail this and others": 1, "fail only this": 1}, {"kept": 1, "fail other checks": 1}
    assert chars.bars == {"3": dict.fromkeys(failing, 2), "4": failing, "5": passing, "9": passing, "12": failing}
    assert [node.text for node in chars.all("bound") if node.text] == ["≥ 5", "≤ 9"]
    assert chars.all("verdict")[0].text == "8 fail, 4 only this min_chars max_chars"
    assert page.chart("value").bars["bad"] == {"fail this and others": 4, "fail only this": 2}


def test_a_threshold_is_drawn_between_the_bars_that_it_parts(project):
    chart = sift(project, ["x" * chars for chars in range(1, 400, 3)], {"length": {"min_chars": 137}}).chart("chars")
    line = float(chart.all("bound")[0].attributes["d"].split()[0][1:])
    assert max(float(bar.attributes["x"]) + float(bar.attributes["width"]) for bar in chart.all("alone")) < line
    assert min(float(bar.attributes["x"]) for bar in chart.all("kept")) > line


def test_the_bounds_of_a_users_own_expression_are_found(project):
    page = sift(project, ["x" * chars for chars in range(1, 90)], "own_rules:Doubled", "own_rules:Even")
    doubled, even = (page.at(f"at-web-filter-{n}").chart("value") for n in range(2))
    assert doubled.all("keeps")[0].text == "keeps > -0.125, < 0.35"
    assert doubled.all("code")[0].text == "max_twice"
    assert not even.all("bound")
    assert even.all("verdict")[0].text.startswith("45 fail")


def test_a_check_that_takes_only_its_own_values_is_charted_without_a_line(project):
    chart = sift(project, ["x", "longer"], "own_rules:Strict").chart("value")
    assert chart.all("keeps")[0].text == "its threshold could not be found"
    assert chart.bars == {"1": {"fail only this": 1}, "6": {"kept": 1}}


def test_a_costly_filter_has_only_the_rows_that_it_measured(project):
    page = sift(project, ["x" * n for n in (2, 10, 20, 30)], {"length": {"min_chars": 5}}, "own_rules:Slow")
    score = page.chart("score")
    assert sum(map(Counter, score.bars.values()), Counter()) == {"kept": 1, "fail only this": 1}
    assert "1 with no value" in score.text
    assert page.chart("chars").bars["2"] == {"fail only this": 1}
    assert ("dropped, with no value", "data/a.jsonl:3", "x" * 20) in page.at("at-web-filter-1").examples


def test_a_field_of_numbers_is_a_histogram(project):
    rows = [{"text": "a", "score": score} for score in (0.5, 2.4, 2.5, "3", 4.25, "high", None)]
    chart = sift(project, rows, {"field": {"name": "score", "min_value": 2.5}}).chart("value")
    assert chart.all("keeps")[0].text == "keeps ≥ 2.5"
    assert chart.all("spread")[0].text == "0.5 to 4.25, median 2.5; 2 with no value"


def test_examples_are_the_nearest_rows_with_their_lines_across_ranges(project):
    lengths = random.Random(0).sample(range(1, 121), 120)
    project.write("data/a.jsonl", [{"text": "x" * chars} for chars in lengths])
    rules = [{"length": {"min_chars": 30}}, {"length": {"max_chars": 100}}]
    project.dataset({"path": "data", "piece_size": "2kB"}, filter=rules)
    project.build()
    page = report(project)
    for index, nearest in enumerate([(29, 28, 30, 31), (101, 102, 100, 99)]):
        found = page.at(f"at-web-filter-{index}").examples
        kinds = ["nearest dropped"] * 2 + ["nearest kept"] * 2
        assert [heading for heading, *_ in found[:4]] == [f"{k}, with {n}" for k, n in zip(kinds, nearest, strict=True)]
        for heading, place, text in found:
            assert (heading.split()[-1], place) == (str(len(text)), f"data/a.jsonl:{lengths.index(len(text)) + 1}")


def test_a_large_dataset_is_counted_in_full_and_its_rare_drops_are_quoted(project, monkeypatch):
    monkeypatch.setattr(stored_signals, "SAMPLE_ROWS", 20)
    monkeypatch.setattr(stored_signals, "BATCH_ROWS", 7)
    monkeypatch.setattr(examples, "BYTES_SEARCHED", 1)
    project.write("data/a.jsonl", [{"text": "x" * (900 if n == 555 else 10 + n % 9)} for n in range(600)])
    project.dataset({"path": "data", "piece_size": "5kB"}, filter=[{"length": {"max_chars": 50}}])
    project.build()
    page = report(project)
    assert sum(map(Counter, page.chart("chars").bars.values()), Counter()) == {"kept": 599, "fail only this": 1}
    assert page.at("at-web-filter-0").examples[0] == ("nearest dropped, with 900", "data/a.jsonl:556", "x" * 900)


def test_deleted_signals_are_said_to_be_missing(project):
    project.sift(["a", "long"], {"length": {"min_chars": 2}})
    for record in (project.out / ".work/records/signals").iterdir():
        record.unlink()
    assert "The signals of 2 rows are no longer in the store" in report(project).text


@pytest.mark.parametrize("is_integer", [True, False])
def test_any_values_and_bounds_give_an_axis_with_no_bar_across_a_bound(is_integer):
    draw = np.random.default_rng(0)
    for _ in range(1500):
        scale = 10.0 ** draw.integers(0 if is_integer else -8, 10)
        sample = draw.choice([0, 1, -1, 1000]) * scale + draw.lognormal(0, draw.choice([0, 0.1, 3]), 30) * scale
        sample = (sample.round() if is_integer else sample)[: draw.choice([1, 30])] * draw.choice([0, 1, 1, 1])
        values = sorted(set(draw.choice([0, 1, sample[0], sample[-1] * 50, -5], draw.integers(3)).tolist()))
        if is_integer:
            bounds = [Threshold(int(value) - 1, int(value), True) for value in values]
        else:
            toward = draw.choice([-np.inf, np.inf])
            bounds = [Threshold(*sorted([value, float(np.nextafter(value, toward))]), True) for value in values]
        bins = choose_number_bins(sample, is_integer, bounds)
        places = [bins.position(edge) for edge in bins.edges]
        assert 1 <= len(bins) < 100
        assert (places[0], places[-1]) == (0, 1) and places == sorted(places)
        assert len(bins.ticks()) < 12 and all(-0.01 <= place <= 1.01 for place, _ in bins.ticks())
        drawn = [bound for bound in bounds if bins.edges[0] < bound.above < bins.edges[-1]]
        assert bool(drawn) == bool(bounds)
        assert all(np.diff(bins.assign(np.array([bound.below, bound.above], float))) == 1 for bound in drawn)


def test_real_pages_are_charted_as_the_run_decided(project, real_data):
    source = str(real_data / "web/cc_merged.jsonl")
    project.dataset(source, filter=[{"length": {"min_chars": 100}}, "c4_quality", "fineweb_quality"])
    project.build()
    page, rejected = report(project), project.show("--rejected")
    for chart in page.all("signal"):
        fates = sum(map(Counter, chart.bars.values()), Counter())
        assert (fates.total(), fates["kept"]) == (1000, 1000 - len(rejected))
    by_place = {f"{row['_file']}:{row['_line']}": row for row in rejected}
    dropped = Counter((row["_reason"], row["_signal"]) for row in rejected)
    for index, rule in enumerate(["length", "c4_quality", "fineweb_quality"]):
        for group in page.at(f"at-web-filter-{index}").all("examples"):
            signal, *_, count, _ = group.all("summary")[0].text.split()
            assert dropped.pop((rule, signal)) == int(count)
            for heading, place, _ in group.examples:
                assert by_place[place]["_signal"] == signal if "dropped" in heading else place not in by_place
    assert not dropped
