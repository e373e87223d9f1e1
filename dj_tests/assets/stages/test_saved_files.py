"""Files as pandas, Spark and other tools save them."""

import gzip
import json

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from dj_resources.errors import UserError
from dj_tests.assets.stages.test_formats import ROWS, as_parquet, rows_of, zstd
from dj_tests.assets.stages.test_media import image, parts, tar

FRAME = pd.DataFrame(ROWS)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
def test_json_in_each_of_pandas_layouts(project, orient, indent):
    options = {"index": False} if orient == "table" else {}
    content = FRAME.to_json(orient=orient, indent=indent, **options)
    assert rows_of(project, "a.json", content) == ROWS
    assert rows_of(project, "a.json", content, piece_size="200B") == ROWS
    assert rows_of(project, "a.json", content.replace("\n", "\r")) == ROWS


def test_an_index_or_a_key_that_means_something_becomes_a_field(project):
    frame = pd.DataFrame({"body": ["One", "Two"]}, index=["a1", "a2"])
    for orient, field in (("columns", "index"), ("split", "index"), ("index", "id")):
        rows = rows_of(project, "a.json", frame.to_json(orient=orient), text="body", id=field)
        assert rows == [{field: "a1", "text": "One"}, {field: "a2", "text": "Two"}]
        assert list(project.samples()) == ["a1", "a2"]
    keyed = {"k": {"id": 5, "text": "One"}}
    assert rows_of(project, "a.json", json.dumps(keyed)) == [{"id": 5, "text": "One"}]
    assert project.show()[0]["__key__"] == "k"
    assert rows_of(project, "a.json", json.dumps({"v": 1, "data": keyed}), records="data.*") == [keyed["k"]]


@pytest.mark.parametrize(
    ("value", "source", "texts"),
    [
        ({"text": ["a", "b"], "n": [1, 2]}, {}, ["a", "b"]),
        ({"question": ["a"], "answer": ["b"]}, {}, ["Question: a\nAnswer: b"]),
        ({"question": {"0": "a"}, "answer": {"0": "b"}}, {}, ["Question: a\nAnswer: b"]),
        ({"messages": [{"role": "assistant", "content": "b"}]}, {}, ["Answer: b"]),
        ({"meta": {"text": "inner"}, "text": "outer"}, {}, ["outer"]),
        ({"doc": {"body": "a"}, "meta": {"body": "b"}}, {"text": "doc.body"}, ["a"]),
    ],
    ids=range(6),
)
def test_one_object_is_a_table_only_if_it_is_no_record(project, value, source, texts):
    assert [row["text"] for row in rows_of(project, "a.json", json.dumps(value), **source)] == texts


@pytest.mark.parametrize("orient", ["index", "columns"])
@pytest.mark.parametrize(
    ("keys", "other_columns"),
    [
        (["apple", "text", "zebra"], {}),
        (["apple", "question", "zebra"], {}),
        (["apple", "text", "zebra"], {"n": 1}),
    ],
)
def test_a_key_may_be_the_name_of_a_field(project, orient, keys, other_columns):
    frame = pd.DataFrame({"text": [f"About {key}" for key in keys], **other_columns}, index=keys)
    key_field = "id" if orient == "index" else "index"
    expected = [{key_field: key, "text": f"About {key}", **other_columns} for key in keys]
    assert rows_of(project, "a.json", frame.to_json(orient=orient)) == expected


def test_a_few_wide_records_are_read_by_id_though_one_is_called_as_the_text(project):
    keyed = {key: {"body": key, "n": 1, "m": 2} for key in ("apple", "body")}
    assert [row["text"] for row in rows_of(project, "a.json", json.dumps(keyed), text="body")] == ["apple", "body"]


def test_a_line_of_json_lines_is_never_a_table(project):
    content = json.dumps({"text": ["a", "b"]}) + "\n" + json.dumps({"text": "c"})
    assert rows_of(project, "a.jsonl", content) == [{"text": "c"}]
    assert rows_of(project, "a.jsonl", content, piece_size="10B") == [{"text": "c"}]


