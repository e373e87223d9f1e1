"""A text file with a document on each line."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from dj_assets.columnar import arrays
from dj_assets.io.records import NOT_UTF8, Block, Unreadable, Work, excerpt
from dj_assets.io.source_stream import SourceStream


def read(opened: SourceStream) -> Iterator[Work]:
    return (Work(len(data), partial(_block, data, opened.source.text_field)) for data in opened.blocks())


def _block(data: bytes, name: str) -> Block:
    unreadable = []
    try:
        text = data.decode()
    except UnicodeDecodeError:
        lines = data.split(b"\n")
        bad = {n for n, line in enumerate(lines) if line.decode(errors="ignore").encode() != line}
        unreadable = [Unreadable(n, NOT_UTF8, excerpt(lines[n])) for n in bad]
        text = b"\n".join(b"" if n in bad else line for n, line in enumerate(lines)).decode()
    texts = pl.Series("text", text.split("\n")[:-1]).str.strip_suffix("\r")
    filled = texts.str.contains(r"\S")
    encoded = texts.filter(filled).to_frame().to_struct().struct.json_encode().str.strip_prefix('{"text"')
    records = arrays.utf8("{" + json.dumps(name) + encoded + "\n")[0]
    return Block(records.tobytes(), np.flatnonzero(filled.to_numpy()), len(texts), unreadable)
