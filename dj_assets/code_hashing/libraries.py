"""Tells installed code, which counts only by its name, from the user's own."""

import functools
import inspect
import site
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import Any

OWN_PACKAGES = ("dj_assets", "dj_resources")


def library_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def is_library_wrapper(value: Any) -> bool:
    """Return whether this is a decorated function, as `functools.cache` and `staticmethod` make."""
    has_wrapped = isinstance(value, staticmethod | classmethod) or "__wrapped__" in getattr(value, "__dict__", ())
    return has_wrapped and is_library_module(type(value).__module__)


def is_exported_method(value: Any) -> bool:
    """Return whether a library offers this method of its own hidden object as a function, as with `random.choice`."""
    if not inspect.isroutine(value) or not hasattr(value, "__self__"):
        return False
    module_name = type(value.__self__).__module__
    return is_library_module(module_name) and getattr(sys.modules.get(module_name), value.__name__, None) is value


def is_library_module(name: str) -> bool:
    if name == "__main__":
        return False
    if name.partition(".")[0] in sys.stdlib_module_names:
        return True
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None) if module or "." in name else find_spec(name)
    if spec is None:
        return False
    locations = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
    return any(map(is_library_file, locations))


def is_library_file(path: str) -> bool:
    return path.startswith(("<frozen ", *_library_folders()))


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders += [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    folders += [str(Path(__file__).parents[1].with_name(package)) for package in OWN_PACKAGES]
    return tuple(f"{folder}/" for folder in folders)
