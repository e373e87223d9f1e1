"""The step `map` with a user's function or class."""

import json
import re
import textwrap

import pyarrow as pa
import pytest

from dj_resources.errors import UserError
from dj_tests.project import docs

ROWS = [{"id": "a", "text": "one. two", "n": 1}, {"id": "b", "text": "three", "n": 2.5, "tags": ["x"]}]
SOURCE = {"path": "data", "id": "id"}
CHAT = {"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}], "n": 1}


def write_code(project, code):
    """The code starts on line 2 of its file."""
    project.write("mine.py", "import polars as pl\n" + textwrap.dedent(code).strip("\n") + "\n")


def mapped(project, code, rows=ROWS, settings=None, source=SOURCE, **others):
    write_code(project, code)
    project.write("data/a.jsonl", rows)
    project.dataset(source, steps=[{"map": {"mine:f": settings}}], **others)
    project.build()
    return {key: {"text": sample["txt"], **sample["json"]} for key, sample in project.samples().items()}


def test_a_row_that_is_returned_keeps_its_key(project):
    rows = mapped(project, "def f(row): return row | {'text': row['text'].upper(), 'seen': sorted(row)}")
    assert rows["a"] == {"id": "a", "text": "ONE. TWO", "n": 1, "seen": ["id", "n", "text"]}


def test_several_rows_get_derived_keys_and_none_sets_the_row_aside(project):
    code = """
        def f(row, mark: str):
            if mark in row["text"]:
                return [{"text": part} for part in row["text"].split(mark)]
    """
    assert mapped(project, code, settings={"mark": ". "}) == {"a-m0": {"text": "one"}, "a-m1": {"text": "two"}}
    assert [row["_line"] for row in project.show()] == [1, 1]
    [reject] = project.show("--rejected")
    assert (reject["_line"], reject["text"], reject["_reason"]) == (2, "three", "the function returned nothing")


def test_a_generator_may_yield_one_dictionary_again_and_again(project):
    code = """
        def f(row):
            for word in row["text"].split():
                row["text"] = word
                yield row
    """
    assert [row["text"] for row in mapped(project, code).values()] == ["one.", "two", "three"]


def test_children_follow_their_parents_split(project):
    splits = {"train": 0.5, "val": 0.5}
    mapped(project, "def f(row): return [row] * 3", docs("a", 40), source="data", splits=splits)
    parents = {row["_key"]: row["_split"] for row in project.show("--stage", "ingest")}
    children = project.show()
    assert len(children) == 120
    assert {row["_split"] for row in children} == {"train", "val"}
    assert all(row["_split"] == parents[row["_document"]] for row in children)


def test_a_child_cannot_take_the_id_of_another_row(project):
    rows = [{"id": "a", "text": "x"}, {"id": "a-m0", "text": "y"}]
    with pytest.raises(UserError, match='gives a new row the key "a-m0"'):
        mapped(project, "def f(row): return [row] if row['id'] == 'a' else row", rows)


def test_a_function_that_returns_nothing_is_warned_of(project):
    write_code(project, "def f(row): row['n'] = 2")
    project.write("data/a.jsonl", ROWS)
    project.dataset(steps=[{"map": "mine:f"}])
    assert project.warnings()[0].endswith("Does it lack a return statement?")


def test_settings_have_the_types_of_their_parameters_and_any_name(project):
    code = "def f(row, name: str, version, rate=0.5, other=object()): return row | {'got': [name, version, rate]}"
    rows = mapped(project, code, settings={"name": "007", "version": 3, "rate": "2"})
    assert rows["a"]["got"] == ["007", 3, 2.0]


def test_the_order_of_a_mapping_among_the_settings_counts(project):
    code = "def f(row, pairs: dict): return row | {'first': next(iter(pairs))}"
    assert mapped(project, code, settings={"pairs": {"a": 1, "b": 2}})["a"]["first"] == "a"
    assert mapped(project, code, settings={"pairs": {"b": 2, "a": 1}})["a"]["first"] == "b"


def test_a_path_starts_at_the_recipe_and_its_file_is_watched(project):
    code = "from pathlib import Path\ndef f(row, words: Path): return row | {'words': words.read_text()}"
    project.write("words.txt", "old")
    mapped(project, code, settings={"words": "words.txt"})
    project.write("words.txt", "new")
    assert "the file words of mine:f changed" in project.cli("status").out
    assert mapped(project, code, settings={"words": "words.txt"})["a"]["words"] == "new"


def test_the_many_children_of_one_row_are_written_in_small_batches(project):
    code = "def f(row): return [row | {'text': str(n)} for n in range(200)]"
    rows = mapped(project, code, [{"id": "a", "text": "", "html": "x" * 50_000}], compute={"memory": "1MB"})
    assert list(rows) == [f"a-m{n}" for n in range(200)]
    largest = max(project.out.glob(".work/blobs/*.arrow"), key=lambda path: path.stat().st_size)
    assert max(map(len, pa.ipc.open_stream(largest))) < 20


def test_a_functions_own_batch_size_is_that_of_its_batches(project):
    code = "def f(frame: pl.DataFrame, batch_size=2): return frame.with_columns(got=pl.len() * 10 + batch_size)"
    for settings, expected in ((None, [22, 22, 12]), ({"batch_size": 1}, [11, 11, 11])):
        assert [row["got"] for row in mapped(project, code, docs("a", 3), settings, "data").values()] == expected


def test_a_type_gives_every_frame_a_column_that_its_file_lacks(project):
    code = "def f(frame: pl.DataFrame): return frame.with_columns(known=pl.col('lang').str.starts_with('e'))"
    with pytest.raises(UserError, match="give it a type in this step's settings"):
        mapped(project, code)
    assert mapped(project, code, settings={"types": {"lang": "str"}})["a"] == ROWS[0] | {"known": None}
    with pytest.raises(UserError, match=r"types.id: in data/a.jsonl, the field cannot be read as int"):
        mapped(project, code, settings={"types": {"id": "int"}})


def test_an_edit_to_the_code_maps_again(project):
    mapped(project, "def f(row): return row")
    write_code(project, "def f(row): return row | {'n': 0}")
    assert "the code of mine:f changed" in project.cli("status").out
    project.build()
    assert [row["n"] for row in project.show()] == [0, 0]


def test_a_frame_changes_only_the_cells_that_the_function_changes(project):
    code = "def f(frame: pl.DataFrame): return frame.with_columns(twice=pl.col('n') * 2).drop('id').reverse()"
    rows = mapped(project, code)
    assert json.dumps(rows) == json.dumps(
        {"a": {"text": "one. two", "n": 1, "twice": 2.0}, "b": {"text": "three", "n": 2.5, "tags": ["x"], "twice": 5.0}}
    )


def test_a_frame_may_drop_rows_and_explode_them(project):
    code = """
        def f(frame: pl.DataFrame) -> pl.DataFrame:
            return frame.filter(pl.col("id") != "c").with_columns(pl.col("text").str.split(". ")).explode("text")
    """
    rows = mapped(project, code, [*ROWS, {"id": "c", "text": "gone"}])
    assert {key: row["text"] for key, row in rows.items()} == {"a-m0": "one", "a-m1": "two", "b": "three"}
    assert project.texts("--rejected") == ["gone"]


@pytest.mark.parametrize("memory", ["1MB", "2GB"])
def test_batches_have_the_size_that_the_recipe_sets_and_all_the_columns_of_their_piece(project, memory):
    rows = [{"text": "x" * 900} for _ in range(999)] + [{"text": "last", "rare": 1}]
    code = "def f(frame): return frame.with_columns(size=pl.len(), had=pl.col('rare').is_not_null())"
    found = mapped(project, code, rows, {"batch_size": 300}, "data", compute={"memory": memory})
    assert [row["size"] for row in found.values()] == [300] * 900 + [100] * 100


def test_a_class_is_created_once_with_the_compute_resource_and_only_if_there_is_work(project):
    code = """
        from pathlib import Path
        class f:
            def __init__(self, compute, label: str):
                with Path(__file__).with_name("loads").open("a") as loads:
                    loads.write("x")
                self.value = f"{label} {compute.workers}"
            def __call__(self, row):
                return row | {"value": self.value}
    """
    for name in "bcd":
        project.write(f"data/{name}.jsonl", docs(name, 2))
    source = {"path": "data", "pack_under": 0}
    rows = mapped(project, code, settings={"label": "on"}, source=source, compute={"workers": 1})
    assert [row["value"] for row in rows.values()] == ["on 1"] * 8
    project.build()
    assert project.cli("status", "--check").code == 0
    assert (project.folder / "loads").read_text() == "x"


def test_a_chats_text_follows_its_messages(project):
    code = """
        def f(row):
            row["messages"][1]["content"] = row["response"].upper()
            return row
    """
    [row] = mapped(project, code, [CHAT], source="data").values()
    assert (row["text"], row["response"], row["n"]) == ("Question: hi\nAnswer: HELLO", "HELLO", 1)


def test_a_function_can_make_a_chat_and_unmake_one(project):
    code = """
        def f(row):
            if "messages" in row:
                return {"text": row["response"]}
            return {"messages": [{"role": "user", "content": row["text"]}, {"role": "assistant", "content": "ok"}]}
    """
    document, chat = mapped(project, code, [CHAT, {"text": "go"}], source="data").values()
    assert document == {"text": "hello"}
    assert (chat["text"], chat["query"]) == ("Question: go\nAnswer: ok", "go")


def test_a_pairs_text_follows_its_answer(project, model):
    write_code(project, "def f(row): return row | {'response': 'Edited.'}")
    project.write("data/a.jsonl", docs("a", 1))
    steps = [{"qa": {"model": "m"}}, {"map": "mine:f"}]
    project.recipe({"web": {"source": "data", "steps": steps}}, models={"m": model.settings})
    project.build()
    pair = project.show()[0]
    assert pair["text"] == f"Question: {pair['query']}\nAnswer: Edited."


def test_a_source_field_called_text_passes_through(project):
    rows = [{"body": "a", "text": "other"}]
    mapped(project, "def f(row): return row", rows, source={"path": "data", "text": "body"})
    assert list(project.samples().values()) == [{"txt": "a", "json": {"text": "other"}}]


FAILURES = {
    "def f(row):\n    return row | {'t': row['tags']}": r"on data/a.jsonl:1 it raised KeyError at \S+mine.py:3: 'tags'",
    "def f(row):\n    yield row\n    assert row['id'] == 'a'": r"a.jsonl:2 it raised AssertionError at \S+mine.py:4",
    "def f(row): raise SystemExit(0)": "it raised SystemExit",
    "def f(frame: pl.DataFrame):\n    assert 'b' not in frame['id']": r"a.jsonl:2 it raised AssertionError at \S+py:3",
    "def f(row): return row['text']": "on data/a.jsonl:1 it returned 'one. two'. Return a dictionary",
    "def f(row): return {'n': 1}": 'a row without "text". It has "n"',
    "def f(row): return {'text': None}": '"text" is None',
    "def f(row): return row | {'x': b''}": "a value of type bytes",
    "def f(row): return {'text': '\\ud800'}": "lone surrogate",
    "def f(row): return {'messages': 'hi'}": '"messages" that are not a list',
    "def f(frame: pl.DataFrame): return frame.drop('_key')": 'without the column "_key"',
    "def f(frame: pl.DataFrame): return frame.with_columns(_key=pl.lit('z'))": "the _key 'z'",
    "def f(frame: pl.DataFrame): return frame.lazy()": r"Call .collect\(\)",
    "class f:\n    def __init__(self): 1 / 0\n    def __call__(self, row): ...": r"creating it raised \S+ at \S+py:3",
}


@pytest.mark.parametrize("code", FAILURES)
def test_a_failure_names_the_row_and_the_line(project, code):
    with pytest.raises(UserError, match=r"recipe.yaml:\d+: datasets.web.steps\[0\].map: ") as raised:
        mapped(project, code)
    assert re.search(FAILURES[code], str(raised.value))


def test_a_failure_in_a_late_piece_after_another_map_names_the_line_of_the_file(project):
    write_code(project, "def f(row):\n    assert 'Document 77 ' not in row['text']\n    return row")
    project.write("data/a.jsonl", docs("a", 90))
    project.dataset(
        {"path": "data", "piece_size": "1kB"}, steps=[{"map": {"chunk": {"max_chars": 30}}}, {"map": "mine:f"}]
    )
    with pytest.raises(UserError, match=r"on data/a.jsonl:78 it raised"):
        project.build()


def test_a_chats_text_cannot_be_changed_apart_from_its_messages(project):
    with pytest.raises(UserError, match='a conversation with another "text"'):
        mapped(project, "def f(row): return row | {'text': 'masked'}", [CHAT], source="data")


SIGNATURES = {
    "def f(): ...": "has no parameter",
    "def f(row, index): ...": 'mine:f needs "index"',
    "def f(text: str): ...": "annotated as str. Here it has to be dict or pl.DataFrame",
    "def f(rows: list[dict]): ...": "annotated as list",
    "def f(frame: 'pd.DataFrame'): ...": "a type of pandas",
    "def f(row) -> float: ...": "use annotate",
    "async def f(row): ...": "is async",
    "f = 3": "is not a function",
    "class f: ...": "a class with a method __call__",
    "class f:\n    def __call__(self, row, size): ...": 'Move "size" to its __init__',
    "class f:\n    def __init__(self, path): ...\n    def __call__(self, row): ...": 'f needs "path"',
    "from dj_assets.filters.length import Length as f": "List it in a filter step",
}


@pytest.mark.parametrize("code", SIGNATURES)
def test_check_refuses_a_wrong_signature(project, code):
    write_code(project, code)
    project.write("recipe.yaml", "datasets:\n  web:\n    source: data\n    steps:\n      - map: mine:f\n")
    said = project.cli("check")
    assert "recipe.yaml:5: datasets.web.steps[0].map: " in said.err
    assert SIGNATURES[code] in said.err
