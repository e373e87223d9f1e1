"""Evaluation sets and lists may have any format, compression and byte order mark that a source may have."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import tarfile

import docx
import pyarrow as pa
import pytest

from dj_assets.filters.lists import strings_in
from dj_assets.io.format_table import FORMATS
from dj_assets.io.options import ReadOptions
from dj_assets.io.source_stream import SourceStream
from dj_assets.settings import RecipeError
from dj_resources.errors import UserError
from dj_tests.assets.filters.list_reading import read_records, read_words
from dj_tests.assets.stages.test_documents import archive, pdf
from dj_tests.assets.stages.test_formats import ROWS, SAME, as_csv, as_parquet, zstd
from dj_tests.assets.stages.test_spreadsheets import workbook

QUESTION = "A farmer has seventeen sheep and all but nine run away, so how many sheep are left in the field?"
COMPRESSORS = {"gz": gzip.compress, "xz": lzma.compress, "bz2": bz2.compress, "zst": zstd}


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def as_arrow(rows):
    table = pa.Table.from_pylist(rows)
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def as_tar(members):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(as_bytes(content))
            tar.addfile(info, io.BytesIO(as_bytes(content)))
    return sink.getvalue()


def as_docx(text):
    document = docx.Document()
    document.add_paragraph(text)
    sink = io.BytesIO()
    document.save(sink)
    return sink.getvalue()


def file_of_each_format(text):
    rows = [{"n": "1", "text": text}]
    return {
        "a.jsonl": json.dumps(rows[0]),
        "a.json": json.dumps(rows),
        "a.csv": as_csv(rows, delimiter=";"),
        "a.tsv": as_csv(rows, delimiter="\t"),
        "a.parquet": as_parquet(pa.Table.from_pylist(rows)),
        "a.arrow": as_arrow(rows),
        "a.txt": text,
        "a.html": f"<html><body><article><p>{text}</p></article></body></html>",
        "a.pdf": pdf(text),
        "a.docx": as_docx(text),
        "a.xlsx": workbook(Sheet=[["n", "text"], [1, text]]),
        "a.warc.gz": archive(("response", b"", "301 Moved", []), ("conversion", text.encode())),
        "a.tar": as_tar({"1.txt": text, "1.json": "{}"}),
    }


def texts_of(name, content, *fields):
    """Each string of an evaluation set that is not empty, with its place."""
    records = read_records(name, as_bytes(content), fields)
    return [(place, text) for place, value in records for text in strings_in(value, fields) if text]


def test_every_format_that_is_detected_in_a_source_is_read():
    files = {name: as_bytes(content) for name, content in file_of_each_format(QUESTION).items()}
    detected = {SourceStream.of_bytes(name, content, ReadOptions()).format for name, content in files.items()}
    assert detected == FORMATS.keys() - {"criteo", "lines"}
    for name, content in files.items():
        assert QUESTION in [text for _, text in texts_of(name, content)], name
        assert QUESTION in read_words([(name, content)], "all"), name


@pytest.mark.parametrize("name", SAME)
def test_each_variant_of_a_source_gives_its_texts(name):
    assert [text for _, text in texts_of(name, SAME[name], "text")] == [row["text"] for row in ROWS]


@pytest.mark.parametrize("ending", COMPRESSORS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_every_compression_and_byte_order_mark(ending, encoding):
    content = COMPRESSORS[ending]("# Ours\r\ncafé\r\n混蛋".encode(encoding))
    assert read_words([(f"words.txt.{ending}", content)], "all") == ["café", "混蛋"]


@pytest.mark.parametrize("fields", [[], "question"])
def test_a_compressed_csv_with_semicolons_decontaminates(project, fields):
    project.write("eval.csv.xz", lzma.compress(f'id;question\r\n1;"Why; why?"\r\n2;{QUESTION}\r\n'.encode()))
    texts = [f"Try this: {QUESTION}", "Nothing here."]
    assert project.sift(texts, {"decontaminate": {"against": "eval.csv.xz", "fields": fields}}) == texts[1:]
    [rule] = json.loads(project.cli("explain", "data/a.jsonl:1", "--json").out)["stages"][1]["rules"]
    assert rule["signals"]["source"] == "eval.csv.xz:3"


def test_words_and_sites_come_from_structured_files(project):
    project.write("words.parquet", as_parquet(pa.table({"word": ["darn"]})))
    project.write("sites.json.zst", zstd(b'["spam.example"]'))
    rows = [{"text": "darn it"}, {"text": "buy", "url": "https://spam.example/a"}, {"text": "fine"}]
    rules = [{"flagged_words": {"file": "words.parquet"}}, {"url_blocklist": {"file": "sites.json.zst"}}]
    assert project.sift(rows, *rules) == ["fine"]


def test_lang_picks_a_column_of_a_table():
    files = [("words.csv", b"# Ours, so far\nen;de\nthe;der\nand;und\n")]
    assert read_words(files, "de") == ["der", "und"]
    with pytest.raises(RecipeError, match='"fr"'):
        read_words(files, "fr")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("words.csv", 'darn\nwell, darn\noh, well\n"open'),
        ("words.txt", '<html>\n{"a": 1}\na;b'),
        ("words", "[deleted]\n[removed]"),
        ("words.jsonl", "darn\nheck"),
    ],
)
def test_a_list_of_lines_is_not_taken_for_something_else(name, content):
    assert read_words([(name, content.encode())], "en") == content.split("\n")


@pytest.mark.parametrize(
    ("name", "content", "fields", "expected"),
    [
        ("a.csv", 'q,a\n"two\nlines",b,extra\nshort\n', ["q"], [(3, "two\nlines"), (4, "short")]),
        ("a.csv", "q\none; two\nthree; four\n", ["q"], [(2, "one; two"), (3, "three; four")]),
        ("a.csv", "one; two\nthree; four\n", [], [(1, "one; two"), (2, "three; four")]),
        ("a.csv", "a|b\nc\nd\n", [], [(1, "a|b"), (2, "c"), (3, "d")]),
        ("a.csv", "Export of May\nid;q\n1;a\n", ["q"], [(3, "a")]),
        ("a.csv", 'id, q\n1, "a, b"\n', ["q"], [(2, "a, b")]),
        ("a.tsv", 'q\ta\n"Hi\tb\nc\tsix"\n', ["q"], [(2, '"Hi'), (3, "c")]),
        ("a.tsv", '"q"\t"a"\n"b"\t"c"\n', ["q"], [(2, "b")]),
        ("a.jsonl", '"a"\n\n["b", {"c": "d"}]\n', [], [(1, "a"), (3, "b"), (3, "d")]),
        ("a.jsonl", '["a"]\n["b", "c"]\n', [], [(1, "a"), (2, "b"), (2, "c")]),
        ("a.txt", '{"q": "a"}\n{"q": "b"}', [], [(1, '{"q": "a"}'), (2, '{"q": "b"}')]),
        ("a.data", '{"q": "a"}\n{"q": "b"}', [], [(1, "a"), (2, "b")]),
        ("a.bin", as_parquet(pa.table({"q": ["a"], "day": [datetime.date.min], "raw": [b"b"]})), [], [(1, "a")]),
        ("a.tar", as_tar({"1.json": '{"q": "a"}'}), ["q"], [(1, "a")]),
    ],
    ids=range(14),
)
def test_the_texts_of_an_evaluation_set_and_their_lines(name, content, fields, expected):
    assert texts_of(name, content, *fields) == [(f"{name}:{line}", text) for line, text in expected]


def test_an_item_of_a_json_array_is_placed_by_its_index():
    assert texts_of("a.json", '["a",\n {"q": "b"}]') == [("a.json[0]", "a"), ("a.json[1]", "b")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"q": "a"}\n\n{"q": "b"\n{"q": "c"}', "a.jsonl:3: this is not valid JSON"),
        ("a.jsonl", '{"q": "a"}\n' * 400_000 + "{", "a.jsonl:400001: this is not valid JSON"),
        ("a.json", '[\n"a",\n"b" "c"]', "a.json:3: this is not valid JSON"),
        ("a.json", '{\n"q": "a"\n}\n{\n"q" "b"\n}', "a.json:4: this is not valid JSON"),
        ("a.json", "[" * 100_000, "a.json:1: this JSON cannot be read"),
        ("a.csv", 'id;q\n1;a\n2;"b" c\n3;d\n', "a.csv:3: this is not valid CSV"),
        ("a.csv.xz", lzma.compress(b"id;q\n1;a\n2;caf\xe9\n"), "a.csv.xz:3: this is not UTF-8"),
        ("a.txt", "a\n\ud800".encode("utf-16", "surrogatepass"), "a.txt:2: this is not UTF-8"),
        ("a.tar", as_tar({"1.txt": "a", "2.json": "{"}), "a.tar:2: its JSON is not valid"),
        ("a.wet", archive(("conversion", b"a"), ("conversion", b"\xe9")), "a.wet:2: this is not UTF-8"),
        ("a.pdf", pdf(""), "a.pdf:1: the PDF has no text layer"),
        ("a.txt.xz", lzma.compress(b"a")[:-9], "a.txt.xz: the xz data is cut short"),
        ("a.parquet", as_parquet(pa.table({"q": ["a"]}))[:-9], "a.parquet: this Parquet file cannot be read"),
        ("a.txt", "version https://git-lfs.github.com/spec/v1\n", "a.txt: this is a Git LFS pointer"),
        ("a.txt", "darn\nheck".encode("utf-16-le"), "a.txt: this has NUL bytes"),
        ("a.csv", "<!DOCTYPE html><p>Not found", "a.csv: this is a web page"),
    ],
    ids=range(16),
)
def test_a_bad_record_is_an_error_with_its_file_and_line(name, content, message):
    with pytest.raises(UserError, match=message):
        read_records(name, as_bytes(content))
    with pytest.raises(UserError, match=message):
        read_words([(name, as_bytes(content))], "all")


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16-le"])
def test_each_rule_reads_its_list_in_the_encoding_that_it_names(project, encoding):
    project.write("words.txt", "déjà\n".encode(encoding))
    project.write("sites.csv", "site,note\ncafé.example,spam\n".encode(encoding))
    project.write("eval.jsonl", '{"q": "Où est la gare?"}\n'.encode(encoding))
    rows = [{"text": "déjà vu"}, {"text": "buy", "url": "https://café.example/"}, {"text": "où est la gare"}, "fine"]
    rules = [
        {"flagged_words": {"file": "words.txt", "encoding": encoding}},
        {"url_blocklist": {"file": "sites.csv", "encoding": encoding}},
        {"decontaminate": {"against": "eval.jsonl", "shortest": 4, "encoding": encoding}},
    ]
    assert project.sift(rows, *rules) == ["fine"]


def test_a_list_in_another_encoding_is_told_of_the_setting(project):
    project.write("words.txt", "a\ndéjà\n".encode("windows-1252"))
    with pytest.raises(UserError, match=r"words.txt:2: this is not UTF-8. .* set encoding"):
        project.sift(["a"], {"stopwords": {"file": "words.txt"}})


def test_a_workbook_loses_neither_its_first_row_nor_a_sheet():
    assert read_words([("a.xlsx", workbook(Sheet=[["darn"], ["heck"]]))], "all") == ["darn", "heck"]
    assert read_words([("a.xlsx", workbook(Sheet=[["en", None, "de"], ["the", None, "der"]]))], "de") == ["der"]
    with pytest.raises(UserError, match=r'a\.xlsx: it has more sheets: "More"'):
        read_words([("a.xlsx", workbook(Sheet=[["darn"]], More=[["heck"]]))], "all")
