"""`dj_assets.read`, against the source files and against `dj-assets show`."""

import shutil

import numpy as np
import polars as pl
import pytest

import dj_assets
from dj_assets.inspect import frames
from dj_tests.project import click, docs

PLACE = ["_key", "_file", "_line", "_split"]


def read(project, name="web", **options):
    return dj_assets.read(project.path, name, **options)


def without_nulls(rows):
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


@pytest.fixture
def web(project):
    """Twelve small files that are packed, and a large one that is cut into pieces."""
    for number in range(12):
        project.write(f"data/{number:02}.jsonl", [row | {"number": number} for row in docs(number, 3)])
    project.write("data/05_large.jsonl", [row | {"meta": {"score": 0.5}} for row in docs("large", 300)])
    project.dataset(
        {"path": "data", "piece_size": "5kB", "pack_under": "1kB"},
        splits={"train": 0.8, "val": 0.2},
        filter=[{"length": {"min_chars": 30}}],
    )
    project.build()
    return project


def test_the_rows_are_those_of_show_in_its_order(web):
    rows = read(web).collect()
    assert rows.columns == [*PLACE, "text", "number", "meta"]
    assert rows.schema["meta"] == pl.Struct({"score": pl.Float64})
    assert without_nulls(rows.to_dicts()) == web.show()
    assert without_nulls(read(web, step="ingest").collect().to_dicts()) == web.show("--stage", "ingest")
    assert without_nulls(read(web, rejected=True).collect().to_dicts()) == web.show("--rejected")


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize(
    "query",
    [
        lambda rows: rows.select("number", "_file"),
        lambda rows: rows.select(pl.len()),
        lambda rows: rows.head(0),
        lambda rows: rows.slice(7, 40),
        lambda rows: rows.tail(2),
        lambda rows: rows.filter(pl.col("number") > 9).select("text"),
        lambda rows: rows.filter(pl.col("number") > 99),
        lambda rows: rows.filter(pl.col("_file").str.contains("large")).head(3).select("_line"),
        lambda rows: rows.head(20).filter(pl.col("meta").struct["score"] > 0),
        lambda rows: rows.join(rows.group_by("_split").len(), on="_split").sort("_key"),
    ],
)
def test_a_lazy_query_gives_what_an_eager_one_does(web, query, engine):
    assert query(read(web)).collect(engine=engine).equals(query(read(web).collect()))


def test_no_row_is_read_before_it_is_needed(web, monkeypatch):
    tables = []
    read_table = frames.read_table
    monkeypatch.setattr(frames, "read_table", lambda *arguments: tables.append(1) or read_table(*arguments))
    rows = read(web)
    assert not tables
    rows.collect_schema()
    tables.clear()
    rows.head(1).collect()
    for_one_row = len(tables)
    tables.clear()
    rows.collect()
    assert for_one_row < len(tables)


def test_fields_of_any_name_and_type_are_kept(project):
    project.write("data/a.jsonl", [{"text": "a", "_key": 1, "*": 1, "^t.*$": "x", "mixed": 1, "_value": True}])
    project.write("data/b.jsonl", [{"text": "b", "*": 2.5, "mixed": ["one"]}])
    project.dataset({"path": "data", "pack_under": 0})
    project.build()
    rows = read(project).collect().to_dict(as_series=False)
    assert {name: values for name, values in rows.items() if name not in PLACE} == {
        "text": ["a", "b"],
        "source._key": [1, None],
        "*": [1.0, 2.5],
        "^t.*$": ["x", None],
        "mixed": ["1", '["one"]'],
        "source._value": [True, None],
    }


def test_the_rejects_of_all_steps_share_a_frame(project):
    project.write("data/a.jsonl", '{"text": "A long text."}\nbroken\n{"text": "No"}\n{"text": "A long text."}\n')
    project.dataset(filter=[{"length": {"min_chars": 5}}], dedup="exact")
    project.build()
    rejects = read(project, rejected=True).collect()
    assert rejects.select("_line", "_stage", "_value", "_raw").rows() == [
        (2, "ingest", None, "broken"),
        (3, "filter", 2, None),
        (4, "dedup", None, None),
    ]
    assert without_nulls(rejects.to_dicts()) == project.show("--rejected")
    assert read(project, step="dedup", rejected=True).collect()["_line"].to_list() == [4]


