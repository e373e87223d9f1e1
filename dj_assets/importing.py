"""Imports a user's function or class by the path that a recipe gives, and hashes its source for fingerprints.

A fingerprint is the hash that a result is stored under, so an edit to the code makes its results stale. The source's
hash covers the module and every module that it imports, directly or not, from the recipe's folder. For an installed
module it covers those from the same top-level package. Imports are found by reading the source, without running it.

A recipe that is a dictionary may hold the function or class itself. `code_hashing` hashes those.
"""

import ast
import functools
import importlib
import inspect
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path, PosixPath
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple

import xxhash

from dj_assets.code_hashing.hasher import UnhashableError, hash_code
from dj_assets.code_hashing.state import processes_choice
from dj_assets.settings import RecipeError, unknown_name_message

DJ_ASSETS_FOLDER = Path(__file__).parent
START_TIME_FIELD = 19
"""The position of `starttime` in `/proc/self/stat`, after the name of the program."""


class _Source(NamedTuple):
    path: Path
    content: bytes


_loaded_sources: dict[str, _Source] = {}
"""Maps the name of each user's module to the source from which it was last imported."""
_sources_by_path: dict[str, dict[str, _Source]] = {}
"""Maps each import path to the sources that were last hashed for it."""
_files_of_given_objects: set[str] = set()
_import_lock = threading.Lock()


class GivenObject:
    """A function, a class or another callable that a dictionary holds in place of an import path."""

    def __init__(self, original: Any, needs_hash: bool) -> None:
        """Raise `RecipeError` if it needs a hash and cannot have one."""
        self.original = original
        self._needs_hash = needs_hash
        self._hash = hash_code(original, is_strict=needs_hash)
        _files_of_given_objects.update(self._hash.files)
        self.code_hash = self._hash.digest + ("" if self._hash.files else _hash_installed_module(original))
        self.target = original if inspect.isfunction(original) or inspect.isclass(original) else _as_function(original)
        """What `import_object` returns."""

    def find_change(self) -> str | None:
        """Return words for a value that it uses and that has changed since the recipe was read, if there is one."""
        if not self._needs_hash:
            return None
        try:
            hash_now = hash_code(self.original)
        except UnhashableError as error:
            return _describe_variable(error.variable)
        if hash_now.digest == self._hash.digest:
            return None
        return _describe_variable(hash_now.changed_variable(self._hash))


def _describe_variable(name: str | None) -> str:
    return f'the variable "{name}"' if name else "a value"


class FolderWithObjects(PosixPath):
    """The folder of a recipe that is a dictionary, with the objects that it holds. Recipes may use the same names."""

    objects: Mapping[str, GivenObject] = MappingProxyType({})


def is_import_path(name: str) -> bool:
    """Return whether a name in a recipe means a user's code, and not something built in."""
    return "." in name or ":" in name


def public_name(path: str) -> str:
    """Return a name without the number that tells a dictionary's callables apart, which no fingerprint may hold."""
    return path.partition("#")[0]


def import_object(path: str, folder: Path) -> tuple[Any, str]:
    """Return the object that `module:name` or `module.name` means, and the hash of its source.

    The module is looked for in `folder`, which is the recipe's, and then among the installed ones.
    """
    if isinstance(folder, FolderWithObjects) and path in folder.objects:
        given = folder.objects[path]
        return given.target, given.code_hash
    module_name, object_name = _parse_import_path(path)
    with _import_lock:
        root = _find_import_root(module_name, folder)
        sources = _collect_sources(module_name, root, only_same_package=root != folder)
        module = _import_current_code(module_name, root, sources)
        _sources_by_path[path] = sources
    if not hasattr(module, object_name):
        defined = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module_name]
        raise RecipeError(unknown_name_message(f"function or class in {module_name}", object_name, defined))
    return getattr(module, object_name), _hash_sources(sources)


def module_sources(path: str) -> tuple[str, dict[str, tuple[str, bytes]]] | None:
    """Return the module of a path that has been imported, and the file and content of each source in its hash."""
    if path not in _sources_by_path:
        return None
    module_name, _ = _parse_import_path(path)
    return module_name, {name: (str(file), content) for name, (file, content) in _sources_by_path[path].items()}


