"""Takes the tags out of HTML. The parser is called from Python, so this may run in a worker process."""

import polars as pl
from selectolax.lexbor import LexborHTMLParser


def strip_each(pages: pl.DataFrame) -> pl.DataFrame:
    return pl.Series("text", [LexborHTMLParser(page).text() for page in pages["text"]], pl.String).to_frame()
