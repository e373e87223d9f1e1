"""Reads a list or an evaluation set that is text, a chunk or a block of lines at a time."""

import codecs
from collections.abc import Iterator
from itertools import chain

from dj_assets.io.source_stream import SourceStream
from dj_resources.errors import UserError

CHUNK_BYTES = 1 << 19
"""It does not follow `compute.memory`, because the first chunk decides how a file is read."""
NOT_UTF8_ADVICE = "this is not UTF-8. Save the file as UTF-8, or set encoding."


class ListText:
    """The text of an open file. It can be gone through once, with either `chunks` or `line_blocks`."""

    def __init__(self, stream: SourceStream, max_record_size: int) -> None:
        self.name = stream.label
        self._max_record_size = max_record_size
        self._later_chunks = _decode(stream)
        self.start = next(self._later_chunks, "")
        """The first chunk, by which to tell what the text is."""
        self._second_chunk = next(self._later_chunks, "")

    @property
    def start_is_whole(self) -> bool:
        return not self._second_chunk

    def chunks(self) -> Iterator[str]:
        """Yield the text from its start, in parts that may end anywhere. None is empty."""
        return filter(None, chain([self.start, self._second_chunk], self._later_chunks))

    def line_blocks(self) -> Iterator[tuple[int, str]]:
        """Yield the text in blocks of whole lines, each with the number of its first line, counted from 1."""
        line = 1
        unfinished_line = ""
        for chunk in self.chunks():
            lines_end = chunk.rfind("\n") + 1
            if lines_end:
                yield line, unfinished_line + chunk[:lines_end]
                line += chunk.count("\n")
                unfinished_line = ""
            unfinished_line += chunk[lines_end:]
            self.check_record_size(len(unfinished_line), line)
        if unfinished_line:
            yield line, unfinished_line

    def nonblank_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the lines with their numbers."""
        for first_line, block in self.line_blocks():
            for number, line in enumerate(block.split("\n"), first_line):
                if line.strip():
                    yield number, line

    def check_record_size(self, size: int, line: int) -> None:
        """Raise if the record that starts on a line is too long to hold."""
        if size > self._max_record_size:
            raise record_too_long(f"{self.name}:{line}", self._max_record_size)


def record_too_long(place: str, max_size: int) -> UserError:
    return UserError(f"{place}: this record has over {max_size:,} characters. Split it up, or raise compute.memory.")


def _decode(stream: SourceStream) -> Iterator[str]:
    stream.skip_bom()
    decoder = codecs.getincrementaldecoder("utf-8")()
    line = 1
    try:
        while data := stream.content.read(CHUNK_BYTES):
            yield decoder.decode(data)
            line += data.count(b"\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise UserError(f"{stream.label}:{line}: {NOT_UTF8_ADVICE}") from None
