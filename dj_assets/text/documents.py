"""A batch of rows, with the work on its text that filters share."""

from functools import cached_property

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import Array, starts_of
from dj_assets.text import classes
from dj_assets.text.characters import Characters
from dj_assets.text.spans import Spans
from dj_assets.text.splitting import CHUNKS, LINES, Split
from dj_assets.text.tokens import tokens_of


class Documents:
    """Each part is computed when it is first asked for, and once."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self._spans: dict[Split, Spans] = {}

    @classmethod
    def of(cls, texts: pl.Series | list[str]) -> "Documents":
        return cls(pl.DataFrame([pl.Series("text", texts, pl.String)]))

    @property
    def text(self) -> pl.Series:
        return self.frame["text"]

    @cached_property
    def characters(self) -> Characters:
        return Characters.of(self.text)

    def split(self, how: Split) -> Spans:
        if how not in self._spans:
            self._spans[how] = how(self.characters)
        return self._spans[how]

    @cached_property
    def tokens(self) -> Spans:
        return tokens_of(CHUNKS(self.characters))

    @property
    def lines(self) -> Spans:
        """Those that are not empty."""
        return self.split(LINES)

    @cached_property
    def paragraphs(self) -> Spans:
        """Runs of lines with no empty line between them."""
        lines = self.lines
        gaps = lines.starts[1:] - lines.ends[:-1]
        is_crlf = (gaps == 2) & (self.characters.points[lines.ends[:-1]] == ord("\r"))
        opens = np.ones(len(lines.starts) + 1, bool)
        opens[1:-1] = (gaps > 1) & ~is_crlf
        opens[lines.bounds] = True
        return Spans(self.characters, starts_of(opens)[lines.bounds], lines.starts[opens[:-1]], lines.ends[opens[1:]])

    @cached_property
    def line_counts(self) -> Array:
        """Empty lines too, as `str.splitlines` counts them."""
        bounds = self.characters.bounds
        whole = Spans(self.characters, np.arange(len(bounds)), bounds[:-1], bounds[1:])
        breaks = self.characters.lengths - self.lines.total(self.lines.lengths) - self.occurrences("\r\n")
        counts: Array = breaks + whole.has_at(-1, f"^{classes.LINE_BREAK}")
        return counts

    @cached_property
    def is_unspaced(self) -> Array:
        """Whether a third or more of the letters are of scripts that have no spaces."""
        unspaced = self.characters.how_many(classes.UNSPACED)
        if not unspaced.any():
            return unspaced > 0
        found: Array = 3 * unspaced > self.characters.how_many(classes.LETTER)
        return found

    def share(self, part: Array, whole: Array | None = None) -> Array:
        """Of `whole`, or of each text's characters. Nothing out of nothing is 0."""
        shares: Array = part / np.maximum(self.characters.lengths if whole is None else whole, 1)
        return shares

    def occurrences(self, literal: str) -> Array:
        return self.text.str.count_matches(literal, literal=True).to_numpy().astype(np.int64)

    def field(self, name: str) -> pl.Series:
        """A column, or a field of the source, as text. Dots lead into nested objects, unless a field has that name."""
        if name in self.frame.columns:
            return self.frame[name].cast(pl.String)
        paths = dict.fromkeys([_json_path([name]), _json_path(name.split("."))])
        holders = [pl.col(column) for column in ("_fields", "_chat") if column in self.frame.columns]
        return self.frame.select(
            pl.coalesce(each.str.json_path_match(path) for each in holders for path in paths)
        ).to_series()


def _json_path(keys: list[str]) -> str:
    return "$" + "".join("['{}']".format(key.replace("\\", "\\\\").replace("'", "\\'")) for key in keys)
