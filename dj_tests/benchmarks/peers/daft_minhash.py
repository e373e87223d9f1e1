"""MinHash with 5-grams and 14 bands of 8, by Daft. A row is kept if it is the first of each of its bands: DATA OUT"""

import sys

import daft
from daft import col
from daft.functions import minhash, monotonically_increasing_id

BANDS = 14
ROWS_PER_BAND = 8

data, out = sys.argv[1:]
rows = daft.read_json(f"{data}/*.jsonl").with_column("row", monotonically_increasing_id()).collect()

words = col("text").normalize(remove_punct=True, lowercase=True, white_space=True)
minima = minhash(words, num_hashes=BANDS * ROWS_PER_BAND, ngram_size=5)
bands = rows.select("row", band=minima.chunk(ROWS_PER_BAND)).explode("band").select("row", col("band").hash()).collect()
firsts = bands.groupby("band").agg(col("row").min().alias("first"))
duplicates = bands.join(firsts, on="band").where(col("row") != col("first")).select("row").distinct()
rows.join(duplicates, on="row", how="anti").exclude("row").write_json(out)
