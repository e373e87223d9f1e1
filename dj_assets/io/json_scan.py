"""Takes the named fields out of JSON Lines."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.io import json_kernel as kernel
from dj_assets.io.records import NOT_UTF8, Parsed, Unreadable, count_lines, excerpt, line_getter
from dj_assets.recipe import SourceConfig

TURNS = ("messages", "conversations", "conversation")
REASONS = {kernel.NOT_OBJECT: "not a JSON object", kernel.TOO_DEEP: f"nested more than {kernel.MAX_DEPTH} deep"}
HALVED = "half of a surrogate pair, which UTF-8 cannot hold"


class Scanned(NamedTuple):
    status: arrays.Array
    """Of each line. The others have a row for each good one."""
    values: list[pa.Array]
    kinds: arrays.Array
    rest: pa.Array


def parse_block(block: bytes, source: SourceConfig) -> Parsed:
    taken = [name for name, setting in source.named.items() if setting == "source.text" and name != source.id]
    names, line = list(dict.fromkeys([*taken, *source.named])), line_getter(block)
    if not_utf8 := _lines_not_utf8(block):
        block = b"\n".join(b"" if n in not_utf8 else text for n, text in enumerate(block.split(b"\n")))
    status, values, kinds, rest = scan(block, names, len(taken))
    parsed = Parsed(len(status), np.flatnonzero(status == kernel.OK), {}, rest)
    parsed.quote, parsed.names = lambda n: excerpt(line(n)), lambda n: list(json.loads(line(n), parse_int=str))
    parsed.unreadable += [Unreadable(n, NOT_UTF8, parsed.quote(n)) for n in not_utf8]
    for n in np.flatnonzero(status < kernel.BLANK).tolist():
        parsed.unreadable.append(Unreadable(n, REASONS.get(status[n]) or _diagnose(line(n)), parsed.quote(n)))
    found = dict(zip(names, values, strict=True))
    parsed.columns = {name: with_nulls(found[name], kinds[:, names.index(name)]) for name in source.named}
    for index, name in enumerate(names):
        kinds = kinds[set_aside_unfit(parsed, name, kinds[:, index], source)]
    return parsed


def with_nulls(values: pa.Array, kinds: arrays.Array) -> pa.Array:
    validity = pa.py_buffer(np.packbits(kinds != kernel.ABSENT, bitorder="little"))
    return pa.Array.from_buffers(values.type, len(values), [validity, *values.buffers()[1:]])


def set_aside_unfit(parsed: Parsed, name: str, kinds: arrays.Array, source: SourceConfig) -> arrays.Array:
    """The records whose value is of a kind that the field cannot be. Gives a mask of the others."""
    is_text = source.named[name] == "source.text"
    # A number may be one of several fields that make the text, as a year is beside a title.
    bad: arrays.Array = kinds > (kernel.STRING if is_text and len(source.texts) == 1 else kernel.SCALAR)
    wrong = f'"{name}" is not {"a string" if is_text else "a single value"}'
    wrong += " (for conversations, remove source.text)" * (is_text and name in TURNS)
    parsed.set_aside_each({n: HALVED if kinds[n] == kernel.HALVED else wrong for n in np.flatnonzero(bad).tolist()})
    return ~bad


def scan(block: bytes | arrays.Array, names: Sequence[str], taken: int) -> Scanned:
    data, width = np.frombuffer(block, np.uint8), len(names) + 1
    lines = count_lines(block) if isinstance(block, bytes) else int(np.count_nonzero(data == ord("\n")))
    encoded = [name.encode() for name in names]
    name_ends = arrays.starts_of(np.array([len(name) for name in encoded], np.int64))
    status = np.empty(lines, np.int8)
    out = np.empty(width * len(data), np.uint8)  # Pages that are never written take no memory.
    ends, kinds = np.empty((lines + 1, width), np.int64), np.empty((lines, width), np.int8)
    scratch, closers = np.empty(len(data), np.uint8), np.empty(kernel.MAX_DEPTH, np.uint8)
    wanted = np.frombuffer(b"".join(encoded), np.uint8)
    data.flags.writeable = False  # Numba would compile it again for an array that is not.
    rows = kernel.scan(data, wanted, name_ends, taken, status, out, ends.ravel(), kinds.ravel(), scratch, closers)
    columns = [arrays.strings(ends[: rows + 1, k] - ends[0, k], out[ends[0, k] : ends[rows, k]]) for k in range(width)]
    return Scanned(status, columns[:-1], kinds[:rows], columns[-1])


def _lines_not_utf8(block: bytes) -> set[int]:
    try:
        arrays.strings(np.array([0, len(block)]), block).validate(full=True)
    except pa.ArrowInvalid:
        return {n for n, line in enumerate(block.split(b"\n")) if line.decode(errors="ignore").encode() != line}
    return set()


def _diagnose(line: bytes) -> str:
    """The kernel only says that a line is wrong. Python's parser says how."""
    try:
        json.loads(line.decode(), parse_int=str)
    except json.JSONDecodeError as error:
        return f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return "not valid JSON"
