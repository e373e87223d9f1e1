"""Recipes that are dictionaries, with Python's values, functions and classes in them."""

import copy
import datetime
import functools
import re
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import dj_assets
from dj_assets import UserError
from dj_assets.engine.progress import Progress
from dj_assets.engine.runner import run_step
from dj_assets.filters import Filter
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_assets.resources import plan_without_dagster
from dj_resources.models import LanguageModel, Reply
from dj_tests.project import docs

YAML = """
partitions: 4
datasets:
  web:
    source: {path: [data], piece_size: 1MB, format: null, max_unreadable: 0.00001, backslashes: false}
    splits: {train: 0.75, 2024: 0.25}
    filter:
      - length: {min_chars: 20}
      - field: {name: number, min_value: 2}
    dedup: exact
blends:
  mix:
    train: {blend: [{dataset: web, weight: 2}]}
"""
DICTIONARY = {
    "partitions": np.int64(4),
    "datasets": {
        "web": {
            "source": {
                "path": (Path("data"),),
                "piece_size": 1_000_000,
                "format": None,
                "max_unreadable": 1e-5,
                "backslashes": False,
            },
            "splits": {"train": 0.75, 2024: 0.25},
            "filter": ({"length": {"min_chars": 20}}, {"field": {"name": "number", "min_value": 2}}),
            "dedup": "exact",
        }
    },
    "blends": {"mix": {"train": {"blend": [{"dataset": "web", "weight": 2}]}}},
}


def web(**settings):
    return {"datasets": {"web": {"source": "data", **settings}}}


def build(recipe):
    """`dj_assets.run` without Dagster."""
    plan = plan_without_dagster(load_recipe(recipe), read_only=False)
    for pipeline in build_pipelines(plan.recipe_file).values():
        for step in pipeline.steps:
            run_step(plan, step, None, Progress())


def texts(recipe, name="web"):
    build(recipe)
    return dj_assets.read(recipe, name).collect()["text"].to_list()


@pytest.fixture(autouse=True)
def words(project):
    project.write("data/a.jsonl", [{"text": text} for text in ("a", "bb", "banana", "a, b, c")])


def test_a_dictionary_is_the_same_recipe_as_its_yaml(project):
    project.write("data/a.jsonl", [row | {"number": number} for number, row in enumerate(docs("a", 30))])
    project.write("recipe.yaml", YAML)
    original = copy.deepcopy(DICTIONARY)
    build(DICTIONARY)
    assert original == DICTIONARY
    assert not dj_assets.status("recipe.yaml").stale
    assert project.published() == project.published_from_nothing()


def test_variables_are_filled_in_as_in_yaml(project, monkeypatch):
    monkeypatch.setenv("LEAST", "6")
    assert texts(web(filter=[{"length": {"min_chars": "${LEAST}"}}])) == ["banana", "a, b, c"]


def contains_itself():
    recipe = web()
    recipe["datasets"]["web"]["filter"] = [recipe]
    return recipe


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (web(filter=[{"length": {"min_char": 2}}]), "recipe: datasets.web.filter[0].length.min_char: no setting is"),
        (web(filter=[{"length": {"min_chars": 2.5}}]), 'recipe: datasets.web.filter[0].length.min_chars: found "2.5"'),
        (web(dedup=object()), "recipe: datasets.web.dedup: found an object of the class object. Write"),
        (web(source="nowhere"), "recipe: datasets.web.source"),
        (web(filter="__main__:keep"), "a script or a notebook cannot be imported"),
        (web(filter=[lambda text: True]), "recipe: datasets.web.filter[0]: a lambda cannot be a rule"),
        (web(filter=[{len: {"a": "${UNSET}"}}]), "recipe: datasets.web.filter[0].builtins:len.a: the variable"),
        (web(filter=[{len: {"a": [str]}}]), "len.a[0]: a setting cannot be a function or a class. Bind it with"),
        (web(filter=[{"mine:keep": {"a": str}}]), "keep.a: a setting cannot be a function or a class."),
        (contains_itself(), "recipe: datasets.web.filter: this is nested too deeply"),
        ({}, 'recipe: "datasets" is missing'),
    ],
)
def test_a_mistake_names_its_keys_and_no_line(recipe, message):
    with pytest.raises(UserError, match=re.escape(message)):
        dj_assets.run(recipe)


