"""Hashes a function or class that is in memory, with all that it uses.

Such code may come from a notebook's cell, so there is no file to hash. The hash covers its bytecode, its defaults, and
the values of the globals and closure variables that it reads. It follows those into the user's other functions, classes
and modules. A library's function counts only by its name. Line numbers, comments and addresses are left out, so the
hash is the same in every process.
"""

import copyreg
import enum
import functools
import inspect
import logging
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import xxhash
from pydantic import BaseModel

from dj_assets.code_hashing.bytecode import Bytecode, closure_cells, closure_variables
from dj_assets.code_hashing.libraries import (
    is_exported_method,
    is_library_file,
    is_library_module,
    is_library_wrapper,
    library_name,
)
from dj_assets.code_hashing.state import (
    PLAIN_TYPES,
    Assignments,
    attributes_of,
    is_code,
    is_dunder,
    is_immutable,
    is_users_object,
    items_of,
    version_of,
)
from dj_assets.settings import RecipeError

DATA_PACKAGES = sys.stdlib_module_names | {
    *("numpy", "pandas", "polars", "pyarrow", "regex"),
    *("annotated_types", "dj_assets", "pydantic", "pydantic_core", "typing_extensions"),
}
"""The packages whose objects give the same state to `pickle` in every process."""
PICKLE_PROTOCOL = 4
CALLING_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
BOOKKEEPING_NAMES = {
    *("__name__", "__qualname__", "__module__", "__doc__", "__firstlineno__", "__annotations__", "__builtins__"),
    *("__file__", "__cached__", "__path__", "__package__", "__spec__", "__loader__", "__warningregistry__"),
}
"""What Python itself puts in a module or a class."""
UNHASHED_ATTRIBUTES = ("__signature__", "dj_processes")


class UnhashableError(RecipeError):
    """A callable uses something that the hash cannot cover."""

    variable: str | None = None


class CodeHash(NamedTuple):
    digest: str
    files: set[str]
    """The files of the user's code that the hash covers, as tracebacks name them."""
    variables: dict[tuple[str, ...], str]
    """The hash of each variable, by the names that lead to it."""

    def changed_variable(self, earlier: "CodeHash") -> str | None:
        """Return the name of the innermost variable that differs, if one does."""
        paths = sorted({path for path, _ in self.variables.items() ^ earlier.variables.items()})
        return max(paths, key=len)[-1] if paths else None


def hash_code(target: Any, is_strict: bool = True) -> CodeHash:
    """If `is_strict`, raise `UnhashableError` for a callable that uses something which the hash cannot cover."""
    if version_of(target) is None and is_strict:
        return _Hasher(target, None, is_strict).hash_target()
    # One function may assign what another reads, so a first pass finds them all.
    first_pass = _Hasher(target, Assignments(), is_strict)
    first_pass.hash_target()
    method = getattr(target, "func", target)
    assignments = Assignments(first_pass.functions, method.__name__ if isinstance(method, MethodType) else "")
    return _Hasher(target, assignments, is_strict).hash_target()


