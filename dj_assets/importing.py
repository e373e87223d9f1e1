"""Imports a user's code by its path, and says which version of the code that is."""

import ast
import importlib
import sys
import threading
import traceback
from collections.abc import Iterator
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import xxhash

from dj_assets.settings import Mistake, unknown_name_message

OURS = Path(__file__).parent
_loaded: dict[str, tuple[Path, bytes]] = {}
"""By module name, the file and the source that `sys.modules` has."""
_lock = threading.Lock()


def is_import_path(name: str) -> bool:
    return "." in name or ":" in name


def import_named(path: str, folder: Path) -> tuple[Any, str]:
    """What `module:name` or `module.name` means, looking in the recipe's folder first, and a hash of its source.

    The hash covers the module and all that it imports from that folder, or from its own package.
    """
    module_name, _, name = path.rpartition(":" if ":" in path else ".")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".") if ":" in path else module_name
    if not all(part.isidentifier() for part in (*module_name.split("."), name)):
        raise Mistake(f'"{path}" is no import path. Write module:name, as in my_rules:is_polite.')
    with _lock:
        root = _root_of(module_name, folder)
        sources = _sources(module_name, root, whole_folder=root == folder)
        module = _import_afresh(module_name, root, sources)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module_name]
        raise Mistake(unknown_name_message(f"function or class in {module_name}", name, own))
    digest = xxhash.xxh3_128()
    for each, (_, source) in sorted(sources.items()):
        digest.update(b"%s\0%d\0%s" % (each.encode(), len(source), source))
    return getattr(module, name), digest.hexdigest()


def describe_failure(error: BaseException) -> str:
    """An exception from a user's code, with the last of their lines that it passed."""
    theirs = {str(path) for path, _ in _loaded.values()}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in theirs]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {error}"


def _file_of(module: str, root: Path) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


def _root_of(module: str, folder: Path) -> Path:
    top = module.partition(".")[0]
    if _file_of(module, folder):
        taken = top in sys.modules and not any(name.partition(".")[0] == top for name in _loaded)
        origin = getattr(sys.modules.get(top), "__file__", None)
        if top in sys.stdlib_module_names or (taken and origin and not Path(origin).is_relative_to(folder)):
            raise Mistake(f'"{top}" is also the name of another Python module. Rename yours.')
        return folder
    spec = find_spec(top)
    for place in (spec.submodule_search_locations or [spec.origin or ""]) if spec else ():
        if _file_of(module, Path(place).parent):
            return Path(place).parent
    raise Mistake(
        f'no module is called "{module}". Put {module.replace(".", "/")}.py beside the recipe, or install it.'
    )


def _sources(module: str, root: Path, whole_folder: bool) -> dict[str, tuple[Path, bytes]]:
    found: dict[str, tuple[Path, bytes]] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        is_related = whole_folder or name.partition(".")[0] == module.partition(".")[0]
        if not name or name in found or not is_related:
            continue
        waiting.append(name.rpartition(".")[0])
        if (path := _file_of(name, root)) and not path.is_relative_to(OURS):
            found[name] = path, path.read_bytes()
            waiting += _imports(name if path.stem == "__init__" else name.rpartition(".")[0], *found[name])
    return found


def _imports(package: str, path: Path, source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source, path)
    except SyntaxError as error:
        raise Mistake(f"{path}:{error.lineno} is not valid Python: {error.msg}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _import_afresh(module: str, root: Path, sources: dict[str, tuple[Path, bytes]]) -> ModuleType:
    """A process that lives long, such as a code server, must not run old code under a new hash."""
    if any(_loaded.get(name, source) != source for name, source in sources.items()):
        for name in {*sources, *(source.partition(".")[0] for source in sources)}:
            sys.modules.pop(name, None)
    _loaded.update(sources)
    importlib.invalidate_caches()
    # Python trusts bytecode by its source's size and second, which a quick edit can leave as they were.
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(root))
    try:
        return importlib.import_module(module)
    except Exception as error:
        raise Mistake(f"importing {module} raised {describe_failure(error)}") from error
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(str(root))
        if str(root) not in sys.path:
            sys.path.append(str(root))  # For imports inside its functions.
