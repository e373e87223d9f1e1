import sys

import pytest

from dj_assets import values
from dj_resources.errors import UserError

RULES = """
import functools
from dj_assets.filters import Cleaner, Filter
from own_words import RUDE

def polite(text: str) -> bool:
    return RUDE not in text

def count(text: str, letter: str = "a") -> float:
    return text.count(letter)

def sign(text: str, times: int) -> str:
    return text + "!" * times

def broken(text: str) -> bool:
    return 1 / len(text) > 0

def forgetful(text: str) -> str:
    text.strip()

def vague(text):
    return True

class Commas(Filter):
    max_commas: int = 1

    def signal(self, text):
        return text.str.count_matches(",")

    def keep(self, commas):
        return commas <= self.max_commas

class Peeking(Commas):
    def signal(self, text):
        return text.str.len_chars() - self.max_commas

class Shout(Cleaner):
    def clean(self, text):
        return text.str.to_uppercase()

class Losing(Cleaner):
    def clean(self, text):
        return text.str.extract("(z)")

class Cut(Commas, Cleaner):
    def clean(self, text):
        return text.str.head(self.max_commas)

@functools.cache
def absent(text: str, words: frozenset[str] = frozenset("abcdef"), min_len: int = 5, max_len: int = -1) -> bool:
    return text not in words

def odd(text: str, change=str.lower) -> str:
    return change(text)
"""


@pytest.fixture(autouse=True)
def own_rules(project, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    project.write("own_rules.py", RULES)
    project.write("own_words.py", "RUDE = 'darn'")


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ("own_rules:polite", ["a, b, b"]),
        ({"own_rules.count": {"letter": "b", "min_value": 2}}, ["a, b, b"]),
        ({"own_rules:sign": {"times": 2}}, ["darn!!", "a, b, b!!"]),
        ("own_rules:Commas", ["darn"]),
        ("own_rules.py:Shout", ["DARN", "A, B, B"]),
    ],
)
def test_a_function_or_a_class_is_named_by_its_import_path(project, rule, kept):
    assert project.sift(["darn", "a, b, b"], rule) == kept


def test_a_threshold_that_a_cleaner_reads_cleans_again(project):
    for most in (5, 3):
        assert project.sift(["abcdefg"], {"own_rules:Cut": {"max_commas": most}}) == ["abcdefg"[:most]]


def test_a_set_has_the_same_fingerprint_in_another_process(project):
    assert project.sift(["a", "z"], "own_rules:absent") == ["z"]
    assert project.shell("dj-assets", "status", project.path, "--check").code == 0


def test_editing_the_code_or_what_it_imports_makes_the_stage_stale(project):
    assert project.sift(["darn", "drat"], "own_rules:polite") == ["drat"]
    assert project.computed() == {}
    project.write("own_words.py", "RUDE = 'drat'")
    assert project.computed()["web/filter"] == 1
    assert project.texts() == ["darn"]
    project.write("own_rules.py", RULES.replace("not in", "in"))
    assert project.shell("dj-assets", "run", project.path, cwd="/").code == 0
    assert project.texts() == ["drat"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("own_rules:broken", r"on '' it raised ZeroDivisionError at .*own_rules.py:16"),
        ("own_rules:forgetful", "on 'a' it gave None"),
        ("own_rules:vague", "say what vague is"),
        ("own_rules:Peeking", "Peeking.max_commas: this is a threshold"),
        ("own_rules:Losing", "a cleaner has to give a text for every text"),
        ("own_rules:odd", "has a type that a recipe cannot give"),
        ("own_rules:polit", 'Did you mean "polite"'),
        ("own_ruels:polite", 'no module is called "own_ruels"'),
        ({"own_rules:sign": {"times": "often"}}, 'sign.times: found "often". Write a whole number'),
    ],
)
def test_a_fault_in_a_rule_is_reported_at_its_line_of_the_recipe(project, rule, message):
    with pytest.raises(UserError, match=rf"recipe.yaml:\d: datasets.web.filter\[0\].*{message}"):
        project.sift(["a", ""], rule)
    assert not (project.out / "web.yaml").exists()


def test_a_rule_may_import_the_other_spellings_of_shared_values():
    assert (values.listed, values.Plain, values.Texts) == (values.as_list, values.FreeformMapping, values.StringList)
