"""Calls a user's function on the rows of one piece, and says which row and which line of the code an error is from."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from dj_assets.code_hashing.state import processes_choice
from dj_assets.engine.pieces import Piece
from dj_assets.engine.row_locations import locate_in_batch
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.functions.config import UserFunction
from dj_assets.functions.single_calls import CallFailure, Function, call_in_full
from dj_assets.importing import describe_failure, module_sources
from dj_assets.settings import KeyPath, RecipeError
from dj_assets.user_code.portable import Apply, UserCode
from dj_resources.errors import UserError

RowsOf = Callable[[pa.RecordBatch], pl.DataFrame]
"""Gives what `apply` needs of a batch."""
Receiver = Callable[[pa.RecordBatch, Iterator[pl.DataFrame]], None]
"""Takes a batch, and reads to their end the parts that `apply` gives for it."""


class _Loaded(NamedTuple):
    call: Function
    """Calls the user's function in this process."""
    code: UserCode


class Caller:
    """One function or class, for one piece. `place` leads from the step's settings to the function's.

    `apply(function, rows, *settings)` calls the function through `single_calls`, perhaps in a worker process.
    """

    def __init__(
        self, task: TaskContext, step: PieceStep, piece: Piece, function: UserFunction, place: KeyPath, apply: Apply
    ) -> None:
        self._task = task
        self._step = step
        self._piece = piece
        self._function = function
        self._place = (*step.place, *place)
        self._processes = task.compute.processes
        self._loaded = task.context.memoize_for_step(("function", step, place), lambda: self._load(apply))

    def _load(self, apply: Apply) -> _Loaded:
        """Create a class once for all pieces. Its calls take turns, since few models can be called by two threads."""
        function = self._function
        compute = self._task.compute
        is_class = isinstance(function.target, type)
        arguments = function.arguments(self._step.recipe_file)
        target = self._create(arguments) if is_class else partial(function.target, **arguments)
        turn = threading.Lock() if is_class else nullcontext()

        def call_here(argument: Any) -> Any:
            compute.stop_if_cancelled()
            with turn:
                return call_in_full(target, argument)

        choice = False if function.uses_compute else processes_choice(target)
        code = UserCode(apply, partial(call_in_full, target), module_sources(function.name), choice, call_here)
        return _Loaded(call_here, code)

    def _create(self, arguments: dict[str, Any]) -> Any:
        resources = {"compute": self._task.compute} if self._function.uses_compute else {}
        try:
            return self._function.target(**resources, **arguments)
        except (Exception, SystemExit) as error:
            raise self._step.error(f"creating it raised {describe_failure(error)}", *self._place) from error

    def call_on_rows(
        self, batches: Iterable[pa.RecordBatch], rows_of: RowsOf, receive: Receiver, *settings: Any
    ) -> None:
        """Apply a function of one row to slices of each batch. The column `_index` has the rows' places in that."""
        code = self._loaded.code
        name = self._function.name
        for batch in filter(len, batches):
            slices = self._processes.slices(code, rows_of(batch).with_row_index("_index"), name=name)
            parts = self._processes.map(code, slices, *settings, name=name)
            with self._locating_errors(batch), closing(parts):
                receive(batch, parts)

    def call_on_batches(
        self, batches: Iterable[pa.RecordBatch], rows_of: RowsOf, receive: Receiver, *settings: Any
    ) -> None:
        """Apply a function of a Series or a frame to each whole batch."""
        sent_batches: deque[pa.RecordBatch] = deque()

        def frames() -> Iterator[pl.DataFrame]:
            for batch in batches:
                sent_batches.append(batch)
                yield rows_of(batch)

        results = self._processes.map_in_parts(self._loaded.code, frames(), *settings, name=self._function.name)
        with closing(results):
            for parts in results:
                batch = sent_batches.popleft()
                with self._locating_errors(batch):
                    receive(batch, parts)

    @contextmanager
    def _locating_errors(self, batch: pa.RecordBatch) -> Iterator[None]:
        try:
            yield
        except RecipeError as error:  # A field does not have the type that the recipe gives it.
            raise self._step.error(f"in {self._piece}, {error}", *self._place, self._function.name, *error.at) from None
        except CallFailure as failure:
            rows = batch if failure.index is None else batch.slice(failure.index, 1)
            cause = failure.__cause__
            if cause is None:
                raise self._error(f"it returned {failure}", rows) from None
            if failure.batch is not None:
                rows = batch.slice(*self._narrow_down(failure.batch, cause))
            message = f"it raised {describe_failure(cause)}{_advice_on_columns(failure.batch, cause)}"
            raise self._error(message, rows) from cause

    def _narrow_down(self, argument: Any, error: BaseException) -> tuple[int, int]:
        """Return the start and the length of the fewest rows that are found, by halving, to fail in the same way."""
        start = 0
        length = len(argument)
        while length > 1:
            half = length // 2
            halves = [(start, half), (start + half, length - half)]
            failing = next((part for part in halves if self._fails_with(argument.slice(*part), type(error))), None)
            if failing is None:
                break
            start, length = failing
        return start, length

    def _fails_with(self, argument: Any, error_type: type[BaseException]) -> bool:
        try:
            self._loaded.call(argument)
        except (Exception, SystemExit) as error:  # noqa: BLE001 (the first error is the one that is reported)
            return isinstance(error, error_type)
        return False

    def _error(self, message: str, rows: pa.RecordBatch) -> UserError:
        location = locate_in_batch(self._task.context, self._step, self._piece, rows, 0)
        subject = location if len(rows) == 1 else f"the {len(rows):,} rows from {location} on"
        return self._step.error(f"on {subject} {message}", *self._place)


def _advice_on_columns(argument: Any, error: BaseException) -> str:
    """Return a line of advice if the error may come from a field that no row of this piece has a value in."""
    if not isinstance(argument, pl.DataFrame) or not isinstance(error, pl.exceptions.PolarsError):
        return ""
    if not isinstance(error, pl.exceptions.ColumnNotFoundError) and pl.Null not in argument.dtypes:
        return ""
    return "\nIf a field is missing from some files, give it a type in this step's settings, as types: {lang: str}"
