"""Criteo's click logs to ids with Polars, in bounded memory: `polars_clicks.py DATA OUT`

It parses the rows once and streams them to disk, counts each column, and maps its values through a table with a place
for every value. It writes a vocabulary file and a file of ids for each column, and no shards.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

MODULUS = 10_000_000
DENSE = [f"dense_{index}" for index in range(13)]
SPARSE = [f"feature_{index}" for index in range(26)]

data, out = map(Path, sys.argv[1:])
out.mkdir()
parsed = out / "parsed.arrow"

schema = {"label": pl.Int8} | dict.fromkeys(DENSE, pl.Int64) | dict.fromkeys(SPARSE, pl.String)
lines = pl.scan_csv(sorted(data.iterdir()), separator="\t", has_header=False, schema=schema, quote_char=None)
lines.with_columns(
    pl.col(DENSE).fill_null(0).clip(0).log1p().cast(pl.Float32),
    pl.col(SPARSE).str.to_integer(base=16, dtype=pl.UInt32).fill_null(0) % MODULUS,
).sink_ipc(parsed, compression="uncompressed")


def encode(name):
    values = pl.read_ipc(parsed, columns=[name])[name]
    counts = values.value_counts().with_columns(text=pl.col(name).cast(pl.String))
    ranked = counts.sort("count", "text", descending=True)
    ranked.select("text").write_csv(out / f"{name}_vocab", include_header=False)
    table = np.zeros(MODULUS, np.int32)
    table[ranked[name].to_numpy()] = np.arange(ranked.height, dtype=np.int32)
    np.save(out / f"{name}.npy", table[values.to_numpy()])


with ThreadPoolExecutor(pl.thread_pool_size()) as executor:
    list(executor.map(encode, SPARSE))
