"""What a run would spend, worked out without asking the model or writing to the output."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress
from dj_assets.engine.replies import Usage, request_key
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.store.records import Table
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder

if TYPE_CHECKING:
    from dj_assets.stages.qa.step import QaStep

DOCUMENTS_READ = 5000
FRAME_TOKENS = 5
"""What a chat template puts around each message."""


def estimate(plan: Plan, step: QaStep, pieces: Sequence[Piece]) -> Usage:
    """From an even sample of the documents. Every reply is taken to reach its limit."""
    interview, total, seen = step.interview(plan), Counter[str](), set[str]()
    for weight, text in _sample(plan, step, pieces):
        for _, request, reply in interview.exchanges(text):
            if reply is None and (key := request_key(request)) not in seen:
                seen.add(key)
                sent = sum(interview.tokens.count(message.content) + FRAME_TOKENS for message in request.messages)
                spent = Usage(1, sent, request.sampling.max_tokens)
                total.update({name: weight * value for name, value in spent._asdict().items()})
    return Usage(*(round(total[name]) for name in Usage._fields))


def _sample(plan: Plan, step: QaStep, pieces: Sequence[Piece]) -> Iterator[tuple[float, str]]:
    """Texts, each with how many it stands for. Where the stage above is stale, they come from the last fresh one."""
    tables, unread, ingests = [], [], {}
    for piece in pieces:
        above: PieceStep = step.upstream
        while not plan.result(above, piece) and above.deps:
            above, piece = above.above(piece)
        if result := plan.result(above, piece):
            tables.append(result.table())
        else:
            unread.append(piece)
            ingests[piece] = above
    yield from _spread(plan.output, tables, 1)
    if not unread:
        return
    # A few pieces are read into a folder that is thrown away, and stand for the rest by their bytes.
    chosen = unread if _size(unread) < 64_000_000 else unread[len(unread) // 6 :: -(-len(unread) // 3)]
    with tempfile.TemporaryDirectory() as folder:
        file = replace(plan.file, recipe=plan.file.recipe.model_copy(update={"output": folder}))
        aside, tables = Plan(file, plan.storage, plan.compute, plan.models), []
        for piece in chosen:
            with TaskContext(aside, Progress(), plan.compute.memory) as task:
                ingests[piece].compute(task, piece)
                tables.append(task.finish().table())
        yield from _spread(aside.output, tables, _size(unread) / max(_size(chosen), 1))


def _size(pieces: Sequence[Piece]) -> int:
    return sum(span.end - span.start for piece in pieces for span in piece.spans)


def _spread(folder: Folder, tables: Sequence[Table], weight: float) -> Iterator[tuple[float, str]]:
    stride, done = sum(table.rows for table in tables) // DOCUMENTS_READ + 1, 0
    for batch in (batch for table in tables for batch in read_table(folder, table)):
        for row in range(-done % stride, len(batch), stride) if "text" in batch.schema.names else ():
            yield weight * stride, batch["text"][row].as_py()
        done += len(batch)
