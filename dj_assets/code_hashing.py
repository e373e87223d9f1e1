"""Hashes a function or class that is in memory, with all that it uses, for a recipe that is a Python dictionary.

Such code may come from a notebook's cell, so there is no file to hash. The hash covers its bytecode, its defaults, and
the values of the globals and closure variables that it reads. It follows those into the user's other functions, classes
and modules. A library's function counts only by its name. Line numbers, comments and addresses are left out, so the
hash is the same in every process.

An attribute `version` stands in for the variables that are not constants, such as a loaded model or a cache.
"""

import copyreg
import dis
import enum
import functools
import importlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import xxhash
from pydantic import BaseModel

from dj_assets.settings import RecipeError

PLAIN_TYPES = frozenset({type(None), type(...), bool, int, float, complex, str, bytes, range})
DATA_PACKAGES = sys.stdlib_module_names | {
    *("numpy", "pandas", "polars", "pyarrow", "regex"),
    *("annotated_types", "dj_assets", "pydantic", "pydantic_core", "typing_extensions"),
}
"""The packages whose objects give the same state to `pickle` in every process."""
PICKLE_PROTOCOL = 4
CALLING_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
OWN_PACKAGES = ("dj_assets", "dj_resources")


class CodeHasher:
    """Hashes one function, class or other callable."""

    def __init__(self, target: Any) -> None:
        self._target = target
        self.files: set[str] = set()
        """The files of the user's code that the hash covers, as tracebacks name them."""
        self._has_version = False
        self._variables: list[str] = []
        """The names that lead from the target to the value that is being hashed."""
        self._open_ids: list[int] = []
        self._known: dict[int, tuple[Any, str]] = {}
        """The hashes of functions and classes by their ids. Each is held, so that its id is not used again."""

    def hexdigest(self, skips_unhashable: bool = False) -> str:
        """Raise `RecipeError` if the target uses a value that has no stable hash, unless it has a `version`."""
        version = _own_version(self._target)
        self._has_version = skips_unhashable or version is not None
        try:
            return _join(self._hash(self._target), self._hash(version))
        except RecursionError:
            raise self._error("a value that is nested too deeply") from None

    def _error(self, what: str) -> RecipeError:
        code = getattr(self._target, "func", self._target)
        code = code.__self__ if isinstance(code, MethodType) else code
        name = getattr(code, "__name__", type(code).__name__)
        subject = name if name.isidentifier() else "function"
        variable = f'"{self._variables[-1]}", which is or holds ' if self._variables else ""
        return RecipeError(
            f"this cannot be fingerprinted, because it uses {variable}{what}, and that has no stable hash. Set"
            f' {subject}.version = "1", and change the version whenever that value changes. Or create the value inside'
            " your code."
        )

    def _unhashable(self, value: Any) -> str:
        if self._has_version:
            return "unhashable"
        raise self._error(f"an object of the class {_library_name(type(value))}")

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
            return self._hash_module(value, [name for name in vars(value) if not _is_dunder(name)])
        if isinstance(value, functools.partial | functools.partialmethod):
            arguments = [self._hash_named(name, argument) for name, argument in sorted(value.keywords.items())]
            return _join("partial", self._hash(value.func), self._hash(value.args), *arguments)
        if _is_exported_method(value):
            return f"{_library_name(type(value.__self__))}.{value.__name__}"
        if isinstance(value, MethodType):
            return self._hash(("method", value.__func__, value.__self__))
        if isinstance(value, property):
            return self._hash(("property", value.fget, value.fset, value.fdel))
        if isinstance(value, functools.cached_property):
            return self._hash(("cached_property", value.func))
        if isinstance(value, enum.Enum):
            return self._hash((type(value), value.value))
        if _is_library_wrapper(value):
            return self._hash((type(value), value.__wrapped__))
        return self._hash_state(value)

    def _hash_named(self, name: str, value: Any) -> str:
        self._variables.append(name)
        digest = _join(name, self._hash(value))
        self._variables.pop()
        return digest

    def _hash_variables(self, variables: Mapping[str, Any], used_names: Iterable[str] = ()) -> str:
        """Of a module among the variables, only the attributes in `used_names` count."""
        digests = []
        for name, value in sorted(variables.items()):
            if isinstance(value, ModuleType) and used_names:
                digests.append(_join(name, self._hash_module(value, used_names)))
            elif _is_constant(value) or not self._has_version:
                digests.append(self._hash_named(name, value))
        return _join(*digests)

    def _hash_code(self, code: CodeType) -> str:
        parameters = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & CALLING_FLAGS)
        names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        return self._hash((code.co_code, code.co_exceptiontable, code.co_consts, parameters, names))

    def _hash_function(self, function: FunctionType) -> str:
        code = function.__code__
        variables = _closure_variables(function)
        if _is_library_file(code.co_filename):
            # A library's decorator has the user's function in its closure, beside state of its own.
            constants = {name: value for name, value in variables.items() if _is_constant(value)}
            is_wrapper = hasattr(function, "__wrapped__")
            wrapped = self._hash(getattr(function, "__wrapped__", None))
            module = function.__globals__.get("__name__")
            closure = self._hash_variables(constants if is_wrapper else variables)
            return _join(f"{module}.{code.co_qualname}", wrapped, closure)

        self.files.add(code.co_filename)
        instructions = list(_instructions(code))
        used_names = {step.argval for step in instructions if step.opcode in dis.hasname}
        for name in _names_in(instructions, "LOAD_GLOBAL", "LOAD_NAME"):
            if name in function.__globals__ and not _is_dunder(name):
                variables[name] = function.__globals__[name]
        variables |= _imported_user_modules(instructions, function.__globals__.get("__package__"))
        variables |= {f".{name}": value for name, value in vars(function).items() if name != "__signature__"}
        if self._has_version:  # A variable that the function sets is state, such as a model that is loaded once.
            assigned = _names_in(instructions, "STORE_GLOBAL", "STORE_DEREF")
            variables = {name: value for name, value in variables.items() if name not in assigned}

        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
        defaults |= function.__kwdefaults__ or {}
        return _join(
            self._hash(code),
            self._hash(function.__annotations__),
            *(self._hash_named(name, value) for name, value in defaults.items()),
            self._hash_variables(variables, used_names),
        )

    def _hash_module(self, module: ModuleType, used_names: Iterable[str]) -> str:
        if _is_library_module(module.__name__) or -id(module) in self._open_ids:
            return module.__name__
        self._open_ids.append(-id(module))  # Modules may import each other.
        attributes = {name: vars(module)[name] for name in used_names if name in vars(module) and not _is_dunder(name)}
        digest = self._hash_variables(attributes, used_names)
        self._open_ids.pop()
        return digest

    def _hash_class(self, cls: type) -> str:
        if _is_library_module(cls.__module__):
            return _library_name(cls)
        members = {name: value for name, value in vars(cls).items() if _is_written_by_user(name, value)}
        declared: list[Any] = [cls.__name__, cls.__bases__, inspect.get_annotations(cls)]
        if issubclass(cls, enum.Enum):
            members = {name: value for name, value in members.items() if not name.endswith("_")}
        if issubclass(cls, BaseModel):  # Pydantic moves the defaults out of the class.
            for name, field in cls.model_fields.items():
                declared.append((name, field.default, field.default_factory, field.alias, field.metadata))
            for name, private in cls.__private_attributes__.items():
                members[name] = (private.default, private.default_factory)
        return _join(self._hash(declared), self._hash_variables(members))

    def _hash_state(self, value: Any) -> str:
        """Hash what `pickle` would store of an object."""
        cls = type(value)
        if _is_library_module(cls.__module__) and cls.__module__.partition(".")[0] not in DATA_PACKAGES:
            return self._unhashable(value)
        try:
            reduce = copyreg.dispatch_table.get(cls)
            reduced = reduce(value) if reduce else value.__reduce_ex__(PICKLE_PROTOCOL)
        except Exception:  # noqa: BLE001  Each class refuses in its own way.
            return self._unhashable(value)
        if isinstance(reduced, str):  # It is a global of this name, such as a built-in function.
            return f"{getattr(value, '__module__', '')}.{reduced}"
        return self._hash([list(part) if isinstance(part, Iterator) else part for part in reduced])


