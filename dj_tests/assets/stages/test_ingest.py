import gzip
import json
import re
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dj_assets.io.json_scan import parse_block
from dj_assets.io.options import TEXT_SETTING, ReadOptions
from dj_resources.errors import UserError
from dj_tests import THOROUGH
from dj_tests.loaders import energon, plain
from dj_tests.project import docs

LINES = "".join(json.dumps(doc) + "\n" for doc in docs("a", 200)).encode()
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "a", 'é"']), inner),
    max_leaves=6,
)
EDITS = st.lists(
    st.tuples(st.integers(0, 200), st.integers(0, 2), st.sampled_from([*'{}[]",:\\ue0-.N \t\0', ""])), max_size=2
)


@settings(
    max_examples=5000 if THOROUGH else 400, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(st.dictionaries(st.text(max_size=3), VALUES, max_size=3), st.text(), st.booleans(), EDITS)
def test_the_scanner_agrees_with_pythons_parser(both_kernels, fields, text, only_ascii, edits):
    line = json.dumps({**fields, "text": text, "last": 1}, ensure_ascii=only_ascii)
    for at, length, replacement in edits:
        line = line[: at % len(line)] + replacement + line[at % len(line) + length :]
    parsed = parse_block(line.encode() + b'\n{"text": "next"}\n', ReadOptions(named={"text": TEXT_SETTING}))
    *texts, following = parsed.columns["text"].to_pylist()
    assert following == "next"
    try:
        expected = json.loads(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(json.loads(line), ensure_ascii=False)))
        content = expected.pop("text", None)
        assert content is None or content.encode() is not None
    except (ValueError, AttributeError, TypeError):
        assert (texts, len(parsed.unreadable)) == ([], 1)
    else:
        assert texts == [content]
        assert json.dumps(json.loads(parsed.other_fields[0].as_py())) == json.dumps(expected)


@pytest.mark.parametrize("piece_size", ["1MB", "300B", "31B"])
@pytest.mark.parametrize(
    "content",
    [
        LINES[:3000].rpartition(b"\n")[0],
        b"\xef\xbb\xbf" + LINES[:3000].rpartition(b"\n")[0].replace(b"\n", b"\r\n \r\n"),
        gzip.compress(LINES[:1000], mtime=0) + gzip.compress(LINES[1000:3000].rpartition(b"\n")[0], mtime=0),
    ],
    ids=["no final newline", "bom, crlf and blank lines", "gzip in two members, under a plain name"],
)
def test_ordinary_files_give_the_same_rows_however_they_are_cut(project, content, piece_size):
    project.write("data/a.jsonl", content)
    project.dataset({"path": "data", "piece_size": piece_size})
    project.build()
    assert project.texts() == [doc["text"] for doc in docs("a", LINES[:3000].count(b"\n"))]


def test_a_document_longer_than_a_batch_arrives_whole(project):
    project.write("data/a.jsonl.gz", gzip.compress(json.dumps({"text": "é" * 300_000}).encode() + b"\n" + LINES))
    project.dataset(compute={"memory": "1MB"})
    project.build()
    assert project.texts() == ["é" * 300_000, *(doc["text"] for doc in docs("a", 200))]


def test_other_fields_arrive_as_they_came(project):
    rows = [{"n": 2**70, "m": {"text": "inner"}, "body": "a"}, {"body": "b", "n": "007", "late": []}]
    project.write("data/a.jsonl", rows)
    project.dataset({"path": "data", "text": "body"})
    project.build()
    assert [sample["json"] | {"body": sample["txt"]} for sample in project.samples().values()] == rows


