"""Runs tight loops over arrays, in the interpreter at first and compiled by Numba once there is enough work.

A *kernel* is a function of flat arrays and numbers that is decorated with `kernel`. Compiling one takes seconds, which
a small run would never win back, so kernels are interpreted until they have used up a shared allowance of time. The
machine code is kept in a cache, from which later runs load it without Numba.

A kernel therefore has to mean the same to Python and to Numba:

- It allocates nothing, and returns only integers. Its caller passes in the arrays for results and for scratch space.
- It writes `array[index] + 0` to read an item that will be changed. In Numba that widens a narrow integer to 64 bits.
- It hashes with `multiply_add`, whose 63-bit results are the same in both.
"""

import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

import numpy as np

from dj_assets.kernels.arguments import ArgumentType, type_of
from dj_assets.kernels.code_cache import cache_path, read_machine_code, write_machine_code
from dj_assets.kernels.machine_code import LoadedKernel, MachineCode

F = TypeVar("F", bound=Callable[..., Any])

NUMBA_OPTIONS = {"_nrt": False}
"""Turns off Numba's memory management. Kernels allocate nothing, and counting references would halve their speed."""

HASH_MASK = 2**63 - 1
"""Keeps the low 63 bits of a hash, so that it fits a signed 64-bit integer."""
HASH_FACTOR = 0x5851F42D4C957F2D
"""The multiplier of kernels' hashes: an odd number that spreads bits well."""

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


@kernel_helper
def unsigned(index: int) -> int:
    """Return an index that is not negative. Numba then leaves out its test for one that counts from the end.

    The result is still a signed integer, so unlike that of `instructions.unsigned` it may be used in arithmetic.
    """
    return index & HASH_MASK


def multiply_add(value: int, factor: int, addend: int) -> int:
    """Return `value * factor + addend` modulo 2**63, for hashing in kernels."""
    return (value * factor + addend) & HASH_MASK


def _unsigned_times_plus(value: int, factor: int, addend: int) -> Any:
    """Stand in for `multiply_add` in compiled code.

    Numba assumes that signed arithmetic never overflows, and would drop the mask.
    """
    return np.int64((np.uint64(value) * np.uint64(factor) + np.uint64(addend)) & np.uint64(HASH_MASK))


def prefetch(array: Any, index: int) -> None:
    """In compiled code, have the processor start to fetch an item that will soon be needed, and do not wait for it."""


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Stand in for `prefetch` in compiled code, with LLVM's instruction of that name."""
    from llvmlite import ir

    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    address = builder.bitcast(builder.gep(array.data, [arguments[1]]), ir.IntType(8).as_pointer())
    options = [ir.IntType(32)(option) for option in (0, 3, 1)]  # For reading, into all caches, as data.
    function_type = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *options)])
    builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type), [address, *options])
    return context.get_dummy_value()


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


@cache
def _load_numba() -> Any:
    import numba
    from numba.extending import lower_builtin, overload, type_callable

    from dj_assets.kernels.instructions_compiled import register_instructions

    register_instructions(NUMBA_OPTIONS | {"forceinline": True})
    register = overload(multiply_add, NUMBA_OPTIONS | {"forceinline": True}, strict=False)
    register(lambda *_: _unsigned_times_plus)
    type_callable(prefetch)(lambda _: lambda array, index: numba.types.none)
    lower_builtin(prefetch, numba.types.Array, numba.types.Integer)(_emit_prefetch)
    return numba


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
    from numba.extending import register_jitable

    from dj_assets.kernels.numba_compat import WITHOUT_WRAPPERS, compile_to_machine_code

    while _unregistered_helpers:
        register_jitable(forceinline=True, **NUMBA_OPTIONS, **WITHOUT_WRAPPERS)(_unregistered_helpers.pop())
    dispatcher = _load_numba().njit(**NUMBA_OPTIONS, **WITHOUT_WRAPPERS)(function)
    return compile_to_machine_code(dispatcher, argument_types)
