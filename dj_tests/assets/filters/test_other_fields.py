"""Rules that are aimed at another field than the text, negated patterns, and named lists of rules."""

import pytest

from dj_resources.errors import UserError
from dj_tests.project import docs


def fields(project, name):
    return [row.get(name) for row in project.show()]


def test_a_filter_measures_a_field_which_is_empty_where_it_is_missing(project):
    rows = [{"text": "a", "meta": {"title": "Long enough"}}, {"text": "b" * 50, "meta": {"title": "No"}}, {"text": "c"}]
    assert project.sift(rows, {"length": {"field": "meta.title", "min_chars": 5}}) == ["a"]
    assert project.drops() == [(2, "chars", 2), (3, "chars", 0)]
    assert "chars 2 (fails)" in project.cli("explain", "data/a.jsonl:2").out
    assert project.cli("report").code == 0


def test_a_cleaner_rewrites_only_its_field_and_later_rules_see_that(project):
    rows = [
        {"text": "a  a", "meta": {"title": " b  b ", "by": "c  c"}},
        {"text": "d", "meta.title": "e  e"},
        {"text": "f", "meta": {"title": ["g  g", 1]}},
        {"text": "h", "meta": 3},
    ]
    rules = [
        {"normalize_whitespace": {"field": "meta.title"}},
        {"field": {"name": "meta.title", "not_matches": "  ", "keep_missing": True}},
    ]
    assert project.sift(rows, *rules) == ["a  a", "d", "f", "h"]
    assert fields(project, "meta") == [{"title": "b b", "by": "c  c"}, None, {"title": ["g g", 1]}, 3]
    assert fields(project, "meta.title") == [None, "e e", None, None]


def test_a_mask_that_is_aimed_at_a_field_leaves_the_rest(project):
    row = {"text": "ann@example.org", "note": "bob@example.org", "to": "eve@example.org"}
    assert project.sift([row], {"mask_emails": {"field": "note", "repl": "x"}}) == ["ann@example.org"]
    assert (fields(project, "note"), fields(project, "to")) == (["x"], ["eve@example.org"])


def test_a_users_function_can_be_aimed_unless_it_has_such_a_parameter(project):
    code = "def up(text: str) -> str: return text.upper()\ndef add(text: str, field: str) -> str: return text + field"
    project.write("aimed.py", code)
    rules = [{"aimed:up": {"field": "title"}}, {"aimed:add": {"field": "title"}}]
    assert project.sift([{"text": "a", "title": "b"}], *rules) == ["atitle"]
    assert fields(project, "title") == ["B"]


def test_cleaning_an_answer_changes_the_pairs_text(project, model):
    project.write("data/a.jsonl", docs("a", 1))
    project.write("aimed.py", "def up(text: str) -> str: return text.upper()")
    web = {"source": "data", "qa": {"model": "m"}, "filter": [{"aimed:up": {"field": "response"}}]}
    project.recipe({"web": web}, models={"m": model.settings})
    project.build()
    pair = project.show()[0]
    assert pair["response"].isupper()
    assert pair["text"] == f"Question: {pair['query']}\nAnswer: {pair['response']}"


def test_one_part_of_a_conversation_can_be_measured_and_not_cleaned(project):
    rows = [{"instruction": "Say", "output": answer} for answer in ("yes", "a longer answer")]
    assert project.sift(rows, {"length": {"field": "response", "max_chars": 3}}) == ["Question: Say\nAnswer: yes"]
    with pytest.raises(UserError, match="a conversation is cleaned as a whole"):
        project.sift(rows, {"fix_unicode": {"field": "response"}})


def test_not_matches_drops_what_the_pattern_finds(project):
    rows = [{"text": "a", "url": "https://a.org/tag/1"}, {"text": "b", "url": "https://a.org/b"}, {"text": "c"}]
    assert project.sift(rows, {"field": {"name": "url", "matches": "^https", "not_matches": "/tag/"}}) == ["b"]


def test_a_bare_nan_hides_no_other_field(project):
    rows = [{"text": "a", "score": float("nan"), "lang": "NaN"}, {"text": "b", "score": float("inf"), "lang": "en"}]
    assert project.sift(rows, {"field": {"name": "lang", "one_of": ["en", "NaN"]}}) == ["a", "b"]
    assert project.sift(rows, {"field": {"name": "score", "min_value": 0}}) == ["b"]


LISTS = """\
filters:
  tidy: normalize_whitespace
  basics:
    - tidy
    - length: {min_chars: 3}
datasets:
  web:
    source: data
    filter: [basics, length: {max_chars: 4}]
  other:
    source: data
    steps:
      - filter: basics
"""


def test_a_named_list_is_the_same_as_its_rules_in_place(project):
    rules = ["normalize_whitespace", {"length": {"min_chars": 3}}, {"length": {"max_chars": 4}}]
    project.sift(["a  ", "b   b", "ccccc"], *rules)
    project.write("recipe.yaml", LISTS)
    assert not [step for step in project.computed() if step.startswith("web/")]
    assert (project.texts(), project.texts(name="other")) == (["b b"], ["b b", "ccccc"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min_chars", "min_char", '5: filters.basics[1].length.min_char: no setting is called "min_char"'),
        ("max_chars", "max_char", '9: datasets.web.filter[1].length.max_char: no setting is called "max_char"'),
        ("length: {min_chars: 3}", "grounded", "5: filters.basics[1]: grounded checks QA pairs"),
        ("filter: basics", "filter: basic", '13: datasets.other.steps[0].filter[0]: no filter is called "basic". Did'),
        ("tidy: normalize_whitespace", "tidy: basics", '4: filters.basics[0]: this makes the list "tidy" contain'),
        ("tidy", "length", "2: filters.length: a built-in filter has this name"),
        ("[basics,", "[basics: {a: 1},", '9: datasets.web.filter[0]: "basics" is a list, which takes no settings'),
    ],
)
def test_a_mistake_is_reported_once_where_it_is_written(project, old, new, message):
    project.write("recipe.yaml", LISTS.replace(old, new))
    [line] = project.cli("check").err.splitlines()
    assert f"recipe.yaml:{message}" in line
