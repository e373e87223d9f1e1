"""A compiled kernel, as machine code that runs without Numba. Numba takes a second to load, and LLVM alone 50 ms."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from dj_assets.kernels.arguments import ArgumentType, c_types, c_values

SUCCESS_CODES = (0, -2)
"""What a function of Numba's returns after `return value`, and after `return None`."""


class MachineCode(NamedTuple):
    symbol: str
    """The name of the function in `object_file`."""
    result_count: int
    """How many integers the kernel returns. More than one are a tuple."""
    object_file: bytes


class LoadedKernel:
    """Calls machine code, without holding the GIL."""

    def __init__(self, name: str, code: MachineCode, argument_types: Sequence[ArgumentType]) -> None:
        self._name = name
        self._result_count = code.result_count
        self._engine = _load_object_file(code.object_file)  # The code stays in memory as long as this lives.
        # The first two arguments say where to put the result, and where the details of an exception.
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, *c_types(argument_types))
        self._function = prototype(self._engine.get_function_address(code.symbol))

    def __call__(self, *arguments: Any) -> Any:
        results = (ctypes.c_int64 * (self._result_count + 1))()
        exception = ctypes.c_void_p()
        if self._function(results, ctypes.byref(exception), *c_values(arguments)) not in SUCCESS_CODES:
            raise RuntimeError(f"The kernel {self._name} raised an exception.")
        if self._result_count == 0:
            return None
        return results[0] if self._result_count == 1 else tuple(results[: self._result_count])


@cache
def describe_processor() -> str:
    """Return a text that is the same wherever the same machine code can run."""
    import llvmlite
    from llvmlite import binding

    features = binding.get_host_cpu_features().flatten()
    return " ".join([llvmlite.__version__, binding.get_process_triple(), binding.get_host_cpu_name(), features])


def _load_object_file(object_file: bytes) -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    return engine