def _join(*parts: str) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _library_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _own_version(target: Any) -> Any:
    """Return the `version` that the user has set, and not one that a class inherits from a library."""
    holders = target.__mro__ if isinstance(target, type) else (target, *type(target).__mro__)
    for holder in holders:
        if isinstance(holder, type) and _is_library_module(holder.__module__):
            continue
        if "version" in getattr(holder, "__dict__", ()):
            return vars(holder)["version"]
    if isinstance(target, functools.partial):
        return _own_version(target.func)
    return _own_version(target.__self__) if isinstance(target, MethodType) else None


def _is_constant(value: Any) -> bool:
    """Return whether a value is code, or data that cannot change while a run uses it."""
    if isinstance(value, tuple | frozenset):
        return all(map(_is_constant, value))
    code_types = (FunctionType, type, ModuleType, functools.partial, functools.cached_property, property)
    is_pattern = type(value).__name__ == "Pattern"
    is_plain = type(value) in PLAIN_TYPES or isinstance(value, Path | enum.Enum) or is_pattern
    return is_plain or isinstance(value, code_types) or _is_library_wrapper(value)


def _is_library_wrapper(value: Any) -> bool:
    """Return whether this is a decorated function, as `functools.cache` and `staticmethod` make."""
    has_wrapped = isinstance(value, staticmethod | classmethod) or "__wrapped__" in getattr(value, "__dict__", ())
    return has_wrapped and _is_library_module(type(value).__module__)