def is_long(text: str, least: int = 3) -> bool:
    return len(text) >= least


def count_a(text: str) -> float:
    return text.count("a")


class Commas(Filter):
    max_commas: int = 1

    def signal(self, text):
        return text.str.count_matches(",")

    def keep(self, commas):
        return commas <= self.max_commas


class Ends:
    def __init__(self, letter):
        self.letter = letter

    def __call__(self, text: str) -> bool:
        return text.endswith(self.letter)

    def lacks(self, text: str) -> bool:
        return self.letter not in text


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        (is_long, ["banana", "a, b, c"]),
        ([{is_long: {"least": 7}}], ["a, b, c"]),
        ([{count_a: {"min_value": 3}}], ["banana"]),
        ([Commas, {is_long: None}], ["banana"]),
        ([{Commas: {"max_commas": 2}}], ["a", "bb", "banana", "a, b, c"]),
        ([functools.partial(is_long, least=2), functools.partial(is_long, least=7)], ["a, b, c"]),
        ([Ends("a")], ["a", "banana"]),
        ([Ends("a").lacks], ["bb"]),
    ],
)
def test_a_rule_may_be_any_callable(rules, kept):
    assert texts(web(filter=rules)) == kept


def test_maps_and_annotations_may_be_functions_lambdas_and_classes():
    def shout(rows: pl.DataFrame, mark: str) -> pl.DataFrame:
        return rows.with_columns(pl.col("text") + mark)

    class Times:
        def __init__(self, compute, factor: int = 1):
            self.factor = factor

        def __call__(self, text):
            return len(text) * self.factor

    recipe = web(
        steps=[
            {"map": lambda row: [row | {"text": part} for part in row["text"].split(", ")]},
            {"annotate": {"a": count_a, "size": {Times: {"factor": 10}}, "chars": len}},
            {"select": {"by": "size", "top": 2}},
            {"map": functools.partial(shout, mark="!")},
        ]
    )
    build(recipe)
    rows = dj_assets.read(recipe, "web").select("text", "a", "size", "chars", "_line").collect()
    assert rows.rows() == [("bb!", 0, 20, 2, 2), ("banana!", 3, 60, 6, 3)]
    assert dj_assets.read(recipe, "web", step="map").collect()["_line"].to_list() == [1, 2, 3, 4, 4, 4]
    assert dj_assets.read(recipe, "web", rejected=True).collect()["text"].to_list() == ["a", "a", "b", "c"]


def test_a_format_may_be_a_function():
    def first_line(file):
        yield file.readline().decode().strip()

    assert texts(web(source={"path": "data", "format": first_line})) == ['{"text": "a"}']


def test_a_backend_may_be_a_class_that_uses_anything():
    output = sys.stdout

    class Canned(LanguageModel):
        def __init__(self, model):
            self.name = model

        def identity(self):
            return self.name

        def complete(self, requests, compute, deliver):
            output.flush()
            for request in requests:
                deliver(request, Reply("Question: Which fruit is it?\nAnswer: banana"))

    recipe = web(qa={"model": "mine", "pairs": 1}) | {"models": {"mine": {"backend": Canned, "model": "first"}}}
    assert "Question: Which fruit is it?\nAnswer: banana" in texts(recipe)


def at_least(least):
    def keep(text: str) -> bool:
        return len(text) >= least

    return keep


def test_functions_of_one_name_stay_apart_within_and_between_recipes():
    datasets = {name: {"source": "data", "filter": at_least(least)} for name, least in (("web", 2), ("long", 7))}
    assert texts({"datasets": datasets}, "long") == ["a, b, c"]
    assert texts({"datasets": datasets}) == ["bb", "banana", "a, b, c"]

    definitions = dj_assets.build_definitions(web(filter=at_least(6)))
    other = web(filter=at_least(2))
    assert not dj_assets.status(other)["web"].steps["filter"].stale
    assert definitions.resolve_implicit_global_asset_job_def().execute_in_process().success
    assert dj_assets.read(web(filter=at_least(6)), "web").collect().height == 2


def test_status_says_that_the_code_has_changed():
    build(web(filter=at_least(2)))
    reason = dj_assets.status(web(filter=at_least(3)))["web"].steps["filter"].reason
    assert reason == f"the code of {__name__}:keep changed"


