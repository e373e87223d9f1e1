"""Runs tight loops over arrays, in the interpreter at first and compiled by Numba once there is enough work.

A *kernel* is a function of flat arrays and numbers that is decorated with `kernel`. Compiling one takes seconds, which
a small run would never win back, so kernels are interpreted until they have used up a shared allowance of time. The
machine code is kept in a cache, from which later runs load it without Numba.

A kernel therefore has to mean the same to Python and to Numba:

- It allocates nothing, and returns only integers. Its caller passes in the arrays for results and for scratch space.
- It writes `array[index] + 0` to read an item that will be changed. In Numba that widens a narrow integer to 64 bits.
- It hashes with `instructions.multiply_add`, whose 63-bit results are the same in both.
"""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from dj_assets.kernels.arguments import ArgumentType, type_of
from dj_assets.kernels.code_cache import cache_path, read_machine_code, write_machine_code
from dj_assets.kernels.machine_code import LoadedKernel, MachineCode

F = TypeVar("F", bound=Callable[..., Any])

interpreter_seconds_left = 0.4
"""The estimated seconds that kernels may still spend in the interpreter. After that, each is compiled when called."""
SECONDS_LEFT_TO_LOAD = 0.35
"""With less of the allowance left than this, a kernel that is in the cache is loaded, which costs little."""

_unregistered_helpers: list[Callable[..., Any]] = []
_loaded_kernels: dict[tuple[Callable[..., Any], tuple[ArgumentType, ...]], LoadedKernel] = {}
_compile_lock = threading.Lock()


def kernel_helper(function: F) -> F:
    """Mark a function that kernels call."""
    _unregistered_helpers.append(function)
    return function


def kernel(interpreted_rate: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that makes a function a kernel.

    `interpreted_rate` is roughly how many items of the first argument the interpreter gets through in a second.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any) -> Any:
            global interpreter_seconds_left
            interpreter_seconds_left -= len(arguments[0]) / interpreted_rate
            if interpreter_seconds_left < SECONDS_LEFT_TO_LOAD:
                loaded = _find_loaded(function, tuple(map(type_of, arguments)))
                if loaded:
                    return loaded(*arguments)
            return function(*map(_for_interpreter, arguments))

        return call

    return decorate


def _for_interpreter(argument: Any) -> Any:
    """Return an array as a memoryview, whose items are Python numbers: quicker than NumPy's, and never overflowing."""
    return argument.data if isinstance(argument, np.ndarray) else argument


def _find_loaded(function: Callable[..., Any], argument_types: tuple[ArgumentType, ...]) -> LoadedKernel | None:
    """Return a kernel's machine code, or None if it is not in the cache and the allowance is not used up yet."""
    key = (function, argument_types)
    if key in _loaded_kernels:
        return _loaded_kernels[key]
    with _compile_lock:
        if key not in _loaded_kernels:
            path = cache_path(function, argument_types)
            code = read_machine_code(path)
            if code is None:
                if interpreter_seconds_left > 0:
                    return None
                code = _compile(function, argument_types)
                write_machine_code(path, code)
            _loaded_kernels[key] = LoadedKernel(function.__name__, code, argument_types)
    return _loaded_kernels[key]


def _compile(function: Callable[..., Any], argument_types: tuple[ArgumentType, ...]) -> MachineCode:
    import numba
    from numba.extending import register_jitable

    from dj_assets.kernels.instructions_compiled import register_instructions
    from dj_assets.kernels.numba_compat import NUMBA_OPTIONS, compile_to_machine_code

    register_instructions()
    while _unregistered_helpers:
        register_jitable(forceinline=True, **NUMBA_OPTIONS)(_unregistered_helpers.pop())
    return compile_to_machine_code(numba.njit(**NUMBA_OPTIONS)(function), argument_types)
