"""`Documents`, the batch of rows that a filter measures, with the work on its text that filters share."""

import re
from functools import cached_property

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray, offsets_from_lengths
from dj_assets.rows.chats import json_columns_for
from dj_assets.text import char_classes
from dj_assets.text.characters import Characters
from dj_assets.text.file_models import cut_into_pieces
from dj_assets.text.json_strings import LITERAL
from dj_assets.text.spans import Spans
from dj_assets.text.splitting import CHUNKS, LINES, Splitter
from dj_assets.text.tokens import tokenize
from dj_resources.processes.pool import ProcessPool

LITERAL_OR_WORD = re.compile(rf"(?P<literal>{LITERAL})|NaN|-?Infinity")


class Documents:
    """A batch of rows that have a `text` column.

    The characters, lines and words of the texts are each computed when a filter first asks for them, and then kept for
    the other filters. Every array that a method returns has one value for each row.
    """

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self._spans_by_splitter: dict[Splitter, Spans] = {}
        self._pieces_by_model: dict[str, Documents] = {}

    @classmethod
    def of(cls, texts: pl.Series | list[str]) -> "Documents":
        """Return a batch whose rows have only these texts."""
        return cls(pl.DataFrame([pl.Series("text", texts, pl.String)]))

    @property
    def text(self) -> pl.Series:
        return self.frame["text"]

    def field(self, name: str) -> pl.Series:
        """Return a column, or a field of the source, as text. It is null where a row lacks the field.

        Dots in `name` lead into nested objects, unless a field has that very name.
        """
        if name in self.frame.columns:
            return self.frame[name].cast(pl.String)
        paths = [_json_path([name])]
        if "." in name:
            paths.append(_json_path(name.split(".")))
        candidates = []
        for column in json_columns_for(name):
            if column in self.frame.columns:
                objects = pl.lit(_as_standard_json(self.frame[column]))
                candidates += [objects.str.json_path_match(path) for path in paths]
        return self.frame.select(pl.coalesce(candidates)).to_series()

    @cached_property
    def characters(self) -> Characters:
        return Characters.of(self.text)

    def split(self, splitter: Splitter) -> Spans:
        """Return the spans, such as words or lines, that `splitter` cuts the texts into."""
        if splitter not in self._spans_by_splitter:
            self._spans_by_splitter[splitter] = splitter(self.characters)
        return self._spans_by_splitter[splitter]

    def in_pieces(self, sentencepiece_path: str, processes: ProcessPool) -> "Documents":
        """Return the texts as the pieces that a SentencePiece model cuts them into, with spaces between those."""
        if sentencepiece_path not in self._pieces_by_model:
            texts = self.frame.select("text")
            pieces = processes.call_on_rows(cut_into_pieces, texts, sentencepiece_path, name="SentencePiece")
            self._pieces_by_model[sentencepiece_path] = Documents(pieces)
        return self._pieces_by_model[sentencepiece_path]

    @cached_property
    def tokens(self) -> Spans:
        """The words and punctuation marks, each as a token of its own."""
        return tokenize(CHUNKS(self.characters))

    @property
    def lines(self) -> Spans:
        """The lines that are not empty."""
        return self.split(LINES)

    @cached_property
    def paragraphs(self) -> Spans:
        """The groups of lines that have no empty line between them."""
        lines = self.lines
        gaps = lines.starts[1:] - lines.ends[:-1]  # How many line-break characters lie between neighbouring lines.
        gap_is_crlf = (gaps == 2) & (self.characters.code_points[lines.ends[:-1]] == ord("\r"))
        # Entry `i` says whether a paragraph ends before line `i`. One more stands for the end of the last line.
        is_boundary = np.ones(len(lines.starts) + 1, bool)
        is_boundary[1:-1] = (gaps > 1) & ~gap_is_crlf
        is_boundary[lines.bounds] = True
        bounds = offsets_from_lengths(is_boundary)[lines.bounds]
        return Spans(self.characters, bounds, lines.starts[is_boundary[:-1]], lines.ends[is_boundary[1:]])

    @cached_property
    def line_counts(self) -> NumpyArray:
        """The number of lines, empty ones included, as `str.splitlines` counts them."""
        bounds = self.characters.bounds
        whole_texts = Spans(self.characters, np.arange(len(bounds)), bounds[:-1], bounds[1:])
        line_breaks = self.characters.lengths - self.lines.sum_by_text(self.lines.lengths)
        if self.text.str.contains("\r", literal=True).any():  # This is far quicker than counting.
            line_breaks -= self.count_literal("\r\n")
        has_unended_line = whole_texts.has_class_at(-1, f"^{char_classes.LINE_BREAK}")
        counts: NumpyArray = line_breaks + has_unended_line
        return counts

    @cached_property
    def is_unspaced(self) -> NumpyArray:
        """Whether over a third of each text's letters are of scripts without spaces between words, such as Chinese."""
        unspaced_letters = self.characters.count_class(char_classes.UNSPACED)
        if not unspaced_letters.any():
            return np.zeros(len(unspaced_letters), bool)
        is_unspaced: NumpyArray = 3 * unspaced_letters > self.characters.count_class(char_classes.LETTER)
        return is_unspaced

    def share(self, part: NumpyArray, total: NumpyArray | None = None) -> NumpyArray:
        """Return `part` divided by `total`, which defaults to each text's length in characters. 0 out of 0 is 0."""
        if total is None:
            total = self.characters.lengths
        shares: NumpyArray = part / np.maximum(total, 1)
        return shares

    def count_literal(self, literal: str) -> NumpyArray:
        """Return how often a string occurs in each text."""
        return self.text.str.count_matches(literal, literal=True).to_numpy().astype(np.int64)


def _as_standard_json(objects: pl.Series) -> pl.Series:
    """Put quotes around NaN and the infinities, which Python writes as bare words. Polars reads nothing beside one."""
    positions = objects.str.contains_any(["NaN", "Infinity"]).arg_true()
    if positions.is_empty():
        return objects
    mended = [
        LITERAL_OR_WORD.sub(lambda match: match["literal"] or f'"{match[0]}"', text)
        for text in objects.gather(positions)
    ]
    return objects.clone().scatter(positions, mended)


def _json_path(keys: list[str]) -> str:
    """Return the JSONPath that follows these keys, such as `$['meta']['url']`."""
    escaped_keys = [key.replace("\\", "\\\\").replace("'", "\\'") for key in keys]
    return "$" + "".join(f"['{key}']" for key in escaped_keys)
