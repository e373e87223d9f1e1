"""An item that must be held whole is refused if `compute.memory` is too low for it, and otherwise comes out whole."""

import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from dj_assets.blends import export_formats
from dj_assets.io import memory_limit
from dj_assets.io.formats import parquet
from dj_assets.stages.export import formats
from dj_assets.store.tables import read_table
from dj_resources.errors import UserError
from dj_tests.assets.stages.test_media import parts, tar
from dj_tests.assets.stages.test_spreadsheets import workbook

LOW = {"memory": "16MB", "workers": 1}
"""With the `no_allowance` fixture, an item and its copies may take 20 MB."""
MB = 1_000_000


@pytest.fixture
def no_allowance(monkeypatch):
    monkeypatch.setattr(memory_limit, "MIN_ALLOWANCE", 0)
    monkeypatch.setattr(parquet, "LARGE_CHUNK_BYTES", MB)


def words(size):
    return "word " * (size // 5 - 1) + "end"


def bitmap(size, seed=0):
    return b"P5 %d 1 255\n" % size + random.Random(seed).randbytes(size)


def written(write, texts, **options):
    write(pa.table({"text": texts}), out := io.BytesIO(), **options)
    return out.getvalue()


def write_stream(table, out):
    with pa.ipc.new_stream(out, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)


def numbered(count, size):
    return [f"{number} {words(size)}" for number in range(count)]


# Each case has a file's name, a function that makes it, its rows, and the start of the error after the name.
TOO_LARGE = {
    "line": ("a.jsonl", lambda: [{"text": words(4 * MB)}], 1, "a line is over 3 MB"),
    "last line": ("a.jsonl", lambda: json.dumps({"text": words(4 * MB)}), 1, "a line is over 3 MB"),
    "document": ("a.md", lambda: words(4 * MB), 1, ".* is over 3 MB"),
    "JSON table": (
        "a.json",
        lambda: json.dumps({"text": dict(enumerate(numbered(20, MB // 10)))}),
        20,
        "its one JSON object, .* is over 1 MB",
    ),
    "JSON table of 1 MB with tiny records": (
        "a.json",
        lambda: json.dumps({f"k{number}": {"text": "a", "l": []} for number in range(30_000)}),
        30_000,
        "its one JSON object, with 16 bytes for each comma and opening bracket, is over 1 MB",
    ),
    "Parquet row": ("a.parquet", lambda: written(pq.write_table, [words(4 * MB)]), 1, "a row is over 3 MB"),
    "Parquet page": (
        "a.parquet",
        lambda: written(pq.write_table, numbered(12, MB), use_dictionary=False, data_page_size=20 * MB),
        12,
        'a page of the column "text" is over 10 MB',
    ),
    **{
        f"Feather, {codec}": (
            "a.feather",
            lambda codec=codec: written(feather.write_feather, numbered(8, MB), compression=codec),
            8,
            "a record batch is over 6 MB",
        )
        for codec in ("uncompressed", "lz4", "zstd")
    },
    "Arrow stream": ("a.arrow", lambda: written(write_stream, numbered(8, MB)), 8, "a record batch is over 6 MB"),
    "tar member": ("a.tar", lambda: tar({"x.txt": b"A cat", "x.pgm": bitmap(4 * MB)}), 1, '"x.pgm" is over 3 MB'),
    "compressed tar member": (
        "a.tar",
        lambda: tar({"x.txt.gz": gzip.compress(words(4 * MB).encode())}),
        1,
        '"x.txt.gz" is over 3 MB',
    ),
    "workbook": ("a.xlsx", lambda: workbook(A=[["text"], *[["x"]] * 34_000]), 34_000, "its text, .* is over 3 MB"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_file_is_refused_until_the_memory_is_raised(project, no_allowance, case):
    name, make, rows, error = TOO_LARGE[case]
    project.write(f"data/{name}", make())
    project.dataset(compute=LOW)
    with pytest.raises(UserError, match=f"data/{name}: {error}.* Raise compute.memory to"):
        project.build()
    project.dataset(compute={"memory": "100MB"})
    assert sum(result.rows for result in project.build()["web/shards"].results.values()) == rows


def test_a_large_image_is_refused_though_the_recipe_did_not_ask_for_it(project, no_allowance):
    project.write("data/a.pgm", bitmap(7 * MB))
    project.write("data/a.jsonl", [{"text": "A cat", "image": "a.pgm"}])
    project.dataset("data/a.jsonl", compute=LOW)
    with pytest.raises(UserError, match=r"a\.pgm is over 6 MB.* 3 times its size, or set source.media"):
        project.build()


@pytest.mark.parametrize(
    ("stages", "setting"),
    [
        ({"filter": ["normalize_whitespace"]}, "filter"),
        ({"dedup": "near"}, "dedup"),
        ({"shards": {"shuffle_seed": 1}}, "shards.shuffle_seed"),
        ({"export": {"formats": ["jsonl"]}}, "export"),
    ],
)
def test_a_text_that_is_worked_on_has_a_lower_limit(project, no_allowance, stages, setting):
    project.write("data/a.jsonl", [{"text": words(2 * MB)}])
    project.dataset(compute=LOW, dedup="exact")
    project.build()
    project.dataset(compute=LOW, **stages)
    with pytest.raises(UserError, match=f"data/a.jsonl: a text that {setting} works on is over 1 MB"):
        project.build()


def test_the_default_memory_refuses_nothing(project, monkeypatch):
    monkeypatch.setattr("dj_assets.io.source_stream.RECORD_COPIES", 10_000)
    project.write("data/a.jsonl", [{"text": words(MB)}])
    project.dataset(compute={"memory": "1900MB"})
    with pytest.raises(UserError, match="a line is over"):
        project.build()
    project.dataset()
    project.build()
    assert project.texts() == [words(MB)]


def test_media_stay_with_their_rows_through_filters_and_a_shuffle(project):
    sizes = [3 * MB, 10, 0, 2 * MB, 0, 0, 500, 2 * MB, 20, 0]
    images = {f"Row {number}": bitmap(size, number) for number, size in enumerate(sizes) if size}
    for text, content in images.items():
        project.write(f"data/{text}.pgm", content)
    texts = [f"Row {number}" for number in range(len(sizes))]
    rows = [{"text": f" {text} ", "n": text[-1], "image": f"{text}.pgm" if text in images else None} for text in texts]
    project.write("data/a.jsonl", rows)
    rules = ["mask_emails", "normalize_whitespace", {"field": {"name": "n", "none_of": ["1", "3", "4"]}}]
    stages = {"filter": rules, "shards": {"shuffle_seed": 1}}
    project.dataset("data/a.jsonl", compute=LOW, **stages)
    project.build()

    found = parts(project)
    kept = {found[name].decode(): found.get(name.replace(".txt", ".pgm")) for name in found if name.endswith(".txt")}
    assert kept == {text: images.get(text) for text in texts if text[-1] not in "134"}
    assert list(kept) != sorted(kept)
    [result] = project.build()["web/filter"].results.values()
    rejects = pa.Table.from_batches(read_table(project.plan().store.output, result.table("rejects")))
    for text, media in zip(rejects["text"].to_pylist(), rejects["_media"].to_pylist(), strict=True):
        assert media.partition(b"\n")[2] == images.get(text, b"")

    project.dataset("data/a.jsonl", **stages)
    assert project.published() == project.published_from_nothing()


def test_long_rows_make_smaller_parquet_row_groups_whatever_the_memory(project, monkeypatch):
    monkeypatch.setattr(formats, "DOCUMENT_BYTES_PER_GROUP", MB)
    monkeypatch.setattr(export_formats, "BYTES_PER_GROUP", MB)
    texts = numbered(10, 300_000)
    project.write("data/a.jsonl", [{"text": text} for text in texts])
    datasets = {"web": {"source": "data", "export": {"formats": ["parquet"]}}}
    blends = {"mix": {"train": {"dataset": "web"}, "export": {"formats": ["parquet"]}}}
    project.recipe(datasets, blends=blends, compute=LOW)
    project.build()
    for name in ("web", "mix"):
        [path] = project.version(name).rglob("*.parquet")
        file = pq.ParquetFile(path)
        assert [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)] == [4, 4, 2]
        assert sorted(file.read()["text"].to_pylist()) == texts
    project.recipe(datasets, blends=blends)
    assert project.published() == project.published_from_nothing()


def test_tiny_rows_are_all_kept_with_their_lines(project):
    project.write("data/a.jsonl", "".join(f'{{"text":"{number}"}}\n' for number in range(40_000)) + "{broken\n")
    project.dataset(compute=LOW)
    project.build()
    assert project.texts("--limit", 50_000) == [str(number) for number in range(40_000)]
    assert [row["_line"] for row in project.show("--rejected")] == [40_001]


def test_the_records_of_a_json_table_keep_their_positions_from_block_to_block(project):
    records = {f"k{number}": {"text": str(number)} for number in range(40_000)}
    project.write("data/a.json", json.dumps(records | {"last": {"title": "No text"}}))
    project.dataset(compute=LOW)
    project.build()
    assert project.texts("--limit", 50_000) == [str(number) for number in range(40_000)]
    assert [row["_line"] for row in project.show("--rejected")] == [40_001]
