"""Calls a user's function on the rows of one piece, and says which row and which line of the code an error is from."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from dj_assets.engine.pieces import Piece
from dj_assets.engine.row_locations import locate_in_batch
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.fields.columns import FieldSchema
from dj_assets.functions.config import UserFunction
from dj_assets.functions.inputs import as_frame
from dj_assets.functions.json_values import UnusableResult
from dj_assets.importing import describe_failure
from dj_assets.settings import KeyPath, RecipeError
from dj_resources.compute import Cancelled
from dj_resources.errors import UserError


class Caller:
    """One function or class, for one piece. `place` leads from the step's settings to the function's."""

    def __init__(
        self, task: TaskContext, step: PieceStep, piece: Piece, function: UserFunction, place: KeyPath
    ) -> None:
        self._task = task
        self._step = step
        self._piece = piece
        self._function = function
        self._place = (*step.place, *place)
        self._call = task.context.memoize_for_step(("function", step, place), self._load)

    def _load(self) -> Callable[[Any], Any]:
        """Create a class once for all pieces. Its calls take turns, since few models can be called by two threads."""
        function = self._function
        arguments = function.arguments(self._step.recipe_file)
        if not isinstance(function.target, type):
            return partial(_call_in_full, partial(function.target, **arguments))
        resources = {"compute": self._task.compute} if function.uses_compute else {}
        try:
            instance = function.target(**resources, **arguments)
        except (Exception, SystemExit) as error:
            raise self._step.error(f"creating it raised {describe_failure(error)}", *self._place) from error
        lock = threading.Lock()

        def call_in_turn(argument: Any) -> Any:
            with lock:
                return _call_in_full(instance, argument)

        return call_in_turn

    def frame_of(self, batch: pa.RecordBatch, schema: FieldSchema) -> pl.DataFrame:
        """Return the frame that the function is given for a batch."""
        try:
            return as_frame(batch, schema, self._function.column_types)
        except RecipeError as error:
            raise self._step.error(f"in {self._piece}, {error}", *self._place, self._function.name, *error.at) from None

    def call_on_row(self, argument: Any, batch: pa.RecordBatch, index: int) -> Any:
        """Return the result for the row at this index of the batch. A generator's is a list."""
        self._task.compute.stop_if_cancelled()
        try:
            return self._call(argument)
        except Cancelled:
            raise
        except (Exception, SystemExit) as error:
            raise self._error(f"it raised {describe_failure(error)}", batch.slice(index, 1)) from error

    def call_on_batch(self, argument: Any, batch: pa.RecordBatch) -> Any:
        """Return the result for a Series or a frame of the batch's rows. It is given a copy, which it may change."""
        self._task.compute.stop_if_cancelled()
        try:
            return self._call(argument.clone())
        except Cancelled:
            raise
        except (Exception, SystemExit) as error:
            start, length = self._narrow_down(argument, error)
            message = f"it raised {describe_failure(error)}{_advice_on_columns(argument, error)}"
            raise self._error(message, batch.slice(start, length)) from error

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
            self._call(argument)
        except (Exception, SystemExit) as error:  # noqa: BLE001 (the first error is the one that is reported)
            return isinstance(error, error_type)
        return False

    @contextmanager
    def checking(self, batch: pa.RecordBatch, index: int | None = None) -> Iterator[None]:
        """Turn an `UnusableResult` in the block into an error that names one row, or else the whole batch."""
        try:
            yield
        except UnusableResult as error:
            raise self._error(f"it returned {error}", batch if index is None else batch.slice(index, 1)) from None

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


def _call_in_full(function: Callable[[Any], Any], argument: Any) -> Any:
    result = function(argument)
    if not isinstance(result, Iterator):
        return result
    # A generator may change a dictionary after it has yielded it.
    return [deepcopy(item) if isinstance(item, dict) else item for item in result]