def test_half_of_a_surrogate_pair_is_replaced_and_counted(project, both_kernels):
    rows = [
        {"text": "😀 and \\ud800 stay"},
        {"text": "a\ud800b"},
        {"text": "c", "title\udc00": ["\ud83d😀"]},
        {"messages": json.dumps([{"role": "assistant", "content": "d\ud800"}])},
    ]
    read = rows_of(project, "a.jsonl", rows)
    assert [row["text"] for row in read] == ["😀 and \\ud800 stay", "a\ufffdb", "c", "Answer: d\ufffd"]
    assert read[2]["title\ufffd"] == ["\ufffd😀"]
    assert project.warnings() == ["web: in 3 rows, half of a surrogate pair became U+FFFD, as at data/a.jsonl:2."]


@pytest.mark.parametrize("text", ["def f():\n\treturn 1", 'He said "a"\nb\tc', "a\tb", "a\n\tb\n\tc"])
def test_a_quoted_tsv_cell_with_tabs_is_one_cell(project, both_kernels, text):
    rows = [{"id": "1", "text": "Plain"}, {"id": "2", "text": text}, {"id": "3", "text": "Last"}]
    assert rows_of(project, "a.tsv", pd.DataFrame(rows).to_csv(sep="\t", index=False)) == rows
    assert project.warnings() == []


@pytest.mark.parametrize(
    ("second_line", "row_count", "reading"), [("Bob\t3", 1, "read as one cell"), ("2\tHe is 6", 2, "read as a row")]
)
def test_quotes_that_could_be_stray_are_warned_of_until_the_recipe_says(
    project, both_kernels, second_line, row_count, reading
):
    content = f'id\ttext\n1\t"Hi\n{second_line}"\n'
    assert len(rows_of(project, "a.tsv", content)) == row_count
    [warning] = project.warnings()
    assert all(words in warning for words in ("data/a.tsv:2", reading, "source.quotes"))
    assert rows_of(project, "a.tsv", content, quotes=True) == [{"id": "1", "text": f"Hi\n{second_line}"}]
    assert project.warnings() == []
    assert len(rows_of(project, "a.tsv", content, quotes=False)) == 2


def test_no_repeated_column_of_a_csv_file_is_lost(project):
    [row] = rows_of(project, "a.csv", "text,a 4,a,a\nw,x,y,z\n")
    assert sorted(row.values()) == ["w", "x", "y", "z"]


@pytest.mark.parametrize("format", ["parquet", "csv", "ipc"])
def test_the_folders_of_a_partitioned_table_give_their_columns(project, format):
    rows = [
        {"y": "1", "lang": "de/AT", "month": "01", "text": "eins"},
        {"y": "1", "lang": "en", "month": "12", "text": "two"},
        {"y": "0", "lang": None, "month": "12", "text": "?"},
    ]
    table = pa.Table.from_pylist(rows)
    ds.write_dataset(
        table, project.folder / "data", format=format, partitioning=["lang", "month"], partitioning_flavor="hive"
    )
    project.recipe({"web": {"source": "data"}}, partitions=1)
    project.build()
    published = [sample["json"] | {"text": sample["txt"]} for sample in project.samples().values()]
    assert sorted(published, key=lambda row: row["text"]) == [rows[2], rows[0], rows[1]]
    project.dataset(filter=[{"field": {"name": "month", "max_value": 6}}])
    project.build()
    assert project.texts() == ["eins"]
    project.dataset({"path": "data", "label": "y", "numeric": "month", "categorical": "lang"}, vocabulary={})
    project.build()
    found = sorted((row["sparse"], row["dense"]) for row in project.show("--stage", "ingest"))
    assert found == [([""], [12]), (["de/AT"], [1]), (["en"], [12])]


def test_a_rows_own_value_comes_before_its_folders(project):
    project.write("data/lang=en/b.parquet", as_parquet(pa.table({"text": ["c"]})))
    rows = rows_of(project, "lang=en/a.jsonl", [{"text": "a", "lang": "fr"}, {"text": "b", "lang": None}])
    assert [row["lang"] for row in rows] == ["fr", "en", "en"]


