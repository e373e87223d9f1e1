"""The stage: order, rejects, and what is stored so that it is not done again."""

import random
import sys

import pytest

from dj_assets.filters import RULES
from dj_tests.project import docs

LOGGED = """
from pathlib import Path

def log(what, text):
    with Path(__file__).with_name("calls.txt").open("a") as file:
        file.write(f"{what} {text}\\n")

def size(text: str) -> float:
    log("scored", text)
    return len(text)

def trim(text: str) -> str:
    log("cleaned", text)
    return text.strip("_")
"""


def test_length_counts_characters_and_includes_its_bounds(project):
    assert project.sift(["a", "日本", "abc", "abcd"], {"length": {"min_chars": 2, "max_chars": 3}}) == ["日本", "abc"]
    assert project.drops() == [(1, "chars", 1), (4, "chars", 4)]


def test_rules_run_in_order(project):
    length = {"length": {"min_chars": 4}}
    assert project.sift(["a    b"], "normalize_whitespace", length) == []
    assert "length dropped every row" in project.warnings()[0]
    assert project.sift(["a    b"], length, "normalize_whitespace") == ["a b"]


def test_every_run_warns_of_a_rule_that_drops_nearly_all_that_reaches_it(project):
    prose = "The keeper of the old mill went to town with a cart and came back late."
    texts = ["a"] * 200 + ["lamp " * 60] * 17 + ["too short"] * 2 + [prose * 5]
    project.sift(texts, {"length": {"min_chars": 1}}, {"words_num": {"min_num": 2, "max_num": 1000}}, "gopher_quality")
    expected = [
        'words_num dropped 200 of the 220 rows that reached it, most often for the signal "words". See:',
        'gopher_quality dropped 19 of the 20 rows that reached it, most often for the signal "stop_words". See:',
    ]
    for _ in range(2):
        said = project.cli("run")
        assert said.code == 0
        assert [line for line in expected if line in " ".join(said.err.split())] == expected
        assert "length dropped" not in said.err


def test_a_users_rule_is_warned_of_too_but_only_when_it_drops_nearly_all(project, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    project.write("sizes.py", "def size(text: str) -> float:\n    return len(text)\n")
    texts = ["a" * size for size in range(1, 21)]
    project.sift(texts, {"sizes:size": {"max_value": 3}})
    assert project.warnings() == []
    project.sift(texts, {"sizes:size": {"max_value": 1}})
    [warning] = project.warnings()
    assert 'sizes:size dropped 19 of the 20 rows that reached it, most often for the signal "value"' in warning


def test_a_dropped_row_has_the_first_rule_that_failed_and_the_text_which_that_rule_saw(project):
    project.sift(["a     b", " c", "d e f g"], {"length": {"min_chars": 3}}, "normalize_whitespace", "text_length")
    found = [(row["_reason"], row["_value"], row["text"]) for row in project.show("--rejected")]
    assert found == [("text_length", 3, "a b"), ("length", 2, " c"), ("text_length", 7, "d e f g")]


def test_a_new_threshold_cleans_and_scores_nothing_again(project, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    project.write("logged.py", LOGGED)

    def run(shortest, longest):
        calls = project.write("calls.txt", "")
        rules = ["logged:trim", {"length": {"min_chars": shortest}}, {"logged:size": {"max_value": longest}}]
        return project.sift(["_a", "_bb", "_ccc"], *rules), calls.read_text().splitlines()

    assert run(2, 2) == (["bb"], ["cleaned _a", "cleaned _bb", "cleaned _ccc", "scored bb", "scored ccc"])
    monkeypatch.delattr(RULES["length"], "signal")
    assert run(2, 3) == (["bb", "ccc"], [])
    assert run(1, 2) == (["a", "bb"], ["scored a"])


def test_stored_signals_line_up_with_batches_of_another_size(project):
    chance = random.Random(0)
    rows = [{"text": row["text"] + " " * chance.randrange(30)} for row in docs("a", 9000)]
    project.write("data/a.jsonl", rows)
    project.write("data/empty.jsonl", "")
    source = {"path": "data", "pack_under": 0}
    for memory, longest in (("2GB", 50), ("1MB", 60), ("3MB", 70)):
        if memory == "1MB":
            for record in project.out.glob(".work/records/ingest/*"):
                record.unlink()
        rules = [{"length": {"min_chars": 40}}, "normalize_whitespace", {"text_length": {"max_len": longest}}]
        project.dataset(source, {"memory": memory}, filter=rules)
        project.build()
        texts = [row["text"].strip() for row in rows if len(row["text"]) >= 40]
        assert project.texts() == [text for text in texts if len(text) <= longest]
    assert project.published() == project.published_from_nothing()


@pytest.mark.parametrize(
    "name", sorted(name for name, rule in RULES.items() if not rule.models and not rule.needs_pairs)
)
@pytest.mark.parametrize(
    "texts", [[""], ["\n", "\x00", "\U0010ffff", "\u0301", "a" * 3000, ". . ."]], ids=["empty", "odd"]
)
def test_every_rule_accounts_for_every_row_of_odd_text(project, name, texts):
    project.write("list.txt", "one two three four five six seven eight")
    required = {"field": {"name": "text"}, "replace": {"pattern": r"\W"}}
    settings = dict.fromkeys(RULES[name].files, "list.txt") | required.get(name, {})
    assert len(project.sift(texts, {name: settings})) + len(project.drops()) == len(texts)
