"""Pickles a user's code *by value*: its bytecode, and the present value of each global that it reads.

So a worker runs exactly what the main process has, whatever has become of the files. Libraries go by name.
"""

import dis
import functools
import io
import marshal
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from dj_assets.code_hashing.libraries import is_library_file
from dj_resources.processes.errors import NeedsMainProcess

MODEL_LIBRARIES = frozenset({"cupy", "jax", "onnxruntime", "tensorflow", "torch", "transformers", "vllm"})
"""Code that uses one of these stays in the main process. They use all cores or a GPU, and their models are large."""
MAX_PICKLE_BYTES = 100_000_000
MARSHAL_VERSION = 2
"""Later versions give other bytes for the same code as its reference counts change."""

_CachedFunction = type(functools.cache(len))
_registry_lock = threading.Lock()


def imported_user_modules() -> set[str]:
    """Return the names of the imported modules that are not installed as libraries."""
    names = set()
    for name, module in list(sys.modules.items()):
        if not issubclass(type(module), ModuleType):
            continue
        file = object.__getattribute__(module, "__dict__").get("__file__")  # `getattr` would load a lazy module.
        is_source = isinstance(file, str) and file.endswith(".py") and not is_library_file(file)
        if is_source and name != "__main__" and name.partition(".")[0] not in sys.stdlib_module_names:
            names.add(name)
    return names


def pickle_by_value(value: Any, module_names: Collection[str] = (), refuses_hash: bool = False) -> bytes:
    """Pickle a value, with whatever it uses of these modules, of a script or of a notebook."""
    file = _BoundedFile()
    with _registered_by_value(module_names):
        _Pickler(file, module_names, refuses_hash).dump(value)
    return file.getvalue()


@contextmanager
def _registered_by_value(module_names: Collection[str]) -> Iterator[None]:
    """cloudpickle has one registry for the process, which is left as the user's program had it."""
    with _registry_lock:
        new_names = (sys.modules.keys() & module_names) - cloudpickle.list_registry_pickle_by_value()
        modules = [sys.modules[name] for name in new_names if getattr(sys.modules[name], "__name__", None) == name]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


class _BoundedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_PICKLE_BYTES:
            raise NeedsMainProcess(f"it holds over {MAX_PICKLE_BYTES / 1e6:.0f} MB, which each process would need")
        return super().write(data)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, module_names: Collection[str], refuses_hash: bool) -> None:
        super().__init__(file)
        self._module_names = {"__main__", *module_names}
        self._refuses_hash = refuses_hash

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which warnings and crash reports show.
            return marshal.loads, (marshal.dumps(value, MARSHAL_VERSION),)
        module_name = _module_name_of(value)
        if module_name.partition(".")[0] in MODEL_LIBRARIES:
            raise NeedsMainProcess
        if module_name in self._module_names:
            if isinstance(value, _CachedFunction):  # It would go by its name. Its cache starts empty.
                parameters = value.cache_parameters()
                return _cached, (value.__wrapped__, parameters["maxsize"], parameters["typed"])
            if self._refuses_hash and isinstance(value, FunctionType) and _calls_hash(value):
                raise NeedsMainProcess("it calls hash(), which gives other numbers for a text in each process")
        return super().reducer_override(value)


def _module_name_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    has_own_module = isinstance(value, type | FunctionType | _CachedFunction)
    return str(value.__module__ if has_own_module else type(value).__module__)


def _cached(function: Callable[..., Any], maxsize: int | None, typed: bool) -> Callable[..., Any]:
    return functools.lru_cache(maxsize, typed)(function)


def _calls_hash(function: FunctionType) -> bool:
    def loads_hash(code: CodeType) -> bool:
        inner_codes = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
        return "hash" in names or any(map(loads_hash, inner_codes))

    return function.__name__ != "__hash__" and "hash" not in function.__globals__ and loads_hash(function.__code__)
