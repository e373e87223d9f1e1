"""Seeded inputs for the benchmarks: `python -m dj_tests.benchmarks.generating KIND FOLDER ...`"""

import json
import random
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from dj_tests.pages import real_pages

# From 3 values to 290 million, spread as in Criteo's terabyte logs.
DISTINCT = [228e6, 39e3, 17e3, 7e3, 20e3, 3, 7e3, 1500, 63, 130e6, 3e6, 400e3, 10]
DISTINCT += [2200, 12e3, 155, 4, 980, 14, 290e6, 41e6, 187e6, 590e3, 13e3, 108, 36]
ROW_BYTES = 250


def pages(folder, megabytes, files):
    """Real pages' lines, recombined. One document in twenty repeats an earlier one."""
    lines = [line for text in real_pages() for line in text.split("\n")]
    chance, recent, number = random.Random(1), [], 0
    for index in range(int(files)):
        with Path(folder, f"part_{index}.jsonl").open("wb") as file:
            while file.tell() < float(megabytes) * 1e6 / int(files):
                is_repeat = recent and chance.random() < 0.05
                text = chance.choice(recent) if is_repeat else "\n".join(chance.choices(lines, k=chance.randint(1, 60)))
                recent = [text, *chance.sample(recent, min(len(recent), 9))]
                row = {"id": (number := number + 1), "text": text, "meta": {"url": f"https://example.org/{number}"}}
                file.write(json.dumps(row, ensure_ascii=False).encode(errors="replace") + b"\n")


def pages_with_boilerplate(folder, megabytes, files):
    """Real pages' lines. Four in five are made unique by a number, and the rest repeat, a few of them very often."""
    lines = [line.strip() for text in real_pages() for line in text.splitlines() if line.strip()]
    chance = random.Random(1)
    boilerplate = chance.sample(lines, len(lines))

    def next_line():
        if chance.random() < 0.2:
            return boilerplate[int(len(boilerplate) ** chance.random()) - 1]
        return f"{chance.choice(lines)} {chance.getrandbits(32):x}"

    number = 0
    for index in range(int(files)):
        with Path(folder, f"part_{index}.jsonl").open("wb") as file:
            while file.tell() < float(megabytes) * 1e6 / int(files):
                number += 1
                text = "\n".join(next_line() for _ in range(chance.randint(1, 60)))
                row = {"id": f"p{number}", "text": text, "meta": {"url": f"https://example.org/{number}"}}
                file.write(json.dumps(row, ensure_ascii=False).encode(errors="replace") + b"\n")


def short_lines(folder, millions, files):
    """A merge sees hashes and no text, so short lines make it large at little cost. One line in ten is the same."""
    chance = np.random.default_rng(1)
    shape = (int(float(millions) * 1e6) // int(files) // 20, 20)
    for index in range(int(files)):
        kind = chance.random(shape)
        repeated = (1e6 ** chance.random(shape)).astype(np.int64)
        lines = np.select([kind < 0.1, kind < 0.3], [0, repeated], chance.integers(0, 1 << 40, shape))
        texts = pl.DataFrame(lines).select(text=pl.concat_str(pl.all(), separator="\n"))
        texts.write_ndjson(Path(folder, f"part_{index}.jsonl"))


def short_documents(folder, count, files, giant_share=0):
    """One document in ten repeats another, half of those with a word changed. `giant_share` of all are one cluster."""
    count = int(count)
    chance = np.random.default_rng(1)
    words = chance.integers(0, 1 << 12, (count, 12), np.uint16)
    words[::10] = words[1::10]
    words[::20, -1] += 1
    words[chance.random(count) < float(giant_share), :-1] = 7, 1, 8, 2, 9, 3, 10, 4, 11, 5, 12
    for index, part in enumerate(np.array_split(chance.permutation(words), int(files))):
        texts = pl.DataFrame(part).select(text=pl.concat_str(pl.all(), separator=" "))
        texts.write_ndjson(Path(folder, f"part_{index}.jsonl"))


def long_document(folder, megabytes):
    words = " ".join(real_pages()).split()
    text = " ".join(random.Random(1).choices(words, k=int(megabytes) * 200_000))[: int(megabytes) * 1_000_000]
    Path(folder, "long.jsonl").write_bytes(json.dumps({"text": text}, ensure_ascii=False).encode(errors="replace"))


def copies(folder, count):
    line = json.dumps({"text": real_pages()[0][:300]}) + "\n"
    with Path(folder, "copies.jsonl").open("w") as file:
        file.writelines(line for _ in range(int(count)))


def clicks(folder, megabytes, files):
    """Values follow Zipf's law. Each column misses some, up to a third."""
    chance = np.random.default_rng(1)
    for index in range(int(files)):
        with Path(folder, f"day_{index}").open("wb") as file:
            while (left := float(megabytes) * 1e6 / int(files) - file.tell()) > 0:
                _click_rows(chance, min(200_000, int(left // ROW_BYTES) + 1)).write_csv(
                    file, separator="\t", include_header=False
                )


def _click_rows(chance, rows):
    columns = [pl.Series((chance.random(rows) < 0.03).astype(np.int8))]
    columns += [pl.Series(chance.lognormal(1 + n % 4, 2, rows).astype(np.int64) - 1) for n in range(13)]
    for n, distinct in enumerate(DISTINCT):
        rank = ((distinct + 1) ** chance.random(rows)).astype(np.uint64)
        value = ((rank + np.uint64(n << 32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)).astype(">u4")
        digits = pa.Array.from_buffers(pa.binary(8), rows, [None, pa.py_buffer(value.tobytes().hex().encode())])
        columns.append(pl.Series(digits).cast(pl.String))
    missing = [0] + [0.33 if n % 5 == 0 else 0.03 for n in range(39)]
    gaps = (
        column.set(pl.Series(chance.random(rows) < share), None) for column, share in zip(columns, missing, strict=True)
    )
    return pl.DataFrame({str(n): column for n, column in enumerate(gaps)})


def tokens(folder, rows):
    """Rows of 100 int32 tokens, as one Parquet file."""
    import pyarrow.parquet as pq

    chance, step = np.random.default_rng(1), 50_000
    with pq.ParquetWriter(Path(folder, "tokens.parquet"), pa.schema({"tokens": pa.list_(pa.int32())})) as writer:
        for start in range(0, int(rows), step):
            count = min(step, int(rows) - start)
            values = chance.integers(0, 50_000, count * 100, np.int32)
            writer.write_table(pa.table({"tokens": pa.ListArray.from_arrays(np.arange(count + 1) * 100, values)}))


if __name__ == "__main__":
    kind, folder, *arguments = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    kinds = (pages, pages_with_boilerplate, short_lines, short_documents, long_document, copies, clicks, tokens)
    {each.__name__: each for each in kinds}[kind](folder, *arguments)
