"""Estimates what a stale step would spend on a language model, without asking the model or writing to the output.

The estimate, in requests and tokens, is made from a sample of the rows. A piece is a part of a source. It is fresh for
a step that has a stored result for it, and stale otherwise.
"""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.replies import Usage
from dj_assets.engine.row_sample import RowSource, SampledRows, Transform, sample_rows
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext

READ_ALL_UNDER_BYTES = 64_000_000
"""Pieces that no run has read are all read for the estimate, if together they are smaller than this."""
PIECES_READ = 3
"""If they are larger, about this many of them are read, and stand for the rest."""


class _Supplier(NamedTuple):
    """The step that would read a piece's files, and how its rows would count as a `RowSource`."""

    step: PieceStep
    weight: int
    is_input: bool
    transforms: list[Transform]


def estimate_usage(plan: Plan, step: PieceStep) -> Usage:
    stale_pieces = [piece for piece, result in plan.results(step).items() if piece and result is None]
    return step.estimate_usage(plan.context(step), _sample_inputs(plan, step, stale_pieces))


def _sample_inputs(plan: Plan, step: PieceStep, pieces: Sequence[Piece]) -> Iterator[SampledRows]:
    """Sample the rows that the step would read. Where its input is stale, use the last fresh step before that."""
    sources = []
    readers: dict[Piece, _Supplier] = {}
    for piece in pieces:
        input_step, input_piece = step.input_of(piece)
        weight = 1
        transforms: list[Transform] = []
        while plan.result(input_step, input_piece) is None and input_step.deps:
            weight *= input_step.rows_per_input
            transforms.insert(0, partial(input_step.likely_rows, plan.context(input_step)))
            input_step, input_piece = input_step.input_of(input_piece)
        is_input = input_step is step.upstream
        if result := plan.result(input_step, input_piece):
            sources.append(RowSource(result.table(), weight, is_input, transforms))
        else:
            readers[input_piece] = _Supplier(input_step, weight, is_input, transforms)
    yield from sample_rows(plan.store.output, sources)
    if readers:
        yield from _sample_unread(plan, readers)


def _sample_unread(plan: Plan, readers: dict[Piece, _Supplier]) -> Iterator[SampledRows]:
    """Read a few pieces into a temporary store, and let them stand for the others by their size."""
    pieces = list(readers)
    total_size = sum(piece.size for piece in pieces)
    if total_size >= READ_ALL_UNDER_BYTES:
        stride = math.ceil(len(pieces) / PIECES_READ)
        pieces = pieces[len(pieces) // (2 * PIECES_READ) :: stride]
    scale = total_size / max(sum(piece.size for piece in pieces), 1)

    with tempfile.TemporaryDirectory() as folder:
        recipe = plan.recipe.model_copy(update={"output": folder})
        temporary_plan = Plan(replace(plan.recipe_file, recipe=recipe), plan.resources)
        sources = []
        for piece in pieces:
            reader, weight, is_input, transforms = readers[piece]
            with TaskContext(temporary_plan.context(reader), plan.resources.compute.memory) as task:
                reader.compute(task, piece)
                sources.append(RowSource(task.finish().table(), weight * scale, is_input, transforms))
        yield from sample_rows(temporary_plan.store.output, sources)
