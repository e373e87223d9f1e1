"""Lets the data loader Energon load a join on a machine that may not have the trainer's code.

A joiner is the user's class or function that merges the samples with the same key from several datasets into one.
Energon imports it by name when it loads the join.
"""

import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from dj_assets.settings import RecipeError

energon: Any = importlib.import_module("megatron.energon")


@contextmanager
def importable_joiners(joiners: Sequence[dict[str, str]], recipe_folder: Path) -> Iterator[list[str]]:
    """Make each of Energon's references to a joiner importable, and yield the names of those that are missing.

    Modules are also looked for beside the recipe. A joiner whose module is missing is replaced with a stand-in that
    keeps the first dataset's sample. The stand-ins are removed afterwards.
    """
    # In a joiner's name `__main__` means the trainer's script, but here it is dj-assets itself.
    missing_modules = {"__main__"}
    missing_joiners = []
    with _on_import_path(recipe_folder), ExitStack() as cleanup:
        for joiner in joiners:
            module_name = joiner["__module__"]
            joiner_name = joiner.get("__class__") or joiner["__function__"]
            if not _import_if_present(module_name, joiner_name):
                missing_modules.add(module_name)
                sys.modules[module_name] = ModuleType(module_name)
                cleanup.callback(sys.modules.pop, module_name)

            module = sys.modules[module_name]
            if module_name in missing_modules and not hasattr(module, joiner_name):
                missing_joiners.append(f"{module_name}:{joiner_name}")
                setattr(module, joiner_name, _make_stand_in(joiner_name))
                cleanup.callback(delattr, module, joiner_name)
        yield missing_joiners


@contextmanager
def _on_import_path(folder: Path) -> Iterator[None]:
    """Let modules be imported from a folder, without leaving a `__pycache__` in it."""
    previous_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = previous_setting
        sys.path.remove(str(folder))


def _import_if_present(module_name: str, joiner_name: str) -> bool:
    try:
        importlib.import_module(module_name)
    except ModuleNotFoundError:
        return False
    except SystemExit:
        advice = f"Put {joiner_name} in a module that is no script"
        raise RecipeError(f"{module_name} exits when it is imported. {advice}") from None
    return True


def _make_stand_in(name: str) -> type:
    return type(name, (energon.Sample,), {"from_joined": staticmethod(_first_sample)})


def _first_sample(*samples: Any, **named_samples: Any) -> Any:
    """Return the first dataset's sample. Energon passes the samples by position or by name, as the join lists them."""
    all_samples = [*samples, *named_samples.values()]
    return all_samples[0]