def test_a_step_without_rejects_gives_an_empty_frame(web):
    assert read(web, step="ingest", rejected=True).group_by("_reason").len().collect().is_empty()


def test_chats_have_typed_messages_and_tokens_are_lists(project):
    messages = [{"role": "user", "content": "Hello?"}, {"role": "assistant", "content": "Hello."}]
    project.write("data/a.jsonl", [{"messages": messages, "topic": "greeting"}, {"text": "A document."}])
    project.dataset(vocabulary={"bpe_size": 260})
    project.build()
    rows = read(project).collect()
    assert rows["messages"].to_list() == [messages, None]
    assert rows["tokens"].to_list() == [sample["tokens.npy"].tolist() for sample in project.samples().values()]
    assert without_nulls(rows.to_dicts()) == project.show()


def test_pairs_are_those_of_show(project, model):
    project.write("data/a.jsonl", docs("a", 2))
    project.recipe({"web": {"source": "data", "qa": {"model": "m"}}}, models={"m": model.settings})
    project.build()
    rows = read(project).collect()
    assert {"query", "response", "messages"} <= set(rows.columns)
    assert rows.to_dicts() == project.show()


def test_a_table_has_the_names_of_its_source(project):
    rows = [
        {"clicked": 1, "age": 30.0, "city": "Oslo", "Tags": ["a", "b"]},
        {"clicked": 0, "age": 4.5, "city": "Rome", "Tags": []},
    ]
    project.write("data/a.jsonl", rows)
    source = {"path": "data", "label": "clicked", "numeric": "age", "categorical": "city", "categorical_lists": "Tags"}
    project.dataset(source, vocabulary={})
    project.build()
    assert read(project, step="ingest").drop(PLACE).collect().to_dicts() == rows
    assert read(project).collect()["city"].to_list() == [row["sparse"][0] for row in project.show()]


def test_criteo_has_its_usual_names(project):
    project.write("data/day_0", click(1, [5], ["0000000a"]))
    project.dataset({"path": "data", "format": "criteo"})
    project.build()
    rows = read(project).collect()
    assert rows.width == len(PLACE) + 40
    assert rows.select("label", "I1", "C1").row(0) == (1, 5, 10)


def test_media_are_lists_of_named_parts(project):
    picture = b"\x89PNG\r\n\x1a\n" + bytes(range(40))
    project.write("data/cat.png", picture)
    project.write("data/a.jsonl", [{"text": "A cat.", "image": "cat.png"}, {"text": "Only words."}])
    project.dataset("data/a.jsonl")
    project.build()
    assert read(project).collect()["_media"].to_list() == [[{"name": "png", "data": picture}], []]


def test_a_stale_step_is_an_error_and_an_earlier_one_is_not(web):
    web.write("recipe.yaml", web.path.read_text().replace("min_chars: 30", "min_chars: 40"))
    with pytest.raises(dj_assets.UserError, match=r"web/filter is stale.* First: dj_assets.run\('.*recipe.yaml'\)"):
        read(web)
    assert read(web, step="ingest").collect().height == 336


def test_a_frame_keeps_its_rows_until_they_are_deleted(web):
    expected = web.texts()
    rows = read(web)
    web.write("data/00.jsonl", docs("new", 9))
    web.build()
    assert rows.collect()["text"].to_list() == expected
    shutil.rmtree(web.out / ".work/blobs")
    with pytest.raises(Exception, match="have been deleted since this frame was made"):
        rows.collect()


def test_unknown_names_are_errors(web):
    with pytest.raises(dj_assets.UserError, match=r'no dataset is called "wep"\. Did you mean "web"'):
        read(web, "wep")
    with pytest.raises(dj_assets.UserError, match='Did you mean "filter"'):
        read(web, step="filters")


def test_a_filter_may_call_python(web):
    assert read(web, step="ingest").filter(np.sqrt(pl.col("number")) > 3).collect().height == 6
    is_7_or_11 = pl.col("number").map_elements(lambda number: number.bit_count() == 3, return_dtype=pl.Boolean)
    assert read(web, step="ingest").filter(is_7_or_11).collect().height == 6


def test_with_no_rejected_rows_the_steps_still_add_their_columns(project):
    project.write("data/a.jsonl", docs("a", 3))
    project.dataset("data", filter=[{"length": {"min_chars": 1}}], dedup="exact")
    project.build()
    assert read(project, rejected=True).select("_signal", "_value", "_duplicate_of").collect().is_empty()
