"""Each format gives the rows that JSON Lines gives, however it is packed and whatever it is called."""

import bz2
import csv
import datetime
import decimal
import gzip
import io
import json
import lzma
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dj_resources.errors import UserError
from dj_tests.project import docs

ROWS = [{"id": f"{n:03}", "text": f'Café {n}, "quoted"; with [brackets]\nand a second line\\'} for n in range(12)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def as_csv(rows, **dialect):
    writer = csv.DictWriter(out := io.StringIO(), rows[0], **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def as_parquet(table):
    pq.write_table(table, out := io.BytesIO())
    return out.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def in_two(compress, text):
    return compress(text.encode()[:100]) + compress(text.encode()[100:])


def rows_of(project, name, content, **source):
    project.write(f"data/{name}", content)
    project.dataset({"path": "data", **source})
    project.build()
    return [{key: value for key, value in row.items() if key[0] != "_"} for row in project.show()]


SAME = {
    "array.json": json.dumps(ROWS),
    "indented.jsonl": "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "objects.json": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "joined.jsonl": "\ufeff" + LINES.replace("}\n", "}\n\ufeff"),
    "mac.jsonl": LINES.replace("\n", "\r"),
    "lines.txt": LINES,
    "lines.csv": LINES,
    "utf16.jsonl": LINES.encode("utf-16"),
    "a.jsonl.zst": in_two(zstd, LINES),
    "a.jsonl.bz2": in_two(bz2.compress, LINES),
    "xz.jsonl": in_two(lzma.compress, LINES) + bytes(4),
    "plain.jsonl.gz": LINES,
    "a.csv": as_csv(ROWS),
    "a.tsv": as_csv(ROWS, delimiter="\t").encode("utf-16"),
    "semicolons.csv": "sep=;\nExport of May;\n;\n" + as_csv(ROWS, delimiter=";").replace("text", " TEXT ") + ";\n\n",
    "mac.csv": as_csv(ROWS, lineterminator="\r").removesuffix("\r"),
    "csv.txt": as_csv(ROWS),
    "a.csv.gz": in_two(gzip.compress, as_csv(ROWS, quoting=csv.QUOTE_ALL)),
    "parquet.bin": as_parquet(pa.Table.from_pylist(ROWS).rename_columns(["id", "Text"])),
    "a.parquet.gz": gzip.compress(as_parquet(pa.Table.from_pylist(ROWS))),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_rows_whole_or_cut(project, name):
    assert rows_of(project, name, SAME[name]) == ROWS
    assert rows_of(project, name, SAME[name], piece_size="130B") == ROWS


def test_many_files_of_all_kinds_in_one_pack_keep_their_own_lines(project, both_kernels):
    for name, content in SAME.items():
        project.write(f"data/{name}", content)
    project.write("data/.DS_Store", b"\0\1")
    project.write("data/empty [1] данные.csv", "")
    project.recipe({"web": {"source": "data"}}, partitions=1)
    project.build()
    rows = project.show()
    assert [row["text"] for row in rows] == [row["text"] for row in ROWS] * len(SAME)
    assert len({row["_key"] for row in rows}) == len(rows)
    last = {row["_file"].removeprefix("data/"): row["_line"] for row in rows}
    assert [last[name] for name in ("lines.txt", "a.csv", "semicolons.csv", "indented.jsonl")] == [12, 24, 27, 46]


CELLS = st.text('a,;"\n\r\\ é\t\x01', max_size=6)


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8), st.sampled_from(",;\t"), st.integers(20, 90))
def test_csv_agrees_with_pythons_writer_wherever_it_is_cut(project, both_kernels, cells, delimiter, size):
    rows = [{"n": str(n), "text": text, "other": other} for n, (text, other) in enumerate(cells)]
    assert rows_of(project, "a.csv", as_csv(rows, delimiter=delimiter), piece_size=size) == rows