class _Hasher:
    def __init__(self, target: Any, assignments: Assignments | None, is_strict: bool) -> None:
        """With `assignments`, the hash leaves out the target's state."""
        self._target = target
        self._is_strict = is_strict
        self._skips_state = assignments is not None
        self._assignments = assignments or Assignments()
        self.functions: list[Bytecode] = []
        """The user's functions that the hash covers."""
        self._path: list[str] = []
        """The names that lead from the target to the value that is being hashed."""
        self._variables: dict[tuple[str, ...], str] = {}
        self._open_ids: list[int] = []
        self._known: dict[int, tuple[Any, str]] = {}
        """The hashes of functions and classes by their ids. Each is held, so that its id is not used again."""
        self._classes_in_state: dict[type, None] = {}

    def hash_target(self) -> CodeHash:
        try:
            parts = [self._hash(self._target), self._hash(version_of(self._target))]
            # A cache may fill with objects of a class that the code names, and that must not change the hash.
            class_hashes = set()
            while self._classes_in_state:
                cls, _ = self._classes_in_state.popitem()
                if id(cls) not in self._known:
                    class_hashes.add(self._hash(cls))
        except RecursionError:
            raise self._error("a value that is nested too deeply") from None
        files = {bytecode.function.__code__.co_filename for bytecode in self.functions}
        return CodeHash(_join(*parts, *sorted(class_hashes)), files, self._variables)

    def _error(self, what: str) -> UnhashableError:
        code = getattr(self._target, "func", self._target)
        code = code.__self__ if isinstance(code, MethodType) else code
        name = getattr(code, "__name__", type(code).__name__)
        subject = name if name.isidentifier() else "function"
        variable = f'"{self._path[-1]}", which is or holds ' if self._path else ""
        error = UnhashableError(
            f"this cannot be fingerprinted, because it uses {variable}{what}, and that has no stable hash. Set"
            f' {subject}.dj_version = "1", and change the version whenever that value changes. Or create the value'
            " inside your code."
        )
        error.variable = self._path[-1] if self._path else None
        return error

    def _unhashable(self, value: Any) -> str:
        if self._skips_state:
            return "unhashable"
        raise self._error(f"an object of the class {library_name(type(value))}")

    def _hash(self, value: Any) -> str:
        if type(value) in PLAIN_TYPES:
            return repr(value)
        if id(value) in self._known:
            return self._known[id(value)][1]
        if id(value) in self._open_ids:
            return f"cycle {len(self._open_ids) - self._open_ids.index(id(value))}"
        self._open_ids.append(id(value))
        digest = self._hash_object(value)
        self._open_ids.pop()
        if isinstance(value, FunctionType | type):
            self._known[id(value)] = (value, digest)
        return digest

    def _hash_object(self, value: Any) -> str:
        if type(value) in (list, tuple):
            return _join(type(value).__name__, *map(self._hash, value))
        if isinstance(value, set | frozenset):
            return _join(self._hash(type(value)), *sorted(map(self._hash, value)))
        if type(value) is dict:
            return _join("dict", *map(self._hash, value), *map(self._hash, value.values()))
        if isinstance(value, CodeType):
            return self._hash_code(value)
        if isinstance(value, FunctionType):
            return self._hash_function(value)
        if isinstance(value, type):
            return self._hash_class(value)
        if isinstance(value, ModuleType):
            return self._hash_module(value, None)
        if isinstance(value, functools.partial | functools.partialmethod):
            return _join("partial", self._hash(value.func), self._hash(value.args), self._hash_by_name(value.keywords))
        if is_exported_method(value):
            return f"{library_name(type(value.__self__))}.{value.__name__}"
        if isinstance(value, MethodType):
            return self._hash(("method", value.__func__, value.__self__))
        if isinstance(value, property):
            return self._hash(("property", value.fget, value.fset, value.fdel))
        if isinstance(value, functools.cached_property):
            return self._hash(("cached_property", value.func))
        if isinstance(value, functools.singledispatchmethod):
            return self._hash(dict(value.dispatcher.registry))
        if isinstance(value, enum.Enum):
            return self._hash((type(value), value.value))
        if is_library_wrapper(value):
            return self._hash((type(value), value.__wrapped__))
        if self._skips_state and is_users_object(value):
            return _join(self._hash(type(value)), self._hash_attributes(attributes_of(value)))
        return self._hash_pickled(value)

    # Variables.

    def _hash_by_name(self, values: Mapping[str, Any]) -> str:
        return _join(*(self._hash_named(name, value, self._hash) for name, value in sorted(values.items())))

    def _hash_named(self, name: str, value: Any, hash_value: Callable[[Any], str]) -> str:
        self._path.append(name)
        digest = _join(name, hash_value(value))
        path = tuple(self._path)
        self._variables[path] = _join(self._variables.get(path, ""), digest)
        self._path.pop()
        return digest

    def _hash_attributes(self, attributes: Mapping[str, Any]) -> str:
        assigned = self._assignments.attributes
        return self._hash_variables({name: value for name, value in attributes.items() if name not in assigned})

    def _hash_variables(self, variables: Mapping[str, Any], reader: Bytecode | None = None) -> str:
        """Of a module among the variables, only the attributes that `reader` names count, if that is all it uses."""
        digests = []
        for name, value in sorted(variables.items()):
            if isinstance(value, ModuleType) and reader and name not in reader.names_used_whole():
                digests.append(_join(name, self._hash_module(value, reader)))
            else:
                hash_value = self._hash_without_state if self._skips_state else self._hash
                digests.append(self._hash_named(name, value, hash_value))
        return _join(*digests)

    def _hash_without_state(self, value: Any) -> str:
        if isinstance(value, tuple):
            return _join(self._hash(type(value)), *map(self._hash_without_state, value))
        if isinstance(value, BuiltinMethodType):
            return _join(value.__name__, self._hash_without_state(value.__self__))
        if is_code(value) or is_immutable(value) or is_users_object(value):
            return self._hash(value)
        return _join(self._hash(type(value)), *sorted(self._hash_held_code(value, set())))

    def _hash_held_code(self, value: Any, seen_ids: set[int]) -> Iterator[str]:
        """Yield a hash of each function or class that a value holds, with its place there."""
        if type(value) in PLAIN_TYPES or id(value) in seen_ids:
            return
        if is_code(value) or isinstance(value, BuiltinMethodType):
            yield self._hash_without_state(value)
            return
        seen_ids.add(id(value))
        items = items_of(value)
        if not is_library_module(type(value).__module__):
            self._classes_in_state[type(value)] = None
            items += [item for item in attributes_of(value).items() if item[0] not in self._assignments.attributes]
        for key, item in items:
            for digest in self._hash_held_code(item, seen_ids):
                yield _join(self._hash(key), digest)

    # Code.

    def _hash_code(self, code: CodeType) -> str:
        parameters = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & CALLING_FLAGS)
        names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        return self._hash((code.co_code, code.co_exceptiontable, code.co_consts, parameters, names))

    def _hash_function(self, function: FunctionType) -> str:
        code = function.__code__
        if is_library_file(code.co_filename):
            return self._hash_library_function(function)
        bytecode = Bytecode(function)
        self.functions.append(bytecode)
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
        defaults |= function.__kwdefaults__ or {}
        attributes = {name: value for name, value in vars(function).items() if name not in UNHASHED_ATTRIBUTES}
        return _join(
            self._hash(code),
            self._hash(function.__annotations__),
            self._hash_variables(defaults),
            self._hash_variables(self._variables_read_by(bytecode), bytecode),
            self._hash_variables(bytecode.imported_user_modules(), bytecode),
            self._hash_attributes(attributes),
        )

    def _variables_read_by(self, bytecode: Bytecode) -> dict[str, Any]:
        function = bytecode.function
        global_names = bytecode.names_in("LOAD_GLOBAL", "LOAD_NAME")
        if "globals" in global_names and self._is_strict:
            raise UnhashableError(
                f"this cannot be fingerprinted, because {function.__name__} calls globals(), which hides what it uses."
                " Put the functions or values that it chooses from in a dictionary."
            )
        cells = closure_cells(function)
        closure = closure_variables(function)
        variables = {name: value for name, value in closure.items() if not self._assignments.has_cell(cells[name])}
        return variables | self._globals_among(global_names, function.__globals__)

    def _globals_among(self, names: Collection[str], namespace: Mapping[str, Any]) -> dict[str, Any]:
        present = (namespace.keys() & names) - BOOKKEEPING_NAMES
        return {name: namespace[name] for name in present if not self._assignments.has_global(namespace, name)}

    def _hash_library_function(self, function: FunctionType) -> str:
        variables = closure_variables(function)
        if hasattr(function, "__wrapped__"):
            # A library's decorator has the user's function in its closure, beside state of its own.
            variables = {name: value for name, value in variables.items() if _is_decorator_setting(value)}
        name = f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"
        return _join(name, self._hash(getattr(function, "__wrapped__", None)), self._hash_variables(variables))

    def _hash_module(self, module: ModuleType, reader: Bytecode | None) -> str:
        is_open = reader is not None and -id(module) in self._open_ids
        if is_open or is_library_module(module.__name__):
            return module.__name__
        self._open_ids.append(-id(module))  # Modules may import each other.
        names = reader.used_names if reader else vars(module).keys()
        attributes = self._globals_among(names, vars(module))
        digest = self._hash_variables(self._assignments.without_assigned_data(attributes), reader)
        self._open_ids.pop()
        return digest

    def _hash_class(self, cls: type) -> str:
        if is_library_module(cls.__module__):
            return library_name(cls)
        members = {name: value for name, value in vars(cls).items() if _is_written_by_user(name, value)}
        declared: list[Any] = [cls.__name__, cls.__bases__, type(cls), inspect.get_annotations(cls)]
        if issubclass(cls, enum.Enum):
            members = {name: value for name, value in members.items() if not name.endswith("_")}
        if issubclass(cls, BaseModel):  # Pydantic moves the defaults out of the class.
            for name, field in cls.model_fields.items():
                declared.append((name, field.default, field.default_factory, field.alias, field.metadata))
            for name, private in cls.__private_attributes__.items():
                members[name] = (private.default, private.default_factory)
        return _join(self._hash(declared), self._hash_variables(self._assignments.without_assigned_data(members)))

    def _hash_pickled(self, value: Any) -> str:
        """Hash what `pickle` would store of an object."""
        # A logger is pickled as its name, whatever class a library has set for all loggers, as Dagster's servers do.
        cls = logging.Logger if isinstance(value, logging.Logger) else type(value)
        if is_library_module(cls.__module__) and cls.__module__.partition(".")[0] not in DATA_PACKAGES:
            return self._unhashable(value)
        try:
            reduce = copyreg.dispatch_table.get(cls)
            reduced = reduce(value) if reduce else value.__reduce_ex__(PICKLE_PROTOCOL)
        except Exception:  # noqa: BLE001  Each class refuses in its own way.
            return self._unhashable(value)
        if isinstance(reduced, str):  # It is a global of this name, such as a built-in function.
            return f"{getattr(value, '__module__', '')}.{reduced}"
        return _join(*map(self._hash_pickled_part, reduced))

    def _hash_pickled_part(self, part: Any) -> str:
        if type(part) is dict and all(isinstance(key, str) for key in part):
            return _join(*part, self._hash_by_name(part))  # These are attributes, which messages name.
        return self._hash(list(part) if isinstance(part, Iterator) else part)


def _join(*parts: str) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def _is_decorator_setting(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_decorator_setting, value))
    return type(value) in PLAIN_TYPES or isinstance(value, enum.Enum) or is_code(value)


def _is_written_by_user(name: str, member: Any) -> bool:
    """Return whether a member of a class is more than the bookkeeping of Python or Pydantic."""
    if name in BOOKKEEPING_NAMES or name in UNHASHED_ATTRIBUTES or name.startswith("__pydantic"):
        return False
    if is_dunder(name):
        return type(member) in PLAIN_TYPES or is_code(member) or is_users_object(member)
    return name != "_abc_impl" and not isinstance(member, MemberDescriptorType | GetSetDescriptorType)
