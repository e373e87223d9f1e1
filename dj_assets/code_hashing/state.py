"""Finds a callable's *state*: the values that may change while it runs, such as a cache, a count or a loaded model.

A callable with the attribute `dj_version` is hashed without its state. The code that the state holds still counts.
"""

import enum
import functools
from collections import deque
from collections.abc import Iterable, Mapping
from types import FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from dj_assets.code_hashing.bytecode import Bytecode, closure_cells
from dj_assets.code_hashing.libraries import is_library_module, is_library_wrapper

PLAIN_TYPES = frozenset({type(None), type(...), bool, int, float, complex, str, bytes, range})
CODE_TYPES = (FunctionType, MethodType, type, ModuleType, functools.partial, functools.partialmethod)
DESCRIPTOR_TYPES = (property, functools.cached_property, functools.singledispatchmethod)
CONTAINER_TYPES = (list, set, deque, dict, MappingProxyType, SimpleNamespace)
CONSTRUCTORS = ("__new__", "__init__", "__post_init__", "model_post_init", "__setstate__")


class Assignments:
    """The variables and attributes that some functions assign while they run."""

    def __init__(self, functions: Iterable[Bytecode] = (), called_name: str = "") -> None:
        """`called_name` is that of the method which the recipe calls, if it calls one."""
        functions = list(functions)
        self._globals: set[tuple[int, str]] = set()
        self._cell_ids: set[int] = set()
        self.attributes: set[str] = set()

        called_names = {called_name}
        for bytecode in functions:
            if bytecode.function.__name__ not in CONSTRUCTORS:
                called_names |= bytecode.used_names
        for bytecode in functions:
            function = bytecode.function
            self._globals |= {(id(function.__globals__), name) for name in bytecode.names_in("STORE_GLOBAL")}
            assigned_cells = bytecode.names_in("STORE_DEREF")
            self._cell_ids |= {id(cell) for name, cell in closure_cells(function).items() if name in assigned_cells}
            # What a constructor, or a setter that no code here calls, gives to `self` is a setting.
            name = function.__name__
            is_called = name not in CONSTRUCTORS and (name in called_names or is_dunder(name))
            self.attributes |= {each for each, is_own in bytecode.assigned_attributes() if is_called or not is_own}

    def has_global(self, namespace: Mapping[str, Any], name: str) -> bool:
        return (id(namespace), name) in self._globals

    def without_assigned_data(self, members: Mapping[str, Any]) -> dict[str, Any]:
        """Code in a class or module always stays, since the attribute of that name may be another object's."""
        return {name: value for name, value in members.items() if name not in self.attributes or is_code(value)}

    def has_cell(self, cell: Any) -> bool:
        return id(cell) in self._cell_ids


def version_of(target: Any) -> Any:
    """Return the `dj_version` of a callable, or of the function or object behind it, or else None."""
    return _attribute_of_callable(target, "dj_version")


def processes_choice(target: Any) -> bool | None:
    """Return the attribute `dj_processes` of a callable, or of the function or object behind it, or else None."""
    choice: bool | None = _attribute_of_callable(target, "dj_processes")
    return choice


def _attribute_of_callable(target: Any, name: str) -> Any:
    value = getattr(target, name, None)
    if value is None and isinstance(target, functools.partial):
        return _attribute_of_callable(target.func, name)
    if value is None and isinstance(target, MethodType):
        return _attribute_of_callable(target.__self__, name)
    return value


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_code(value: Any) -> bool:
    return isinstance(value, CODE_TYPES + DESCRIPTOR_TYPES) or is_library_wrapper(value)


def is_immutable(value: Any) -> bool:
    """By Python's convention, an object that is hashed by its value never changes. Nor does an expression of Polars."""
    if type(value) in PLAIN_TYPES or isinstance(value, enum.Enum):
        return True
    is_expression = type(value).__module__ == "polars.expr.expr"
    hash_method: Any = type(value).__hash__
    return is_expression or hash_method not in (None, object.__hash__)


def is_users_object(value: Any) -> bool:
    """Return whether this is an object of the user's own class, which is all in its attributes."""
    is_builtin_value = isinstance(value, (*CONTAINER_TYPES, *PLAIN_TYPES, tuple, frozenset))
    return not is_builtin_value and not is_library_module(type(value).__module__)


def attributes_of(value: Any) -> dict[str, Any]:
    """Return an object's attributes, with those in slots and without those that `cached_property` has stored."""
    state = object.__getstate__(value)
    attributes: dict[str, Any] = {}
    for part in state if isinstance(state, tuple) else (state,):
        attributes |= part or {}
    cls = type(value)
    cached = {name for name in attributes if isinstance(getattr(cls, name, None), functools.cached_property)}
    return {name: item for name, item in attributes.items() if name not in cached}


def items_of(value: Any) -> list[tuple[Any, Any]]:
    """Return what a container holds, by key or position. A set's items have no position."""
    if isinstance(value, dict | MappingProxyType):
        return [*value.items(), *((None, key) for key in value if type(key) not in PLAIN_TYPES)]
    if isinstance(value, SimpleNamespace):
        return list(vars(value).items())
    if isinstance(value, set | frozenset):
        return [(None, item) for item in value]
    return list(enumerate(value)) if isinstance(value, list | tuple | deque) else []