def test_bad_csv_rows_are_set_aside_and_the_rest_are_read(project, both_kernels):
    content = 'id,text\n1,"two\nlines"\n2,too,many\n3,"open\n4,fine "here",\nid,text\n5\n6,"last'
    rows = rows_of(project, "a.csv", content, piece_size="20B")
    assert rows == [{"id": "1", "text": "two\nlines"}, {"id": "4", "text": 'fine "here"'}]
    assert [(row["_line"], row["_reason"]) for row in project.show("--rejected")] == [
        (4, "3 cells, where the header has 2"),
        (5, "a quote is not closed"),
        (7, "the header again"),
        (8, "1 cell, where the header has 2"),
        (9, "a quote is not closed"),
    ]


def test_a_tsv_without_header_or_quoting(project):
    content = '1\t"Well," he said\n2\t"one\n3\ttwo"\n'
    rows = rows_of(project, "a.tsv", content, header=["id", "text"], quotes=False)
    assert [row["text"] for row in rows] == ['"Well," he said', '"one', 'two"']


@pytest.mark.parametrize(
    ("name", "content", "source", "texts"),
    [
        ("a.csv", 'instruction,output\nList,"a\ntext\nb"\n', {}, ["Question: List\nAnswer: a\ntext\nb"]),
        ("a.csv", 'id,text,"note\n1,a,x\n2,b,y\n', {}, ["a", "b"]),
        ("a.csv", '"Best of\nid,text\n1,a\n', {}, ["a"]),
        ("a.csv", "Reviews, March\nid,text\n1,a\n", {}, ["a"]),
        ("a.csv", "text\none, text, two\nthree, or, four\n", {}, ["one, text, two", "three, or, four"]),
        ("a.csv", "ID,Text\n1,a\n\ufeffID,Text\n2,b\n", {}, ["a", "b"]),
        ("a.csv", 'id,text\n1,"a \\"b\\"\nc, d\\\\"\n', {"backslashes": True}, ['a "b"\nc, d\\']),
        ("a.csv", ",,\n,,\n", {"header": ["a", "text"]}, []),
        ("a.csv", "text\ncafé\n", {"encoding": "windows-1252"}, ["café"]),
        ("a.tsv", 'id\ttext\n1\t"Hi\n2\tb\n3\tHe is 6"\n', {}, ['"Hi', "b", 'He is 6"']),
        ("a.txt", "Title\nid\ttext\n1\ta\n2\tb\tc\n3\tz\n", {}, ["a", "z"]),
        ("a.txt", "Call, text, or write\nDay, or night, always", {}, ["Call, text, or write\nDay, or night, always"]),
        ("a.txt", "PAR1 is a gene", {}, ["PAR1 is a gene"]),
        ("a.md", '{\n "title": "x"\n}\n# Hi', {}, ['{\n "title": "x"\n}\n# Hi']),
        ("a.jsonl", '[INFO] start\n{"text": "a"}\n', {}, ["a"]),
        ("a.jsonl", '{"text": "a\n"}\n{"text": "b"}\n{"text": "c"}\n', {}, ["b", "c"]),
        ("a.json", '[{"text": "a", {"text": "b"}, {"text": "c"}}, {"text": "d"}]', {}, ["b", "c", "d"]),
        ("a.txt", b"caf\xe9", {"max_unreadable": 0.1}, []),
        ("a.jsonl", '{"text": "a"}\n' * 20 + "{cut", {"max_unreadable": 0.1, "piece_size": 280}, ["a"] * 20),
    ],
    ids=range(19),
)
def test_files_that_could_be_taken_for_something_else(project, both_kernels, name, content, source, texts):
    assert [row["text"] for row in rows_of(project, name, content, **source)] == texts


def test_a_name_that_no_row_has_is_reported(project):
    rows_of(project, "a.jsonl", LINES, text=["text", "bdoy"], keep_fields=["id", "ulr"])
    assert [warning.split('"')[1] for warning in project.warnings()] == ["bdoy", "ulr"]
    with pytest.raises(UserError, match='no field "body"'):
        rows_of(project, "a.jsonl", LINES, text="body", piece_size=200)


