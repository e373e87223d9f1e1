"""Writes the rows that a step sets aside, without a second copy of their media."""

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.store.records import Overlay, Table
from dj_assets.store.tables import RowDigest, subset_of


class RejectWriter:
    """Writes the table `rejects` of a step that keeps or drops each row of a table, its parent.

    The rows are written with an empty `_media` wherever that is as it is in the parent. If any has media, the table is
    the parent's rows with what was written as an overlay. If not, it is just what was written, which is faster to read.
    """

    def __init__(self, task: TaskContext, parent: Table) -> None:
        self._task = task
        self._parent = parent
        self._masks: list[NumpyArray] = []
        self._digest: RowDigest | None = None
        """Of the rows with their media. It is begun when the first of those comes."""

    def write(self, batch: pa.RecordBatch, is_rejected: NumpyArray, rejects: pa.RecordBatch | None) -> None:
        """Call this for every batch of the parent, in order. `rejects` has the rows of the mask, with their reasons."""
        self._masks.append(is_rejected)
        if rejects is None:
            return
        has_media = arrays.has_content(rejects, "_media")
        if has_media and self._digest is None:
            self._digest = self._task.digest_so_far("rejects")
        if self._digest is not None:
            self._digest.update(rejects)
        self._task.write(_without_same_media(rejects, batch, is_rejected) if has_media else rejects, "rejects")

    def finish(self) -> None:
        if self._digest is None:
            return
        self._task.close_table("rejects")
        written = self._task.result.tables["rejects"].stream
        assert written is not None
        subset = subset_of(self._task.output, self._parent, np.concatenate(self._masks), self._digest)
        overlays = (*subset.overlays, Overlay(written, subset.skip))
        self._task.result.tables["rejects"] = subset._replace(overlays=overlays)


def _without_same_media(rejects: pa.RecordBatch, batch: pa.RecordBatch, is_rejected: NumpyArray) -> pa.RecordBatch:
    before = arrays.filter_rows(batch.select(["_media"]), is_rejected)["_media"]
    after = rejects["_media"]
    changed = [b"" if old.equals(new) else new.as_py() for old, new in zip(before, after, strict=True)]
    return arrays.with_columns(rejects, _media=arrays.from_bytes(changed))
