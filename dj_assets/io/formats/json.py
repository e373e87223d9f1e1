"""JSON arrays, and objects that run over several lines. Each element is put on a line, so no file is held whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dj_assets.io.formats.jsonl import as_work
from dj_assets.io.records import Block, Work, count_lines
from dj_assets.io.source_stream import SourceStream
from dj_assets.kernels import kernel

NEWLINE, SPACE, QUOTE, BACKSLASH, COMMA, OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b'\n "\\,{}[]'
LINE, DEPTH, IN_ARRAY, IN_ELEMENT, IN_STRING, ESCAPED, OPENER, PREVIOUS = range(8)
"""Places in the state that is carried from one chunk to the next."""


def read(opened: SourceStream) -> Iterator[Work]:
    state, rest, starts = np.zeros(8, np.int64), b"", np.empty(0, np.int64)
    opened.stream.read(opened.text_start)
    while chunk := opened.stream.read(max(opened.batch_bytes, len(rest))):
        out, begun = np.empty(2 * len(chunk), np.uint8), np.empty(len(chunk), np.int64)
        size, count = flatten(np.frombuffer(chunk, np.uint8), state, out, begun)
        if size < 0:
            raise opened.error(f"the string on line {state[LINE] + 1:,} is not closed, so what follows cannot be read.")
        data, starts = rest + out[:size].tobytes(), np.concatenate([starts, begun[:count]])
        cut = data.rfind(b"\n") + 1
        whole, rest = count_lines(data), data[cut:]
        opened.check_size(len(rest), "one value", "Write the records as one array, or as JSON Lines.")
        if whole:
            yield as_work(opened, Block(data[:cut], starts[:whole], 0))
        starts = starts[whole:]
    if state[IN_ARRAY] or state[IN_ELEMENT]:
        where = f"the value that starts on line {starts[0] + 1:,}" if len(starts) else "the array"
        raise opened.error(f"the file is cut short or damaged: {where} is not closed.")


@kernel(interpreted_rate=8_000_000)
def flatten(data: Any, state: Any, out: Any, begun: Any) -> tuple[int, int]:
    """Gives the bytes written, or -1, and the number of elements begun. Checking them is left to the scanner."""
    line, depth, in_array, in_element = state[LINE], state[DEPTH], state[IN_ARRAY], state[IN_ELEMENT]
    in_string, escaped, opener, previous = state[IN_STRING], state[ESCAPED], state[OPENER], state[PREVIOUS]
    o = count = 0
    for i in range(len(data)):
        byte, ends = data[i], False
        if in_string:
            if byte == NEWLINE:
                o = -1
                break
            in_string = 1 if escaped or byte != QUOTE else 0
            escaped = 1 if byte == BACKSLASH and not escaped else 0
        elif byte in (SPACE, NEWLINE, 9, 13):
            line += byte == NEWLINE
            if not in_element or (o and out[o - 1] == SPACE):
                continue
            byte = SPACE
        elif not depth and (byte == COMMA or (byte == CLOSE_ARRAY and in_array)):
            in_array = in_array if byte == COMMA else 0
            if not in_element:
                continue
            byte, ends = SPACE, True
        elif byte == OPEN_ARRAY and not in_array and not in_element:
            in_array = 1
            continue
        else:
            if byte == OPEN_OBJECT and previous == COMMA and depth == 1 and opener == OPEN_OBJECT:
                out[o], in_element, depth = NEWLINE, 0, 0  # The last one lacks its brace, and would swallow the rest.
                o += 1
            if not in_element:
                begun[count], in_element, opener = line, 1, byte
                count += 1
            previous = byte
            in_string = 1 if byte == QUOTE else 0
            if byte in (OPEN_OBJECT, OPEN_ARRAY):
                depth += 1
            elif byte in (CLOSE_OBJECT, CLOSE_ARRAY):
                depth = max(depth - 1, 0)
                ends = not depth
        out[o] = byte
        o += 1
        if ends:
            out[o], in_element = NEWLINE, 0
            o += 1
    state[LINE], state[DEPTH], state[IN_ARRAY], state[IN_ELEMENT] = line, depth, in_array, in_element
    state[IN_STRING], state[ESCAPED], state[OPENER], state[PREVIOUS] = in_string, escaped, opener, previous
    return o, count