def describe_failure(error: BaseException) -> str:
    """Describe an exception from a user's code, with the innermost line of that code in its traceback."""
    user_files = {str(source.path) for source in _loaded_sources.values()} | _files_of_given_objects
    user_frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in user_files]
    place = f" at {_describe_line(user_frames[-1])}" if user_frames else ""
    return f"{type(error).__name__}{place}: {error}"


def _describe_line(frame: traceback.FrameSummary) -> str:
    """Return the file and line, or in a notebook the cell and line."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    cell = shell.compile.format_code_name(frame.filename) if shell else None
    return f"{' '.join(cell)}, line {frame.lineno}" if cell else f"{frame.filename}:{frame.lineno}"


def _as_function(target: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that calls a `partial`, a method or an object, and takes the parameters that are left open."""
    inner = target
    while isinstance(inner, functools.partial):
        inner = inner.func
    if inspect.isclass(inner):
        raise RecipeError("a class takes its settings as {TheClass: {setting: value}}, and not through partial.")
    if inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__):
        raise RecipeError("it is async. Make it a plain function.")
    try:
        signature = inspect.signature(target)
    except ValueError as error:
        raise RecipeError(f"its parameters cannot be read: {error}. Call it from a function of your own.") from None
    with suppress(NameError):  # A type may be imported only for mypy.
        signature = inspect.signature(target, eval_str=True)
    bound_names = target.keywords if isinstance(target, functools.partial) else {}
    parameters = [parameter for name, parameter in signature.parameters.items() if name not in bound_names]

    def call(*arguments: Any, **keywords: Any) -> Any:
        return target(*arguments, **keywords)

    call.__name__ = getattr(inner, "__name__", type(inner).__name__)
    annotations = {parameter.name: parameter.annotation for parameter in parameters}
    annotations["return"] = signature.return_annotation
    call.__annotations__ = {name: value for name, value in annotations.items() if value is not signature.empty}
    vars(call)["__signature__"] = signature.replace(parameters=parameters)
    vars(call)["dj_processes"] = processes_choice(target)
    return call


def _hash_installed_module(target: Any) -> str:
    """Return the hash that an installed function or class would have under its import path."""
    while isinstance(target, functools.partial):
        target = target.func
    module_name = getattr(target, "__module__", None) or "builtins"
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if file is None:
        return ""
    depth = module_name.count(".") + (Path(file).stem == "__init__")
    return _hash_sources(_collect_sources(module_name, Path(file).parents[depth], only_same_package=True))


def _parse_import_path(path: str) -> tuple[str, str]:
    """Return the names of the module and of the object. Before a colon, the module may be written as a file's path."""
    if ":" in path:
        module_path, _, object_name = path.rpartition(":")
        module_name = module_path.removesuffix(".py").removeprefix("./").replace("/", ".")
    else:
        module_name, _, object_name = path.rpartition(".")
    if not all(part.isidentifier() for part in (*module_name.split("."), object_name)):
        raise RecipeError(f'"{path}" is no import path. Write module:name, as in my_rules:is_polite.')
    return module_name, object_name


def _top_package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _parent_package(module_name: str) -> str:
    return module_name.rpartition(".")[0]


def _find_module_file(module_name: str, root: Path) -> Path | None:
    stem = root.joinpath(*module_name.split("."))
    for path in (stem / "__init__.py", stem.with_suffix(".py")):
        if path.is_file():
            return path
    return None


def _find_import_root(module_name: str, recipe_folder: Path) -> Path:
    """Return the folder that has to be on `sys.path` for the module to be imported."""
    package = _top_package(module_name)
    if package == "__main__":
        raise RecipeError("a script or a notebook cannot be imported. Put the function itself in a dictionary.")
    if _find_module_file(module_name, recipe_folder):
        if _is_name_taken(package, recipe_folder):
            raise RecipeError(f'"{package}" is also the name of another Python module. Rename yours.')
        return recipe_folder
    spec = find_spec(package)
    if spec is not None:
        for location in spec.submodule_search_locations or [spec.origin or ""]:
            root = Path(location).parent
            if _find_module_file(module_name, root):
                return root
    file_name = module_name.replace(".", "/") + ".py"
    raise RecipeError(f'no module is called "{module_name}". Put {file_name} beside the recipe, or install it.')