def test_unreadable_lines_are_set_aside_with_file_line_and_cause(project, both_kernels):
    bad = [b'{"text": "cut', b"[1]", b'{"text": 5}', b'{"other": 1}', b'{"text": "\xff"}']
    project.write("data/a.jsonl", LINES + b"\n".join([*bad, b'{"a":' + b"[" * 300]) + b"\n" + LINES)
    project.dataset({"path": "data", "piece_size": "5kB"})
    [warning] = project.build()["web/ingest"].warnings
    assert "6 unreadable rows set aside" in warning
    assert [(row["_file"], row["_line"], row["_reason"]) for row in project.show("--rejected")] == [
        ("data/a.jsonl", 201, "not valid JSON: Unterminated string starting at column 10"),
        ("data/a.jsonl", 202, "not a JSON object"),
        ("data/a.jsonl", 203, '"text" is not a string'),
        ("data/a.jsonl", 204, 'no field "text"'),
        ("data/a.jsonl", 205, "not UTF-8 (for Windows-1252 or another encoding, set source.encoding)"),
        ("data/a.jsonl", 206, "nested more than 256 deep"),
    ]
    assert len(project.show()) == 400


@pytest.mark.parametrize(
    ("content", "source", "message"),
    [
        (gzip.compress(LINES)[:-30], {}, "the gzip data is cut short or damaged"),
        (gzip.compress(LINES)[:-8] + bytes(8), {}, "the gzip data is cut short or damaged"),
        (b"PAR1\x15 and no more", {}, "the file is cut short or damaged"),
        (b'[{"text": "a"},\n{"text": "b"}', {}, "cut short or damaged: the array is not closed"),
        (b"0\t1\t2\n", {}, "set source.format: criteo"),
        (LINES.decode().encode("utf-16-le"), {}, "For UTF-16 without a BOM"),
        (LINES, {"format": "parquet"}, "this is not parquet"),
        (LINES, {"id": "url"}, 'no field "url". It has "text". Set source.id.'),
        (LINES + b"{\n" * 30, {}, ":201: not valid JSON.*30 of 230 rows are unreadable"),
        (LINES + b"{\n", {"max_unreadable": 0}, "1 of 201 rows are unreadable"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_read_is_named(project, content, source, message):
    project.write("data/a", content)
    project.dataset({"path": "data", **source})
    with pytest.raises(UserError, match=f"data/a.*{message}"):
        project.build()
    assert not list((project.out / ".work/tmp").glob("*"))


def test_ids_become_keys_that_both_loaders_keep_and_that_can_be_undone(project):
    ids = [
        "a.b",
        "a%2Eb",
        "../up",
        "line\nbreak",
        "日本語",
        "x" * 96,
        "x" * 97,
        "https://e.org/" + "é." * 300,
        7,
        2**70,
    ]
    project.write("data/a.jsonl", [{"id": each, "text": str(each)} for each in ids])
    project.dataset({"path": "data", "id": "id"})
    project.build()
    expected = {str(each): str(each) for each in ids}
    assert {unquote(sample["__key__"]): sample["txt"] for sample in plain(project.shards())} == expected
    assert {unquote(sample.__key__): sample.text for sample in energon(project.out / "web.yaml")} == expected


def test_a_repeated_id_names_both_places_before_a_model_is_asked(project, model):
    project.write("data/a.jsonl", [{"id": n, "text": "x" * 50} for n in range(100)])
    project.write("data/b.jsonl", [{"id": "new", "text": "y"}, {"id": 77, "text": "z"}])
    web = {"source": {"path": "data", "id": "id", "piece_size": "1kB"}, "qa": {"model": "m"}}
    project.recipe({"web": web}, models={"m": model.settings})
    assert '"77" is the id at both data/a.jsonl:78 and data/b.jsonl:2.' in project.cli("run").err
    assert not model.passages


def test_parquet_is_cut_by_row_groups_and_keeps_its_other_columns(project):
    rows = [doc | {"n": 2**60 + n, "meta": {"tags": ["a"], "raw": b"\xff"}} for n, doc in enumerate(docs("a", 100))]
    rows[50]["text"] = None
    pq.write_table(pa.Table.from_pylist(rows), project.write("data/a.parquet", b""), row_group_size=10)
    project.dataset({"path": "data", "piece_size": "2kB"})
    assert sum(bool(result.rows) for result in project.build()["web/ingest"].results.values()) > 2
    assert [(row["_line"], row["text"], row["n"], row["meta"]["raw"]) for row in project.show()] == [
        (line, row["text"], row["n"], "/w==") for line, row in enumerate(rows, 1) if row["text"]
    ]
    assert [row["_line"] for row in project.show("--rejected")] == [51]
