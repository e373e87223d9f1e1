"""Parquet files come out whole, in batches whose size does not depend on how the file was written."""

import io
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dj_assets.io.formats import columnar, parquet
from dj_assets.io.formats.parquet_pages import read_pages
from dj_assets.io.memory_limit import MemoryLimit
from dj_assets.io.options import ReadContext, ReadOptions
from dj_assets.io.source_stream import SourceStream

BATCH_BYTES = 100_000


def as_file(table, **options):
    pq.write_table(table, out := io.BytesIO(), **options)
    return out.getvalue()


def open_stream(content, **context):
    context = ReadContext(batch_bytes=BATCH_BYTES, memory=1_000_000, memory_limit=MemoryLimit(256_000_000), **context)
    return SourceStream(io.BytesIO(content), "a.parquet", "a.parquet", len(content), ReadOptions(), context)


def test_a_long_text_that_is_stored_once_is_not_unpacked_for_all_its_rows_at_once():
    texts = pa.DictionaryArray.from_arrays(np.zeros(300, np.int32), ["a" * 50_000])
    content = as_file(pa.table({"text": texts}), compression="zstd", store_schema=False, write_statistics=False)
    assert len(content) < 1000
    batches = list(columnar.read_batches(open_stream(content)))
    assert sum(map(len, batches)) == 300
    assert max(map(len, batches)) <= 2


@pytest.mark.parametrize("kind", [pa.string(), pa.dictionary(pa.int32(), pa.string())])
def test_long_rows_after_many_short_ones_are_parsed_a_few_at_a_time(kind):
    texts = [f"{number}" for number in range(5000)] + [f"{number}" * 20_000 for number in range(100, 200)]
    stream = open_stream(as_file(pa.table({"text": pa.array(texts).cast(kind)})))
    row_counts = [work.parse().count for work in columnar.read(stream)]
    assert sum(row_counts) == len(texts)
    assert max(row_counts[-50:]) <= 2  # Each long row has 60 kB.


def test_a_wide_file_is_read_band_by_band_and_put_together_again(monkeypatch):
    monkeypatch.setattr(parquet, "MIN_BAND_BYTES", 0)
    chance = random.Random(1)
    rows = range(3000)
    columns = {f"number {index}": [chance.random() for _ in rows] for index in range(30)}
    columns["nested"] = [{"a": [row] * (row % 3), "b": f"{row}"} if row % 5 else None for row in rows]
    columns["category"] = pa.array([f"kind {row % 7}" for row in rows]).dictionary_encode()
    columns["text"] = [chance.randbytes(row % 300).hex() for row in rows]
    table = pa.table(columns)
    scratch = io.BytesIO()
    stream = open_stream(as_file(table, row_group_size=2000), open_scratch_file=lambda: scratch)
    batches = list(columnar.read_batches(stream))
    assert scratch.getvalue()
    assert pa.Table.from_batches(batches).to_pylist() == table.to_pylist()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_the_pages_add_up_to_what_the_metadata_says(version, use_dictionary):
    table = pa.table({"text": [f"{number % 900:0100}" for number in range(5000)]})
    options = {"data_page_size": 1000, "write_batch_size": 100, "write_page_checksum": True, "compression": "zstd"}
    content = as_file(table, data_page_version=version, use_dictionary=use_dictionary, **options)
    chunk = pq.read_metadata(io.BytesIO(content)).row_group(0).column(0)
    pages = list(read_pages(io.BytesIO(content), chunk))
    assert [page.is_dictionary for page in pages[:2]] == [use_dictionary, False]
    assert sum(page.values for page in pages if not page.is_dictionary) == 5000
    saved_bytes = sum(page.unpacked_bytes - page.stored_bytes for page in pages)
    assert saved_bytes == chunk.total_uncompressed_size - chunk.total_compressed_size


@pytest.mark.parametrize("damage", [b"\0" * 20, b"\xff" * 20, b"\x1c" * 20, b"\x15" + b"\x80" * 19])
def test_a_damaged_page_header_is_an_error(damage):
    content = as_file(pa.table({"text": ["a" * 100]}))
    chunk = pq.read_metadata(io.BytesIO(content)).row_group(0).column(0)
    with pytest.raises(pa.ArrowInvalid, match="header of a page"):
        list(read_pages(io.BytesIO(content[:4] + damage + content[24:]), chunk))
