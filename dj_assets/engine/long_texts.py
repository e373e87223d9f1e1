"""Makes room for a very long text before a stage works on it, which takes far more memory than passing it on."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.io.memory_limit import TEXT_COPIES


def with_room_for_texts(
    task: TaskContext, batches: Iterable[pa.RecordBatch], piece: Piece, setting: str
) -> Iterator[pa.RecordBatch]:
    """Pass on the batches, or raise `UserError` at a text that is too long for the work that `setting` asks for."""
    for batch in batches:
        if "text" in batch.schema.names and batch["text"].type == pa.large_string():
            longest = int(arrays.lengths(batch["text"]).max())
            task.memory_limit.claim(longest, TEXT_COPIES, f"{piece}: a text that {setting} works on", "split the text")
        yield batch
