"""`UserCode`, a user's function or object in the form that the pool of worker processes calls and pickles.

A function with state, such as a count or a set of what it has seen, would have that state once in each process. So a
worker pickles its copy again after every call, and gives up if it has changed. The pool then makes that call, and all
later ones, in the main process.
"""

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl
import xxhash

from dj_assets.user_code.imports import Sources, refusing_imports, run_top_level
from dj_assets.user_code.pickling import imported_user_modules, pickle_by_value, unpickle
from dj_resources.processes.errors import NeedsMainProcess

Apply = Callable[..., Any]
"""A function of ours. It takes the user's target, a frame and any arguments, and gives a frame or yields several."""

CHANGES_STATE = (
    "it changes a variable or draws random numbers. If each process may have its own, as of a cache, give it the"
    " attribute dj_processes = True"
)

_modules_that_have_run: set[bytes] = set()


class UserCode:
    """Calling it calls `apply(target, frame, *arguments)`. Make one for a whole step, so that its time adds up."""

    def __init__(
        self,
        apply: Apply,
        target: Any,
        module: tuple[str, Sources] | None,
        choice: bool | None,
        local_target: Any = None,
    ) -> None:
        """`module` is the one that the recipe names, if any. `choice` is False to keep the code in the main process,
        and True to send it even if it has state. `local_target` stands in for `target` in the main process.
        """
        self._apply = apply
        self._target = target
        self._module = module
        self._choice = choice
        self._local_target = target if local_target is None else local_target

    def __call__(self, frame: pl.DataFrame, *arguments: Any) -> Any:
        return self._apply(self._local_target, frame, *arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._choice is False:
            raise NeedsMainProcess
        module_names = sorted(imported_user_modules().union(self._module[1] if self._module else ()))
        checks_state = not self._choice
        pickled_target = pickle_by_value(self._target, module_names, is_strict=checks_state)
        return _WorkerCopy, (self._apply, pickled_target, self._module, module_names, checks_state)


class _WorkerCopy:
    """What a `UserCode` is in a worker process."""

    def __init__(
        self,
        apply: Apply,
        pickled_target: bytes,
        module: tuple[str, Sources] | None,
        module_names: list[str],
        checks_state: bool,
    ) -> None:
        self._apply = apply
        self._module_names = frozenset(module_names)
        self._checks_state = checks_state
        if module:
            _run_top_level_once(module)
        with refusing_imports(self._module_names):
            self._target = unpickle(pickled_target)
            self._state = self._hash_state() if checks_state else None

    def __call__(self, frame: pl.DataFrame, *arguments: Any) -> Iterator[pl.DataFrame]:
        with refusing_imports(self._module_names):
            random_states = _random_states()
            result = self._apply(self._target, frame, *arguments)
            yield from [result] if isinstance(result, pl.DataFrame) else result
            has_drawn = not random_states.items() <= _random_states().items()
            if self._checks_state and (has_drawn or self._hash_state() != self._state):
                raise NeedsMainProcess(CHANGES_STATE)

    def _hash_state(self) -> bytes:
        return xxhash.xxh3_128_digest(pickle_by_value(self._target, self._module_names))


def _random_states() -> dict[str, bytes]:
    """Return the states of the generators that belong to no variable of the user's."""
    states = {"random": pickle.dumps(random.getstate())}
    if numpy_random := sys.modules.get("numpy.random"):
        states["numpy"] = pickle.dumps(numpy_random.get_state(legacy=False))
    return states


def _run_top_level_once(module: tuple[str, Sources]) -> None:
    digest = xxhash.xxh3_128_digest(repr(module).encode())
    if digest not in _modules_that_have_run:
        run_top_level(*module)
        _modules_that_have_run.add(digest)