def test_a_csv_table_gets_a_vocabulary(project):
    project.write("data/a.csv", "Clicked;Age;Zip Code\n1;30;007\n0;;7\n")
    source = {"path": "data", "label": "clicked", "numeric": "age", "categorical": "zip_code"}
    project.dataset(source, vocabulary={})
    project.build()
    rows = project.show("--stage", "ingest")
    assert [(row["label"], row["dense"], row["sparse"]) for row in rows] == [(1, [30], ["007"]), (0, [None], ["7"])]


def test_another_encoding_is_named_and_never_guessed(project):
    with pytest.raises(UserError, match=r"a.csv:2: not UTF-8 \(for Windows-1252.*source.encoding"):
        rows_of(project, "a.csv", as_csv(ROWS).encode("cp1252"))
    assert rows_of(project, "a.csv", as_csv(ROWS).encode("cp1252"), encoding="windows-1252") == ROWS


def test_text_files_are_documents_or_lines(project):
    project.write("data/b.txt", "{braces} and, commas\r\n\r\nsecond\r\n".encode("utf-16"))
    assert rows_of(project, "a.md", "\ufeff[a link](x)\n") == [
        {"path": "data/a.md", "text": "[a link](x)\n"},
        {"path": "data/b.txt", "text": "{braces} and, commas\n\nsecond\n"},
    ]
    rows_of(project, "a.md", 'one "1"\ntwo', format="lines", piece_size="5B")
    lines = [(1, 'one "1"'), (2, "two"), (1, "{braces} and, commas"), (3, "second")]
    assert [(row["_line"], row["text"]) for row in project.show()] == lines


def test_a_readme_beside_files_of_rows_gets_a_warning(project):
    project.write("data/README.md", "About")
    rows_of(project, "a.jsonl", LINES)
    assert "data/README.md is read as one document" in project.warnings()[0]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_nested_and_joined_texts_leave_no_copy_and_keep_fields_keeps_only_those(project, name):
    rows = [
        {"title": "T", "doc": {"body": "b", "key": 2**60 + 1, "url": "u"}, "n": 1},
        {"title": None, "doc": {"body": "c", "key": 7, "url": "v"}, "n": 2},
    ]
    content, source = as_parquet(pa.Table.from_pylist(rows)) if "parquet" in name else rows, {"id": "doc.key"}
    assert rows_of(project, name, content, text=["title", "doc.body"], **source) == [
        {"text": "T\n\nb", "n": 1, "doc": {"key": 2**60 + 1, "url": "u"}},
        {"text": "c", "n": 2, "doc": {"key": 7, "url": "v"}},
    ]
    assert list(project.samples()) == [str(2**60 + 1), "7"]
    kept = rows_of(project, name, content, text="doc.body", keep_fields=["doc.url", "n"], **source)
    assert kept == [{"text": "b", "n": 1, "doc": {"url": "u"}}, {"text": "c", "n": 2, "doc": {"url": "v"}}]


def test_records_inside_one_object(project):
    content = json.dumps({"data": [{"pages": ROWS[:5]}, {"pages": ROWS[5:]}]})
    with pytest.raises(UserError, match=r'no field "text". It has "data".*source.records'):
        rows_of(project, "a.json", content)
    assert rows_of(project, "a.json", content, records="data.pages") == ROWS


def test_parquet_columns_of_any_type_arrive(project):
    columns = {
        "text": ["a"],
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64())),
        "price": [decimal.Decimal("1.50")],
        "day": [datetime.date(2024, 5, 1)],
        "nothing": pa.nulls(1),
        "empty": pa.array([[]], pa.list_(pa.null())),
        "kind": pa.array(["x"]).dictionary_encode(),
        "at": pa.array([0], pa.timestamp("s", "+05:30")),
        "half": pa.array([1.5], pa.float16()),
    }
    assert rows_of(project, "a.parquet", as_parquet(pa.table(columns))) == [
        {"text": "a", "map": {"k": 1}, "price": "1.50", "day": "2024-05-01", "nothing": None, "empty": [], "kind": "x"}
        | {"half": 1.5, "at": "1970-01-01 05:30:00+05:30"}
    ]


