"""The report and `explain` on stages that they know nothing about, and that a dataset may use more than once."""

import subprocess
import sys

import polars as pl
import pytest

from dj_assets import pipeline
from dj_assets.columnar.arrays import to_batch, to_frame
from dj_assets.engine.step import PieceStep
from dj_assets.panels.panel import Link, Panel
from dj_assets.panels.step import PanelStep
from dj_assets.stages.base import Phase, Stage
from dj_assets.stages.registry import stages_of
from dj_assets.tracing.event import basic_event
from dj_assets.tracing.step import ExplainingStep
from dj_tests.assets.report.reading import report
from dj_tests.assets.test_explain import explain

TEXTS = {"a": "Cats purr. Dogs bark", "b": "Buy spam", "c": "Eggs. Ham"}


class DropWord(PieceStep):
    """Sets aside the rows that have a word."""

    def __init__(self, context, word):
        super().__init__(context.recipe_file, context.dataset, context.rows)
        self.stage = f"no_{word}"
        self.word = word

    def compute(self, task, piece):
        has_word = pl.col("text").str.contains(self.word)
        for rows in map(to_frame, self.batches(task, piece)):
            task.write(to_batch(rows.filter(~has_word)))
            task.write(to_batch(rows.filter(has_word).with_columns(_reason=pl.lit(f"has {self.word}"))), "rejects")


class DropWordWithHooks(DropWord, PanelStep, ExplainingStep):
    def read_panel(self, context):
        template = self.recipe_file.path.with_name("panel.html")
        return Panel(template, {"word": f"<{self.word}>"}, [Link(self.word, context.element_id)])

    def explain_row(self, row):
        event = basic_event(row)
        event.add_value("looked_for", self.word)
        return event


class SplitRows(PieceStep):
    """Makes a row of each part of a text."""

    makes_new_rows = True

    def __init__(self, context, separator):
        super().__init__(context.recipe_file, context.dataset, context.rows)
        self.separator = separator

    def compute(self, task, piece):
        for rows in map(to_frame, self.batches(task, piece)):
            document = "_document" if "_document" in rows.columns else "_key"
            parts = rows.with_columns(pl.col("text").str.split(self.separator), _document=document).explode("text")
            number = pl.int_range(pl.len()).over("_key").cast(pl.String)
            task.write(to_batch(parts.with_columns(pl.col("_key") + self.suffix + number)))

    def fingerprint_settings(self):
        return self.separator


class SplitSentences(SplitRows):
    stage = "sentences"
    suffix = "-s"
    key_suffix_pattern = r"-s\d+"


class SplitWords(SplitRows):
    stage = "words"
    suffix = "-w"
    key_suffix_pattern = r"-w\d+"


class AddedStage(Stage):
    key = "added"

    def __init__(self, step_class, config, phase=Phase.CURATE):
        super().__init__(config)
        self.step_class = step_class
        self.phase = phase

    def build(self, context):
        return self.step_class(context, self.config)


@pytest.fixture
def build_with(project, monkeypatch):
    def build(*added):
        def with_added_stages(dataset):
            ingest, *rest = stages_of(dataset)
            return [ingest, *added, *rest]

        monkeypatch.setattr(pipeline, "stages_of", with_added_stages)
        project.write("data/a.jsonl", [{"id": key, "text": text} for key, text in TEXTS.items()])
        project.dataset({"path": "data", "id": "id"})
        project.build()

    return build


def outcomes(project, key):
    [trace] = explain(project, key)
    return [(event["stage"], event["outcome"]) for event in trace["stages"]]


@pytest.mark.parametrize("phase", [Phase.CURATE, Phase.PACKAGE])
def test_a_stage_without_hooks_has_a_level_its_reasons_and_an_outcome(project, build_with, phase):
    build_with(AddedStage(DropWord, "spam"), AddedStage(DropWord, "Ham", phase))
    page = report(project)
    levels = [["ingest", "3"], ["no_spam", "2", "1", "33.3%"], ["no_Ham", "1", "1", "50.0%"]]
    assert page.at("at-web-funnel").rows == levels
    assert "has spam: 1 row" in page.at("at-web-no_spam").text
    assert page.at("at-web-no_Ham").examples == [("", "data/a.jsonl:3", "Eggs. Ham")]
    assert outcomes(project, "a") == [("ingest", "kept"), ("no_spam", "kept"), ("no_Ham", "kept"), ("shards", "kept")]
    assert project.cli("explain", "c").out.endswith("web/no_Ham   set aside: has Ham\n")


def test_each_use_of_a_stage_with_hooks_has_its_own_panel_and_event(project, build_with):
    project.write("panel.html", '<p id="{{ element_id }}">{{ dataset }}/{{ stage }} looks for {{ word }}</p>')
    build_with(AddedStage(DropWordWithHooks, "spam"), AddedStage(DropWordWithHooks, "Ham"))
    page = report(project)
    assert [link.text for link in page.all("nav")[0].all("a")] == ["Overview", "web", "spam", "Ham"]
    assert page.at("at-web-no_spam").text == "web/no_spam looks for <spam>"
    assert page.at("at-web-no_Ham").text == "web/no_Ham looks for <Ham>"
    [trace] = explain(project, "a")
    assert [event.get("looked_for") for event in trace["stages"]] == [None, "spam", "Ham", None]
    assert 'looked_for: "Ham"' in project.cli("explain", "a").out


def test_new_rows_are_traced_from_their_document_by_the_suffixes_of_their_keys(project, build_with):
    build_with(AddedStage(SplitSentences, ". "), AddedStage(SplitWords, " "))
    assert explain(project, "a")[0]["stages"][-1]["rows"] == ["a-s0", "a-s1"]
    assert outcomes(project, "a-s1") == [("ingest", "kept"), ("sentences", "kept"), ("words", "replaced")]
    [trace] = explain(project, "c-s1-w0")
    assert (trace["line"], [event.get("text") for event in trace["stages"]]) == (3, ["Eggs. Ham", "Ham", None, None])
    assert report(project).at("overview").rows == [["web", "3", "8", "new rows", "up to date"]]


def test_a_run_loads_no_stages_panel_or_explanation(project):
    project.write("data/a.jsonl", [{"text": text} for text in TEXTS.values()])
    project.dataset(filter=["normalize_whitespace", "length"], dedup="exact", vocabulary={"bpe_size": 300})
    script = "import sys; from dj_tests.project import Project; Project(sys.argv[1]).build(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, project.folder], capture_output=True, text=True, check=True)
    ours = [module.split(".") for module in done.stdout.split() if module.startswith("dj_assets.")]
    loaded = {".".join(parts[1:]) for parts in ours if {"report", "explain", "panels", "tracing"} & set(parts)}
    assert loaded == {"panels", "panels.step", "tracing", "tracing.step"}
