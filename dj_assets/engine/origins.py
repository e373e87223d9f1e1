"""The first step of a dataset's rows, which records the file and line that each row came from.

That step is called the origin. It has a result for each piece, a part of the source. A piece is made of spans, each a
file or a byte range of one. A result's facts are the small JSON values that are stored with it.
"""

from typing import NotRequired

from typing_extensions import TypedDict

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import PieceStep, Step
from dj_assets.store.records import Result


class OriginFacts(TypedDict):
    lines: int
    """How many lines the piece's last span has."""
    pooled: NotRequired[bool]
    """Whether the dataset is a pool, which takes its rows from other datasets. The table `origins` then has the key
    of each row's document in `_document`."""


class OriginStep(PieceStep):
    """The first step of a dataset that has pieces of its own: it reads files, or pools other datasets.

    Beside the rows, its results have the table `origins`, with each row's `_line` counted from the start of its span.
    Line numbers are kept out of the rows so that moving a line within a file changes no later result. Its facts
    include `OriginFacts`.
    """

    def referenced_files(self, context: StepContext, result: Result) -> dict[str, int]:
        """Return the size of each file that a result's rows name, such as a photo, by its location."""
        return {}


def origin_of(step: Step) -> OriginStep:
    """Return the step at which this step's rows start."""
    while not isinstance(step, OriginStep):
        step = step.deps[0]
    return step


def lines_before(origin_results: dict[Piece, Result]) -> dict[Piece, int]:
    """Return how many lines of its file come before each piece, given the origin step's results for all pieces."""
    counts = {}
    lines_so_far = 0
    for piece, result in origin_results.items():
        starts_a_file = piece.spans[0].number == 0
        if starts_a_file:
            lines_so_far = 0
        counts[piece] = lines_so_far
        lines_so_far += result.facts_as(OriginFacts)["lines"]
    return counts