def test_a_reader_of_ones_own_gets_unpacked_bytes_and_its_code_is_watched(project):
    code = (
        "def read(file):\n    for line in file:\n        yield dict(text=line.decode().strip(), n=1//len(line[1:]))\n"
    )
    project.write("own_reader.py", code)
    rows = rows_of(project, "a.gz", gzip.compress(b"x\ny\n"), format="own_reader:read")
    assert (rows, project.computed()) == ([{"text": "x", "n": 1}, {"text": "y", "n": 1}], {})
    project.write("own_reader.py", code.replace("strip()", "strip().upper()"))
    project.build()
    assert project.texts() == ["X", "Y"]
    with pytest.raises(UserError, match=r"a.gz: at record 2, own_reader:read raised ZeroDivisionError at .*py:3"):
        rows_of(project, "a.gz", b"x\n\n", format="own_reader:read")


def test_a_chained_url_reads_inside_a_zip(project):
    with zipfile.ZipFile(project.folder / "all.zip", "w") as archive:
        archive.writestr("in/a.jsonl", LINES)
        archive.writestr("in/b.txt", "not this")
    project.dataset("zip://in/*.jsonl::all.zip")
    project.build()
    assert project.texts() == [row["text"] for row in ROWS]


@pytest.mark.parametrize("compress", [gzip.compress, zstd, bz2.compress, lzma.compress])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"\1" + data[1:]], ids=["cut", "second frame"])
def test_a_damaged_archive_fails_and_the_published_version_stays(project, compress, damage):
    rows_of(project, "a.gz", whole := compress(LINES.encode()))
    published = project.published()
    with pytest.raises(UserError, match=r"data/a.gz: the \w+ data is cut short or damaged"):
        rows_of(project, "a.gz", whole + damage(whole))
    assert project.published() == published


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "<!DOCTYPE html><p>Not found", "a web page, as a failed download leaves"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.epub", b"PK\x03\x04....", "zip archive"),
        ("a.csv", "id,body\n1,x\n", 'no field "text". It has "id", "body". Set source.text.'),
        ("a.csv", ",type,content\n0,text,hello\n", 'no field "text". It has "column 1", "type", "content"'),
        ("a.csv", 'id,text\n1,"a \\"b\\" c"\n', "Set source.backslashes: true"),
        ("a.json", '[{"text": "a},\n{"text": "b"}]', "the string on line 1 is not closed"),
        ("a.jsonl", "{" + "x" * 3000, "a line is over"),
        ("a.json", '[{"text": "' + "x" * 3000, "one value is over"),
        ("a.txt", "x" * 3000, "this document is over"),
        ("a.zst", zstd(json.dumps(docs("a", 1)[0]).encode() + b"\n" * 10**6), "over 500 times its size"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_named(project, monkeypatch, name, content, message):
    monkeypatch.setattr("dj_assets.io.source_stream.MAX_RECORD_BYTES", 2000)
    monkeypatch.setattr("dj_assets.io.decompression.ALWAYS_ALLOWED_BYTES", 2000)
    with pytest.raises(UserError, match=f"data/{name}: .*{message}"):
        rows_of(project, name, content)


def test_arrow_streams_may_be_joined_and_may_not_stop_between_batches(project):
    table, sink = pa.Table.from_pylist(ROWS), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=5)
        unfinished = sink.getvalue()
    project.write("data/a.arrow", sink.getvalue() * 2)
    project.dataset()
    project.build()
    assert project.texts() == [row["text"] for row in ROWS] * 2
    project.write("data/a.arrow", unfinished)
    with pytest.raises(UserError, match=r"data/a.arrow: the file is cut short"):
        project.build()


@pytest.mark.parametrize("encoding", ["utf-16", "windows-1252"])
def test_a_character_that_the_encoding_lacks_costs_only_its_line(project, encoding):
    invalid = {"utf-16": "\ud800", "windows-1252": "\udc81"}[encoding]
    errors = {"utf-16": "surrogatepass", "windows-1252": "surrogateescape"}[encoding]
    content = f"café\nb{invalid}d\nlast".encode(encoding, errors)
    assert rows_of(project, "a.txt", content, format="lines", encoding=encoding) == [{"text": "café"}, {"text": "last"}]
    assert [row["_line"] for row in project.show("--rejected")] == [2]
