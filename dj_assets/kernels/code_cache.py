"""Keeps compiled kernels in the user's cache folder, so that a new install or environment compiles nothing again.

A file's name is a hash of all that shapes its code. It holds a checksum, a line of JSON, and the object file.
"""

import json
import logging
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash

from dj_assets.kernels.arguments import ArgumentType
from dj_assets.kernels.machine_code import MachineCode, describe_processor

CHECKSUM_BYTES = 16


def cache_folder() -> Path:
    user_cache = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(user_cache, "dj-assets", "kernels")


def cache_path(function: Callable[..., Any], argument_types: Sequence[ArgumentType]) -> Path:
    description = [_hash_of_compiler(), describe_processor(), _hash_of_function(function), argument_types]
    return cache_folder() / f"{function.__name__.strip('_')}-{xxhash.xxh3_128_hexdigest(repr(description).encode())}"


def read_machine_code(path: Path) -> MachineCode | None:
    """Return None if the file is missing, unreadable or damaged. The kernel is then compiled again."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, body = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    if checksum != xxhash.xxh3_128_digest(body):
        return None
    header, object_file = body.split(b"\n", 1)
    symbol, result_count = json.loads(header)
    return MachineCode(symbol, result_count, object_file)


def write_machine_code(path: Path, code: MachineCode) -> None:
    body = json.dumps([code.symbol, code.result_count]).encode() + b"\n" + code.object_file
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(xxhash.xxh3_128_digest(body) + body)
        draft.replace(path)
    except OSError as error:
        _warn_of_unwritable_folder(path.parent, error.strerror)


@cache
def _warn_of_unwritable_folder(folder: Path, cause: str | None) -> None:
    logging.getLogger("dj_resources").warning(
        f"{folder}: {cause}. Compiled code cannot be kept there, so each run takes some seconds to compile it again."
        " Set XDG_CACHE_HOME to a folder that can be written."
    )


@cache
def _hash_of_compiler() -> str:
    """Return a hash of this package's source, and of the variables that change what Numba does."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    variables = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return xxhash.xxh3_128_hexdigest(repr([sources, variables]).encode())


@cache
def _hash_of_function(function: FunctionType) -> str:
    return xxhash.xxh3_128_hexdigest(repr(list(_definition_of(function.__code__, function))).encode())


def _definition_of(code: CodeType, function: FunctionType) -> Iterator[object]:
    """Yield a function's bytecode, the constants that it reads, and the same of the helpers that it calls."""
    yield code.co_code, code.co_names, code.co_argcount, function.__defaults__
    for constant in code.co_consts:
        yield list(_definition_of(constant, function)) if isinstance(constant, CodeType) else constant
    values = [function.__globals__.get(name) for name in code.co_names]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    modules = [value for value in values if isinstance(value, ModuleType) and value is not np]
    values += [getattr(module, name, None) for module in modules for name in code.co_names]
    for value in values:
        if isinstance(value, FunctionType):
            yield _hash_of_function(value)
        elif isinstance(value, np.ndarray):
            yield value.dtype.str, value.shape, value.tobytes()
        elif not isinstance(value, ModuleType):
            yield value
