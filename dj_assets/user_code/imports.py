"""Decides what a user's code may import in a worker process.

The code has come by value, so it needs none of the user's modules. An import of one would give it a second copy of
their classes and variables, from a file that may have been edited since it was fingerprinted.
"""

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any

from dj_assets.user_code.pickling import MODEL_LIBRARIES
from dj_resources.processes.errors import NeedsMainProcess

Sources = Mapping[str, tuple[str, bytes]]
"""The path and the fingerprinted content of each module, by its name."""


def run_top_level(module_name: str, sources: Sources) -> None:
    """Import a module and forget it. Its top level may set up a library, such as by giving it a seed."""
    with _replacing_modules(sources.keys(), sources):
        import_module(module_name)


@contextmanager
def refusing_imports(module_names: Collection[str]) -> Iterator[None]:
    """Raise `NeedsMainProcess` from any import of these modules, or of a library for models."""
    with _replacing_modules(module_names, {}):
        yield


@contextmanager
def _replacing_modules(module_names: Collection[str], sources: Sources) -> Iterator[None]:
    """Other code in this process may use one of the modules as a library, so they are put back afterwards."""
    finder = _Finder(module_names, sources)
    imported = {name: sys.modules.pop(name) for name in module_names if name in sys.modules}
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in module_names:
            sys.modules.pop(name, None)
        sys.modules.update(imported)


class _Finder:
    def __init__(self, module_names: Collection[str], sources: Sources) -> None:
        self._module_names = module_names
        self._sources = sources

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, submodule = name.partition(".")
        if package in MODEL_LIBRARIES and submodule:  # Libraries look up the bare name to see if it is installed.
            raise NeedsMainProcess
        if name in self._sources:
            file, content = self._sources[name]
            return spec_from_file_location(name, file, loader=_SourceLoader(name, file, content))
        if name in self._module_names:
            raise NeedsMainProcess(f"it imports {name} while it runs. Import that at the top of the file")
        return None


class _SourceLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, content: bytes) -> None:
        super().__init__(name, path)
        self._content = content

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._content, self.path)