def test_path_fields_take_values_from_any_layout(project):
    project.write("data/CC-2024-10/segments/7/a.jsonl", [{"text": "a"}, {"text": "b", "dump": "own"}])
    project.write("data/CC-2024-18/segments/8/a.parquet", as_parquet(pa.table({"text": ["c"]})))
    project.write("data/CC-2024-22/segments/9/a.jsonl", [{"text": "d"}])
    project.dataset({"path": "data", "path_fields": {"dump": r"CC-\d+-\d+", "segment": r"segments/(\d+)"}})
    project.build()
    found = [(row["dump"], row["segment"]) for row in project.show()]
    assert found == [("CC-2024-10", "7"), ("own", "7"), ("CC-2024-18", "8"), ("CC-2024-22", "9")]
    project.dataset({"path": "data", "path_fields": {"dump": r"CC-\d+-(\d+)"}})
    project.build()
    assert [row["dump"] for row in project.show()] == ["10", "own", "18", "22"]


def test_path_fields_say_why_they_find_nothing(project):
    project.write("data/CC-10/a.jsonl", [{"text": "a"}])
    project.dataset({"path": "data", "path_fields": {"dump": "CC-2."}})
    with pytest.raises(UserError, match=r'finds no "dump" in "data/CC-10/a.jsonl". Change its pattern'):
        project.build()
    project.dataset({"path": f"{project.folder}/data/CC-10", "path_fields": {"dump": "CC-1."}})
    with pytest.raises(UserError, match=r"write a \* in that folder's name"):
        project.build()
    project.dataset({"path": f"{project.folder}/data/CC-10*/*", "path_fields": {"dump": "CC-1."}})
    project.build()
    assert project.show()[0]["dump"] == "CC-10"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"path_fields": {"dump": "("}}, "cannot be used"),
        ({"path_fields": {"dump": "(a)(b)"}}, "several groups"),
        ({"path_fields": {"dump": "a"}, "keep_fields": ["url"]}, "Add it to keep_fields"),
        ({"path_fields": {"dump": "a"}, "numeric": ["price"]}, "Add it to keep_fields"),
        ({"path_fields": {"dump": "a"}, "format": "criteo"}, "no further fields"),
    ],
)
def test_path_fields_that_cannot_work_are_refused(project, settings, message):
    project.dataset({"path": "data", **settings})
    assert message in project.cli("check").err


def test_compressed_parts_of_a_sample_are_unpacked(project):
    members = {
        "a.txt.gz": gzip.compress(b"A red block"),
        "a.json.zst": zstd(b'{"n": 1}'),
        "a.png.gz": gzip.compress(image(2)),
    }
    members |= {"a.nii.gz": gzip.compress(b"scan", mtime=0), "b.txt.gz": gzip.compress(b"cut")[:-6]}
    assert rows_of(project, "a.tar", tar(members), id="__key__") == [{"n": 1, "text": "A red block"}]
    assert (parts(project)["a.png"], parts(project)["a.nii.gz"]) == (image(2), members["a.nii.gz"])
    assert project.show("--rejected")[0]["_reason"].startswith('"b.txt.gz": the gzip data is cut short')
    with pytest.raises(UserError, match=r'an archive of files such as "part-0.json.gz"'):
        rows_of(project, "a.tar", tar({"part-0.json.gz": gzip.compress(b'{"text": "a"}\n{"text": "b"}\n')}))


def test_a_reader_of_ones_own_can_give_arrays(project):
    code = "import json, numpy\ndef read(file):\n    for row in map(json.loads, file):\n"
    project.write("array_reader.py", code + "        yield row | {'mask': numpy.array(row['mask'], 'uint8')}\n")
    rows = [{"tokens": [1, 2], "mask": [0, 1], "n": 1}, {"tokens": "x", "mask": []}, {"tokens": [0.5], "mask": [1]}]
    project.write("data/a.jsonl", [*rows, {"tokens": [], "mask": []}])
    project.dataset({"path": "data", "format": "array_reader:read", "arrays": ["tokens", "mask"]})
    project.build()
    first, last = project.samples().values()
    assert (first["tokens.npy"].tolist(), first["mask.npy"].dtype, first["json"]) == ([1, 2], "uint8", {"n": 1})
    assert last["tokens.npy"].size == 0
    assert [row["_reason"][:28] for row in project.show("--rejected")] == [
        '"tokens" is not a list of nu',
        '"tokens" does not fit int64,',
    ]