def _is_exported_method(value: Any) -> bool:
    """Return whether a library offers this method of its own hidden object as a function, as with `random.choice`."""
    if not inspect.isroutine(value) or not hasattr(value, "__self__"):
        return False
    module_name = type(value.__self__).__module__
    return _is_library_module(module_name) and getattr(sys.modules.get(module_name), value.__name__, None) is value


def _is_written_by_user(name: str, member: Any) -> bool:
    """Return whether a member of a class is more than the bookkeeping of Python or Pydantic."""
    if _is_dunder(name):
        return isinstance(member, FunctionType | staticmethod | classmethod)
    return name != "_abc_impl" and not isinstance(member, MemberDescriptorType | GetSetDescriptorType)


def _closure_variables(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            variables[name] = cell.cell_contents
    return variables


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of a function, and of the functions and comprehensions inside it."""
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _names_in(instructions: Iterable[dis.Instruction], *operations: str) -> set[str]:
    return {step.argval for step in instructions if step.opname in operations}


def _imported_user_modules(instructions: list[dis.Instruction], package: str | None) -> dict[str, ModuleType]:
    """Import the user's own modules that a function imports in its body. Libraries are left for the function."""
    modules = {}
    for position, step in enumerate(instructions):
        if step.opname != "IMPORT_NAME":
            continue
        level, from_names = (argument.argval for argument in instructions[position - 2 : position])
        with suppress(ImportError):  # The function will meet this error itself, and may expect it.
            name = resolve_name("." * level + step.argval, package)
            if not _is_library_module(name.partition(".")[0]):
                modules[f"import {name}"] = importlib.__import__(name, fromlist=from_names or ())
    return modules


def _is_library_module(name: str) -> bool:
    if name == "__main__":
        return False
    if name.partition(".")[0] in sys.stdlib_module_names:
        return True
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None) if module or "." in name else find_spec(name)
    if spec is None:
        return False
    locations = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
    return any(map(_is_library_file, locations))


def _is_library_file(path: str) -> bool:
    return path.startswith(("<frozen ", *_library_folders()))


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders += [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    folders += [str(Path(__file__).parent.with_name(package)) for package in OWN_PACKAGES]
    return tuple(f"{folder}/" for folder in folders)
