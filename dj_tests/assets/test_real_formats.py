"""Files that other people's tools wrote."""

import json
import tarfile

import pyarrow.parquet as pq
import pytest

from dj_tests.loaders import energon


def rows_of(project, path, **source):
    project.dataset({"path": str(path), **source})
    project.build()
    return [{key: value for key, value in row.items() if key[0] != "_"} for row in project.show()]


def test_csv_spectrum(project, real_data):
    cases = sorted((real_data / "formats/csv-spectrum/json").iterdir())
    assert len(cases) == 10
    for case in cases:
        expected = json.loads(case.read_text())
        name = list(expected[0])[-1]
        rows = rows_of(project, case.parent.parent / f"csvs/{case.stem}.csv", text=name)
        assert rows == [{"text": row.pop(name), **row} for row in expected], case.stem


@pytest.mark.parametrize(("name", "text"), [("alltypes_plain", "string_col"), ("lz4_raw_compressed", "c1")])
def test_parquet_of_other_writers(project, real_data, name, text):
    expected = pq.read_table(path := real_data / f"formats/parquet/{name}.parquet").to_pylist()
    rows = rows_of(project, path, text=text)
    assert [row["text"] for row in rows] == [row[text].decode() for row in expected]
    numbers = [key for key, value in expected[0].items() if isinstance(value, int)]
    assert [[row[key] for key in numbers] for row in rows] == [[row[key] for key in numbers] for row in expected]


def test_a_wet_file(project, real_data):
    [row] = rows_of(project, real_data / "formats/warc")
    assert (row["url"], len(row["text"].encode())) == ("https://an.wikipedia.org/wiki/Escopete", 4456)


def test_captioned_images(project, real_data):
    rows_of(project, path := real_data / "formats/webdataset/cc12m-train-0000.tar", id="__key__")
    with tarfile.open(path) as theirs, tarfile.open(*project.shards()) as ours:
        before, after = (
            {m.name: tar.extractfile(m).read() for m in tar if "json" not in m.name} for tar in (theirs, ours)
        )
    assert after == before
    samples = energon(project.out / "web.yaml")
    assert {(s.caption.encode() == before[f"{s.__key__}.txt"], len(s.image)) for s in samples} == {(True, 3)}
    assert len(samples) == 32


def test_squad_paragraphs(project, real_data):
    assert len(rows_of(project, real_data / "wiki", records="data.paragraphs", text="context", keep_fields=[])) == 960
