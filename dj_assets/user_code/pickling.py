"""Pickles a user's code *by value*: its bytecode, and the present value of each global that it reads.

So a worker runs exactly what the main process has, whatever has become of the files. Libraries go by name.
"""

import dataclasses
import dis
import functools
import io
import marshal
import pickle
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from dj_assets.code_hashing.libraries import is_library_file
from dj_assets.user_code.set_order import ListedSet, list_set, restore_set
from dj_resources.processes.errors import NeedsMainProcess

MODEL_LIBRARIES = frozenset({"cupy", "jax", "onnxruntime", "tensorflow", "torch", "transformers", "vllm"})
"""Code that uses one of these stays in the main process. They use all cores or a GPU, and their models are large."""
MAX_PICKLE_BYTES = 100_000_000
MARSHAL_VERSION = 2
"""Later versions give other bytes for the same code as its reference counts change."""
REFUSED_BUILTINS = {
    "hash": "which gives other numbers for a text in each process",
    **dict.fromkeys(("globals", "eval", "exec"), "which may need variables that a worker is not sent"),
}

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


def pickle_by_value(value: Any, module_names: Collection[str] = (), is_strict: bool = False) -> bytes:
    """Pickle a value, with whatever it uses of these modules, of a script or of a notebook. `unpickle` loads it.

    With `is_strict`, sets keep their order, and code that calls one of the `REFUSED_BUILTINS` is refused.
    """
    file = _BoundedFile()
    with _registered_by_value(module_names):
        (_StrictPickler if is_strict else _Pickler)(file, module_names).dump(value)
    return file.getvalue()


def unpickle(data: bytes) -> Any:
    return _Unpickler(data).load()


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
    def __init__(self, file: io.BytesIO, module_names: Collection[str]) -> None:
        super().__init__(file)
        self._module_names = {"__main__", *module_names}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which warnings and crash reports show.
            return marshal.loads, (marshal.dumps(value, MARSHAL_VERSION),)
        if value is dataclasses.MISSING:  # Code compares a field's default with it by identity.
            return getattr, (dataclasses, "MISSING")
        module_name = _module_name_of(value)
        if module_name.partition(".")[0] in MODEL_LIBRARIES:
            raise NeedsMainProcess
        if module_name in self._module_names and isinstance(value, _CachedFunction):
            parameters = value.cache_parameters()  # It would go by its name. Its cache starts empty.
            return _cached, (value.__wrapped__, parameters["maxsize"], parameters["typed"])
        return super().reducer_override(value)


class _StrictPickler(_Pickler):
    def __init__(self, file: io.BytesIO, module_names: Collection[str]) -> None:
        super().__init__(file, module_names)
        self._listed_sets: dict[int, tuple[Any, ListedSet | None]] = {}
        """By the set's id, which no other object can take while the set is held here."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and value.__module__ in self._module_names:
            _refuse_builtins(value)
        return super().reducer_override(value)

    def persistent_id(self, value: Any) -> ListedSet | None:
        """This is the only method that `pickle` calls for a set."""
        if type(value) is not set and type(value) is not frozenset:
            return None
        if id(value) not in self._listed_sets:
            self._listed_sets[id(value)] = value, list_set(value)
        return self._listed_sets[id(value)][1]


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self._sets: dict[int, Any] = {}

    def persistent_load(self, listed: ListedSet) -> Any:
        if id(listed) not in self._sets:
            self._sets[id(listed)] = restore_set(listed)
        return self._sets[id(listed)]


def _module_name_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    has_own_module = isinstance(value, type | FunctionType | _CachedFunction)
    return str(value.__module__ if has_own_module else type(value).__module__)


def _cached(function: Callable[..., Any], maxsize: int | None, typed: bool) -> Callable[..., Any]:
    return functools.lru_cache(maxsize, typed)(function)


def _refuse_builtins(function: FunctionType) -> None:
    names = _loaded_globals(function.__code__) - function.__globals__.keys()
    if function.__name__ == "__hash__":
        names.discard("hash")
    for name, reason in REFUSED_BUILTINS.items():
        if name in names:
            raise NeedsMainProcess(f"it calls {name}(), {reason}")


def _loaded_globals(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return names.union(*(_loaded_globals(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
