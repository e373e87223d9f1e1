"""Takes the machine code out of a function that Numba has compiled. Numba has no public way to do that."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import binding

from dj_assets.kernels.arguments import ArgumentType
from dj_assets.kernels.machine_code import MachineCode

NUMBA_OPTIONS = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
"""Leaves out all that needs Numba's runtime: its memory management, and the code that lets Python call a function."""


def compile_to_machine_code(dispatcher: Any, argument_types: Sequence[ArgumentType]) -> MachineCode:
    """`dispatcher` is what `numba.njit` has returned, with `NUMBA_OPTIONS`."""
    signature = tuple(map(_numba_type, argument_types))
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    _, _, (object_file, bitcode) = compiled.library.serialize_using_object_code()
    _require_no_runtime(dispatcher.__name__, bitcode)
    result_count = _count_results(dispatcher.__name__, compiled.signature.return_type)
    return MachineCode(compiled.fndesc.mangled_name, result_count, object_file)


def _numba_type(argument_type: ArgumentType) -> Any:
    item_type = numba.from_dtype(np.dtype(argument_type.dtype))
    if not argument_type.dimensions:
        return item_type
    return numba.types.Array(item_type, argument_type.dimensions, "C" if argument_type.is_contiguous else "A")


def _count_results(name: str, return_type: Any) -> int:
    if return_type == numba.types.none:
        return 0
    result_types = list(return_type) if isinstance(return_type, numba.types.BaseTuple) else [return_type]
    if any(numba.types.unliteral(result_type) != numba.types.int64 for result_type in result_types):
        raise TypeError(f"The kernel {name} returns {return_type}, and not None or 64-bit integers.")
    return len(result_types)


def _require_no_runtime(name: str, bitcode: bytes) -> None:
    """Refuse code that calls anything but the C library. LLVM would end the process on loading it without Numba."""
    c_library = ctypes.CDLL(None)
    for function in binding.parse_bitcode(bitcode).functions:
        is_external = function.is_declaration and not function.name.startswith("llvm.")
        if is_external and not hasattr(c_library, function.name):
            raise TypeError(f"The kernel {name} calls {function.name}, which is part of Numba's runtime.")