def test_an_exception_names_the_line_and_is_the_cause():
    def broken(text: str) -> bool:
        return 1 / (len(text) - 2) > 0

    line = broken.__code__.co_firstlineno + 1
    with pytest.raises(
        UserError, match=rf"on 'bb' it raised ZeroDivisionError at .*test_dictionaries.py:{line}:"
    ) as info:
        dj_assets.run(web(filter=[broken]))
    assert isinstance(info.value.__cause__, ZeroDivisionError)


def test_a_function_that_changes_what_it_uses_gets_a_warning_with_a_cure():
    seen = []

    def remember(text: str) -> bool:
        seen.append(text)
        return True

    [warning] = dj_assets.run(web(filter=remember), limit=2).warnings
    assert warning.startswith(f'the variable "seen" that {__name__}:remember uses changed') and "dj_version" in warning
    remember.dj_version = "1"
    assert not dj_assets.run(web(filter=remember), limit=2).warnings
    assert dj_assets.read(web(filter=remember), "web", trial=2).collect().height == 2


def test_an_import_path_runs_the_file_as_it_is_now(project, monkeypatch):
    project.write("edited_rules.py", "def keep(text: str) -> bool:\n    return text == 'a'\n")
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    __import__("edited_rules")
    project.write("edited_rules.py", "def keep(text: str) -> bool:\n    return text == 'bb'\n")
    assert texts(web(filter="edited_rules:keep")) == ["bb"]


def test_definitions_refuse_to_run_once_a_value_has_changed():
    least = 2

    def keep(text: str) -> bool:
        return len(text) >= least

    job = dj_assets.build_definitions(web(filter=keep)).resolve_implicit_global_asset_job_def()
    least = 7
    with pytest.raises(Exception, match="plan") as info:
        job.execute_in_process()
    assert re.match('the variable "least" .* Call build_definitions again', str(info.value.__cause__))
    least = 2
    assert dj_assets.status(web(filter=keep))["web"].steps["filter"].fresh == 0


def test_a_callable_stays_fresh_when_another_of_its_name_is_added():
    def dataset(least):
        def lines(file):
            yield from file.read().decode().splitlines()[least:]

        steps = [{"filter": [at_least(least)]}, {"map": lambda row: row | {"least": least}}]
        return {"source": {"path": "data", "format": lines}, "steps": steps}

    build({"datasets": {"web": dataset(1)}})
    both = {"datasets": {"first": dataset(2), "web": dataset(1)}}
    assert not dj_assets.status(both)["web"].stale
    assert len(texts(both, "first")) == 2
    assert dj_assets.read(both, "web").collect()["least"].to_list() == [1, 1, 1]


def test_the_settings_of_a_function_keep_their_types():
    settings = [float("inf"), 3, "3", True, {1: 0.5}, datetime.date(2024, 1, 2), re.compile("a")]

    def describe(text, value=None) -> str:
        return repr(value)

    [first, *_] = texts(web(filter=[{describe: {"value": settings}}]))
    assert first == repr(settings)
    recipe = web(steps=[{"annotate": {"given": {describe: {"value": settings}}}}])
    build(recipe)
    assert dj_assets.read(recipe, "web").collect()["given"][0] == repr(settings)


def test_a_setting_that_asks_for_a_string_takes_a_path():
    def sign(text, folder: str) -> str:
        return text + folder

    assert texts(web(filter=[{sign: {"folder": Path("b/c")}}]))[0] == "ab/c"


def takes_row(row: dict[str, str]) -> bool:
    return "url" in row


def takes_texts(texts: pl.Series) -> bool:
    return len(texts) > 2


def takes_frame(rows: pl.DataFrame | None) -> bool:
    return rows is None


@pytest.mark.parametrize("rule", [takes_row, takes_texts, takes_frame])
def test_a_rule_that_expects_a_row_or_a_batch_is_refused(rule):
    with pytest.raises(UserError, match=r"a rule is given one text.* annotate step"):
        dj_assets.status(web(filter=[rule]))


def test_results_are_mappings():
    for result in (dj_assets.run(web(), limit=1), dj_assets.status(web())):
        assert list(result) == ["web"]
        assert "web" in result and "other" not in result
