"""A table's columns in which each row has a list of categories."""

import decimal
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from dj_resources.errors import UserError
from dj_tests import loaders
from dj_tests.assets.stages.test_formats import as_csv, as_parquet

SOURCE = {"path": "data", "label": "y", "categorical": "studio", "categorical_lists": "genres"}
GENRES = [["Action", "Comedy"], [], ["Drama", "Action", "Action"], ["Comedy"], ["Action", 'Film "noir", d\'été\\']]
ROWS = [{"y": index, "studio": "s", "genres": genres} for index, genres in enumerate(GENRES)]
IDS = [[0, 1], [], [3, 0, 0], [1], [0, 2]]


def build(project, vocabulary=True, **source):
    project.dataset(SOURCE | source, vocabulary=vocabulary)
    return project.warnings()


def lists(project, stage="ingest"):
    return [row["sparse_genres"] for row in project.show("--stage", stage)]


def with_cells(cells):
    return [{"y": 1, "studio": "s", "genres": cell} for cell in cells]


def as_arrow(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue().to_pybytes()


def test_every_format_gives_the_same_rows_and_splits(project):
    table = pa.Table.from_pylist(ROWS)
    as_dictionary = table["genres"].cast(pa.list_(pa.dictionary(pa.int32(), pa.string())))
    files = {
        "a.parquet": as_parquet(table),
        "b.arrow": as_arrow(table.set_column(2, "genres", as_dictionary)),
        "c.jsonl": ROWS,
        "d.csv": as_csv([row | {"genres": " | ".join(row["genres"])} for row in ROWS]),
        "e.csv": pd.DataFrame(ROWS).to_csv(index=False),
        "f.csv": as_csv([row | {"genres": json.dumps(row["genres"])} for row in ROWS]),
    }
    for name, content in files.items():
        project.write(f"data/{name}", content)
    project.dataset(SOURCE | {"separator": "|"}, vocabulary=True, splits={"train": 0.5, "val": 0.5})
    project.build()
    assert lists(project) == GENRES * len(files)
    for split in ("train", "val"):
        labels = [label for sample in project.samples(split=split).values() for label in sample["labels.npy"]]
        assert all(labels.count(label) == len(files) for label in labels)


def test_energon_loads_values_and_lengths(project):
    project.write("data/a.jsonl", [{"y": row["y"], "Film Genres": row["genres"]} for row in [*ROWS, ROWS[1]]])
    source = {"path": "data", "label": "y", "categorical_lists": "Film Genres"}
    project.dataset(source, vocabulary=True, shards={"rows_per_sample": 1})
    project.run()
    [column] = json.loads((project.version() / "vocabulary/vocabulary.json").read_text())["columns"]
    assert (column["name"], column["array"], column["size"]) == ("Film Genres", "sparse_film_genres", 6)

    bag = torch.nn.EmbeddingBag(column["size"], 4)
    samples = loaders.in_order(project.out / "web.yaml")
    for sample, wanted in zip(samples, [*IDS, []], strict=True):
        named = dict(zip(sample.__subflavors__["arrays"], sample.sequence, strict=True))
        ids, lengths = named["sparse_film_genres"], named["sparse_film_genres_lengths"]
        assert (ids.tolist(), lengths.tolist()) == (wanted, [len(wanted)])
        assert bag(ids, (torch.cumsum(lengths, 0) - lengths).to(ids.dtype)).shape == (1, 4)
    assert project.cli("verify").code == 0


def test_blocks_and_exports(project):
    project.write("data/a.jsonl", [row | {"tags": ["t"]} for row in ROWS])
    source = SOURCE | {"categorical_lists": ["genres", "tags"]}
    project.dataset(source, vocabulary=True, export=["tsv", "jsonl", "parquet"], shards={"shuffle_seed": None})
    project.build()
    [block] = project.samples().values()
    assert block["sparse_genres.npy"].tolist() == [id_ for ids in IDS for id_ in ids]
    assert block["sparse_genres_lengths.npy"].tolist() == [2, 0, 3, 1, 2]
    assert block["sparse_tags.npy"].shape == (5,)
    [tsv], [jsonl], [parquet] = (list(project.version().rglob(f"*.{end}")) for end in ("tsv", "jsonl", "parquet"))
    assert [line.split("\t")[2:] for line in tsv.read_text().splitlines()] == [
        [",".join(map(str, ids)), "0"] for ids in IDS
    ]
    assert [json.loads(line)["sparse_genres"] for line in jsonl.read_text().splitlines()] == IDS
    assert pq.read_table(parquet)["sparse_genres"].to_pylist() == IDS


def test_missing_lists_missing_items_and_unknown_items(project):
    project.write("data/a.jsonl", with_cells([None, "", "(none)", ["a", None, "", "(none)", "a"], "a||rare"]))
    project.write("data/b.jsonl", [{"y": 1, "studio": "s"}])
    build(project, {"min_count": 2}, separator="|", missing="(none)")
    known, unknown, missing = 0, 1, 2
    assert lists(project, "vocabulary") == [[], [], [], [known, *[missing] * 3, known], [known, missing, unknown], []]

    page = project.folder / "report.html"
    assert project.cli("report", "--output", page).code == 0
    assert "12.5%" in page.read_text() and "For lists, the shares are of their items" in page.read_text()


def test_a_column_whose_lists_are_all_empty(project):
    project.write("data/a.parquet", as_parquet(pa.Table.from_pylist(with_cells([[], None]))))
    project.write("data/b.parquet", as_parquet(pa.Table.from_pylist(with_cells([None]))))
    build(project)
    assert lists(project, "vocabulary") == [[], [], []]
    assert project.cli("report", "--output", project.folder / "report.html").code == 0


def test_numbers_are_the_same_categories_however_they_are_written(project):
    columns = {
        "a": pa.array([[7, 8]], pa.list_(pa.int16(), 2)),
        "b": pa.array([[7.0, 8.0]]),
        "c": pa.array([[decimal.Decimal("7.0"), decimal.Decimal("8.0")]]),
        "d": pa.array([7.0]),
    }
    for name, column in columns.items():
        project.write(f"data/{name}.parquet", as_parquet(pa.table({"y": [1], "studio": ["s"], "genres": column})))
    project.write("data/e.csv", as_csv(with_cells(["7.0  8", "[7.0, 8]"])))
    project.write("data/f.jsonl", with_cells([[7.0, 8], 7.0, ["7.0", 2**70, True]]))
    build(project, separator=" ")
    both = ["7", "8"]
    assert lists(project) == [both, both, both, ["7"], both, both, both, ["7"], ["7.0", str(2**70), "true"]]


def test_escapes_in_the_text_of_a_list(project):
    items = ["it's\xa0", "\u200b'\"", "😀\n", "a\\b"]
    project.write("data/a.csv", as_csv(with_cells([repr(items), json.dumps(items), r'["\ud800", "C:\dir", "null"]'])))
    build(project)
    assert lists(project) == [items, items, ["\ufffd", "C:\\dir", "null"]]


@pytest.mark.parametrize("separator", [None, " ", ",", "|"])
def test_lists_as_numpy_postgres_and_spark_write_them(project, separator):
    many = [f"item {number}" for number in range(30)]
    items_by_cell = {
        str(np.array(["a", "it's"], object)): ["a", "it's"],
        str(np.array(many)): many,
        str(np.array([1, 20])): ["1", "20"],
        str(np.array([7, np.nan, 0.5])): ["7", "", "0.5"],
        "[a, New York, null]": ["a", "New York", ""],
        "[a]": ["a"],
        "[a,,d'été]": ["a", "", "d'été"],
        r'{a,"b, \"c",NULL,"NULL",7.0}': ["a", 'b, "c', "", "NULL", "7"],
        '{"b c"}': ["b c"],
        "{}": [],
        "{'a', 'b'}": ["a", "b"],
        "('a', 'b')": ["a", "b"],
        f"[a{separator or ','}b]": ["a", "b"],
    }
    unreadable = [str(np.arange(2000)), "[['a'], ['b']]", "[('a', 1)]", "[np.str_('a')]", '{"a": 1, "b": 2}']
    project.write("data/a.csv", as_csv(with_cells([*items_by_cell, *unreadable])))
    build(project, separator=separator)
    assert lists(project) == list(items_by_cell.values())
    reasons = [row["_reason"] for row in project.show("--stage", "ingest", "--rejected")]
    assert len(reasons) == len(unreadable) and "NumPy has shortened" in reasons[0]


def test_brackets_that_are_part_of_an_item_stay(project):
    project.write("data/a.csv", as_csv(with_cells(["[REC]|Alien", "[a]|[b]", "(no genres listed)"])))
    build(project, separator="|")
    assert lists(project) == [["[REC]", "Alien"], ["[a]", "[b]"], ["(no genres listed)"]]


def test_a_nested_field_and_a_separator_for_each_column(project):
    project.write("data/a.jsonl", [{"y": 1, "studio": "s", "film": {"genres": ["a/b"]}, "tags": "x/y"}])
    build(project, categorical_lists=["film.genres", "tags"], separator={"tags": "/"})
    [row] = project.show("--stage", "ingest")
    assert (row["sparse_film_genres"], row["sparse_tags"]) == (["a/b"], ["x", "y"])


def test_one_record_of_lists_is_not_taken_for_a_table_by_column(project):
    project.write("data/a.jsonl", [{"genres": ["a", "b"]}])
    project.write("data/b.json", json.dumps({"genres": [["c"], ["d", "e"]]}))
    build(project, label=None, categorical=[])
    assert lists(project) == [["a", "b"], ["c"], ["d", "e"]]


def test_what_is_no_list_is_set_aside(project):
    project.write("data/a.jsonl", with_cells([["a"], [["a"]], {"a": 1}, "['a' b", "a|b"]))
    warnings = build(project)
    assert lists(project) == [["a"], ["a|b"]]
    rejects = project.show("--stage", "ingest", "--rejected")
    assert [row["_line"] for row in rejects] == [2, 3, 4]
    assert all("not a list of single values" in row["_reason"] for row in rejects)
    assert any('"a|b" at data/a.jsonl:5' in warning and "source.separator" in warning for warning in warnings)

    project.write("data/b.parquet", as_parquet(pa.Table.from_pylist(with_cells([[["a"]]]))))
    with pytest.raises(UserError, match="takes lists of single values"):
        build(project)


def test_ids_are_kept_and_frozen(project):
    project.write("data/a.jsonl", ROWS)
    build(project, {"keep_ids": True})
    first_version = str(project.version())
    project.write("data/b.jsonl", with_cells([["Western"] * 9 + ["Drama"]]))
    project.build()
    assert lists(project, "vocabulary") == [*IDS, [6] * 9 + [3]]
    build(project, {"from": first_version})
    assert lists(project, "vocabulary") == [*IDS, [4] * 9 + [3]]

    project.write("data/a.jsonl", with_cells(["Action"]))
    project.delete("data/b.jsonl")
    with pytest.raises(UserError, match="that vocabulary has categorical_lists"):
        build(project, {"from": first_version}, categorical=["studio", "genres"], categorical_lists=[])


def test_the_bytes_do_not_depend_on_memory_or_history(project):
    cells = [[f"item {row * item % 5003}" for item in range(row % 9)] for row in range(30_000)]
    project.write("data/a.jsonl", with_cells(cells))
    settings = {"vocabulary": True, "export": ["parquet", "tsv"], "shards": {"shuffle_seed": 3}}
    project.dataset(SOURCE, compute={"memory": "64MB", "workers": 2}, **settings)
    project.build()
    project.dataset(SOURCE, compute={"memory": "2GB", "workers": 1}, **settings)
    assert project.published() == project.published_from_nothing()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"categorical_lists": [], "separator": "|"}, "For CSV, set delimiter"),
        ({"separator": {"genre": "|"}}, 'Did you mean "genres"'),
        ({"categorical_lists": ["genres", "Genres"]}, "both give the array sparse_genres"),
        ({"categorical_lists": ["genres", "genres_lengths"]}, "both give the array sparse_genres_lengths"),
        ({"categorical_lists": "studio"}, "named twice"),
        ({"id": "genres"}, "an id is a single value"),
    ],
)
def test_check_refuses_a_wrong_setting(project, source, message):
    project.write("data/a.jsonl", ROWS)
    project.dataset(SOURCE | source, vocabulary=True)
    assert message in project.cli("check").err
