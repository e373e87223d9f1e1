"""Reads from a function's bytecode which names it uses and which it assigns."""

import dis
import importlib
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from dj_assets.code_hashing.libraries import is_library_module

ATTRIBUTE_OPERATIONS = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")


class Bytecode:
    """The instructions of a function, and of the functions and comprehensions inside it."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self._steps = list(_instructions(function.__code__))
        self.used_names: set[str] = {step.argval for step in self._steps if step.opcode in dis.hasname}
        """The globals and attributes that it names."""

    def names_in(self, *operations: str) -> set[str]:
        return {step.argval for step in self._steps if step.opname in operations}

    def names_used_whole(self) -> set[str]:
        """Return the names that it uses other than as `name.attribute`, as in `getattr(name, ...)`."""
        names: set[str] = set()
        for step, following in pairwise(self._steps):
            takes_attribute = following.opname in ATTRIBUTE_OPERATIONS and following.argval != "__dict__"
            if step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST" and not takes_attribute:
                names.update(_names_of(step))
        for step, following in pairwise(self._steps):
            is_import = step.opname in ("IMPORT_NAME", "IMPORT_FROM") and following.opname.startswith("STORE_")
            if is_import and not names.isdisjoint(_names_of(following)):
                names.add(step.argval)
        return names

    def assigned_attributes(self) -> Iterator[tuple[str, bool]]:
        """Yield each attribute that it assigns, and whether that is one of its first parameter, such as `self`."""
        code = self.function.__code__
        first_parameter = code.co_varnames[: min(code.co_argcount, 1)]
        for owner, step in pairwise(self._steps):
            if step.opname == "STORE_ATTR":
                yield step.argval, bool(first_parameter) and _names_of(owner)[-1:] == first_parameter

    def imported_user_modules(self) -> dict[str, ModuleType]:
        """Import the user's own modules that it imports in its body. Libraries are left for the function."""
        modules = {}
        for position, step in enumerate(self._steps):
            if step.opname != "IMPORT_NAME":
                continue
            level, from_names = (argument.argval for argument in self._steps[position - 2 : position])
            with suppress(ImportError):  # The function will meet this error itself, and may expect it.
                name = resolve_name("." * level + step.argval, self.function.__globals__.get("__package__"))
                if not is_library_module(name.partition(".")[0]):
                    modules[name] = importlib.__import__(name, fromlist=from_names or ())
        return modules


def closure_cells(function: FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def closure_variables(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in closure_cells(function).items():
        with suppress(ValueError):  # The variable has no value yet.
            variables[name] = cell.cell_contents
    return variables


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _names_of(step: dis.Instruction) -> tuple[Any, ...]:
    """From Python 3.13, one instruction may name two variables."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)