def _is_name_taken(package: str, recipe_folder: Path) -> bool:
    """Return whether the standard library, or a library that is already imported, has a package of this name."""
    if package in sys.stdlib_module_names:
        return True
    if any(_top_package(name) == package for name in _loaded_sources):
        return False  # It is a user's, perhaps from another recipe, and can be replaced.
    imported_file = getattr(sys.modules.get(package), "__file__", None)
    if not imported_file:
        return False
    return not Path(imported_file).is_relative_to(recipe_folder)


def _collect_sources(module_name: str, root: Path, only_same_package: bool) -> dict[str, _Source]:
    """Return by name the sources of a module, of its parent packages, and of their imports under `root`."""
    sources: dict[str, _Source] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if not name or name in sources:
            continue
        if only_same_package and _top_package(name) != _top_package(module_name):
            continue
        pending.append(_parent_package(name))
        path = _find_module_file(name, root)
        if path is None or path.is_relative_to(DJ_ASSETS_FOLDER):
            continue
        sources[name] = _Source(path, path.read_bytes())
        package = name if path.stem == "__init__" else _parent_package(name)
        pending += _imported_names(sources[name], package)
    return sources


def _imported_names(source: _Source, package: str) -> Iterator[str]:
    """Yield the full name of everything that the source imports, module or not. Relative imports start at `package`."""
    try:
        tree = ast.parse(source.content, source.path)
    except SyntaxError as error:
        raise RecipeError(f"{source.path}:{error.lineno} is not valid Python: {error.msg}.") from None
    package_depth = len(package.split(".")) if package else 0
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package_depth:
            from_module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{from_module}.{alias.name}" for alias in node.names)


def _hash_sources(sources: dict[str, _Source]) -> str:
    digest = xxhash.xxh3_128()
    for name, source in sorted(sources.items()):
        digest.update(b"%s\0%d\0%s" % (name.encode(), len(source.content), source.content))
    return digest.hexdigest()


def _may_have_changed(name: str, source: _Source) -> bool:
    if name in _loaded_sources:
        return _loaded_sources[name] != source
    # The user's own program may have imported it, as in a notebook, and the file may have been edited since.
    return name in sys.modules and source.path.stat().st_mtime > _program_start()


def _program_start() -> float:
    """Return when this process started, or 0 where that cannot be told."""
    try:
        ticks_at_start = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[START_TIME_FIELD])
        seconds_since_boot = float(Path("/proc/uptime").read_text().split()[0])
    except OSError:
        return 0
    return time.time() - seconds_since_boot + ticks_at_start / os.sysconf("SC_CLK_TCK")


def _import_current_code(module_name: str, root: Path, sources: dict[str, _Source]) -> ModuleType:
    """Import a module, and do so afresh if any of its sources has changed since it was last imported.

    Otherwise a process that lives long, such as a code server, would run old code under a new hash.
    """
    if any(_may_have_changed(name, source) for name, source in sources.items()):
        for name in sources:
            sys.modules.pop(name, None)
            sys.modules.pop(_top_package(name), None)
    _loaded_sources.update(sources)
    importlib.invalidate_caches()
    # Python trusts bytecode if its source has the same size and mtime in seconds, as after a quick edit it may.
    previous_bytecode_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(root))
    try:
        return importlib.import_module(module_name)
    except Exception as error:
        raise RecipeError(f"importing {module_name} raised {describe_failure(error)}") from error
    finally:
        sys.dont_write_bytecode = previous_bytecode_setting
        sys.path.remove(str(root))
        if str(root) not in sys.path:
            sys.path.append(str(root))  # The module may import more from inside its functions.
