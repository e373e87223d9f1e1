"""Reads JSON arrays, and objects that run over several lines, without holding the whole file in memory.

An *element* is an item of a top-level array, or a top-level object. The kernel `flatten`, a loop that Numba compiles,
puts each element on a line of its own, which turns the file into JSON Lines. It only follows strings and brackets, and
leaves validation to `io.json_scan`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dj_assets.io.byte_lines import count_lines
from dj_assets.io.formats.jsonl import records_of_values
from dj_assets.io.records import Block, Work
from dj_assets.io.source_stream import SourceStream
from dj_assets.kernels import kernel

NEWLINE, RETURN, TAB, SPACE, QUOTE, BACKSLASH, COMMA = b'\n\r\t "\\,'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
UNCLOSED_STRING = -1

# The kernel carries its state from one chunk to the next in an array, at these positions.
LINE = 0  # The current line of the file, counted from 0.
DEPTH = 1  # The number of open brackets in the current element.
IN_ARRAY = 2
IN_ELEMENT = 3
IN_STRING = 4
IS_ESCAPED = 5
FIRST_BYTE = 6  # Of the current element.
PREVIOUS_BYTE = 7  # The last one outside a string that was not white space.
STATE_SIZE = 8


def read(stream: SourceStream) -> Iterator[Work]:
    yield from records_of_values(stream, _read_elements(stream))


def _read_elements(stream: SourceStream) -> Iterator[Block]:
    state = np.zeros(STATE_SIZE, np.int64)
    unfinished_element = b""
    element_lines = np.empty(0, np.int64)  # The first line of each element that is not yielded yet.
    stream.skip_bom()
    while chunk := stream.content.read(max(stream.context.batch_bytes, len(unfinished_element))):
        out = np.empty(2 * len(chunk), np.uint8)
        new_element_lines = np.empty(len(chunk), np.int64)
        bytes_written, new_count = flatten(np.frombuffer(chunk, np.uint8), state, out, new_element_lines)
        if bytes_written == UNCLOSED_STRING:
            raise stream.error(f"the string on line {state[LINE] + 1:,} is not closed, so what follows cannot be read.")
        data = unfinished_element + out[:bytes_written].tobytes()
        element_lines = np.concatenate([element_lines, new_element_lines[:new_count]])

        finished_end = data.rfind(b"\n") + 1
        finished_count = count_lines(data)
        unfinished_element = data[finished_end:]
        advice = "Write the records as one array, or as JSON Lines."
        stream.check_record_size(len(unfinished_element), "one value", advice)
        if finished_count:
            yield Block(data[:finished_end], element_lines[:finished_count], line_count=0)
        element_lines = element_lines[finished_count:]

    if state[IN_ARRAY] or state[IN_ELEMENT]:
        what = f"the value that starts on line {element_lines[0] + 1:,}" if len(element_lines) else "the array"
        raise stream.error(f"the file is cut short or damaged: {what} is not closed.")


@kernel(interpreted_rate=8_000_000)
def flatten(data: Any, state: Any, out: Any, element_lines: Any) -> tuple[int, int]:
    """Copy a chunk to `out` with one element on each line, and note the line in the file where each starts.

    Return the number of bytes written, or UNCLOSED_STRING, and the number of elements that start in this chunk.
    """
    line = state[LINE]
    depth = state[DEPTH]
    in_array = state[IN_ARRAY]
    in_element = state[IN_ELEMENT]
    in_string = state[IN_STRING]
    is_escaped = state[IS_ESCAPED]
    first_byte = state[FIRST_BYTE]
    previous_byte = state[PREVIOUS_BYTE]
    out_at = 0
    element_count = 0
    for at in range(len(data)):
        byte = data[at]
        ends_element = False
        if in_string:
            if byte == NEWLINE:
                out_at = UNCLOSED_STRING
                break
            in_string = 1 if is_escaped or byte != QUOTE else 0
            is_escaped = 1 if byte == BACKSLASH and not is_escaped else 0
        elif byte in (SPACE, NEWLINE, TAB, RETURN):
            # A run of white space becomes one space inside an element, and nothing between elements.
            if byte == NEWLINE:
                line += 1
            if not in_element or (out_at and out[out_at - 1] == SPACE):
                continue
            byte = SPACE
        elif not depth and (byte == COMMA or (byte == CLOSE_ARRAY and in_array)):
            # This is between elements. Only one without brackets, such as a number, is still open here.
            if byte == CLOSE_ARRAY:
                in_array = 0
            if not in_element:
                continue
            byte = SPACE
            ends_element = True
        elif byte == OPEN_ARRAY and not in_array and not in_element:
            in_array = 1
            continue
        else:
            if byte == OPEN_OBJECT and previous_byte == COMMA and depth == 1 and first_byte == OPEN_OBJECT:
                # A key should come here, so the element lacks its closing brace. End it, or it would swallow the rest.
                out[out_at] = NEWLINE
                out_at += 1
                in_element = 0
                depth = 0
            if not in_element:
                element_lines[element_count] = line
                element_count += 1
                in_element = 1
                first_byte = byte
            previous_byte = byte
            in_string = 1 if byte == QUOTE else 0
            if byte in (OPEN_OBJECT, OPEN_ARRAY):
                depth += 1
            elif byte in (CLOSE_OBJECT, CLOSE_ARRAY):
                depth = max(depth - 1, 0)
                ends_element = not depth
        out[out_at] = byte
        out_at += 1
        if ends_element:
            out[out_at] = NEWLINE
            out_at += 1
            in_element = 0
    state[LINE] = line
    state[DEPTH] = depth
    state[IN_ARRAY] = in_array
    state[IN_ELEMENT] = in_element
    state[IN_STRING] = in_string
    state[IS_ESCAPED] = is_escaped
    state[FIRST_BYTE] = first_byte
    state[PREVIOUS_BYTE] = previous_byte
    return out_at, element_count
