"""gigatoken_pack.py JSONL LENGTH OUTPUT: writes the texts' GPT-2 ids as one matrix, with LENGTH ids in each row."""

import sys

import awkward as ak
import gigatoken
import numpy as np
import polars as pl

source, length, output = sys.argv[1:]
tokenizer = gigatoken.Tokenizer("openai-community/gpt2")
# gigatoken turns the spelling of the end token into its id.
documents = (pl.col("text") + "<|endoftext|>").cast(pl.Binary)
texts = pl.scan_ndjson(source, schema={"text": pl.String}).select(documents).collect().to_series()
ids = ak.to_numpy(ak.flatten(tokenizer.encode_batch(texts.to_list())))
packed = np.zeros(len(ids) + -len(ids) % int(length), np.uint16)
packed[: len(ids)] = ids
np.save(output, packed.reshape(-1, int(length)))
