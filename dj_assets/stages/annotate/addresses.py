"""Says where each scorer's values for a piece's rows are stored.

A scorer that is slow and reads one text, or the media, has its values stored by those. They are then reused after an
earlier step has changed other fields.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.fields.reading import read_field
from dj_assets.filters import RULES
from dj_assets.filters.media import MediaRule
from dj_assets.functions.config import UserFunction
from dj_assets.stages.annotate.config import Scorer, field_read_by, roles_read_by
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Table
from dj_assets.store.tables import RowDigest

VALUES_FOLDER = "annotations"
"""The folder, among the stored results, in which the values are recorded."""


def value_addresses(
    task: TaskContext, rows: Table, scorers: Mapping[str, Scorer], identities: Mapping[str, Any]
) -> dict[str, tuple[str, str]]:
    """Return the folder and the hash for each field. `identities` has all else that each field's values depend on."""

    @cache
    def hash_input(text_field: str | None, with_media: bool) -> str:
        if with_media:
            return _hash_media(task.read(rows), text_field)
        return _hash_field(task.read(rows), text_field) if text_field else rows.digest

    addresses = {}
    for field, scorer in scorers.items():
        digest = hash_input(_only_text_read(scorer), with_media=isinstance(scorer, MediaRule) and scorer.costly)
        addresses[field] = (VALUES_FOLDER, hash_json([digest, identities[field]]))
    return addresses


def _only_text_read(scorer: Scorer) -> str | None:
    """Return the one field that a slow scorer reads. Return None if it may read more, or is quicker than a lookup."""
    if isinstance(scorer, UserFunction):
        is_slow_reader_of_one_text = scorer.takes in ("text", "texts")
    elif isinstance(scorer, MediaRule):
        is_slow_reader_of_one_text = scorer.costly and scorer.reads_text
    else:
        is_slow_reader_of_one_text = scorer.name in RULES and scorer.costly and not scorer.needs_pairs
    if not is_slow_reader_of_one_text or roles_read_by(scorer):
        return None
    return field_read_by(scorer) or "text"


def _hash_field(batches: Iterable[pa.RecordBatch], name: str) -> str:
    digest = RowDigest()
    for batch in batches:
        digest.update(arrays.to_batch(read_field(batch, name).to_frame("value")))
    return digest.hexdigest()


def _hash_media(batches: Iterable[pa.RecordBatch], text_field: str | None) -> str:
    digest = RowDigest()
    for batch in batches:
        columns = {name: batch[name] for name in batch.schema.names if name == "_media"}
        if text_field:
            columns["text"] = arrays.to_array(read_field(batch, text_field))
        digest.update(pa.record_batch(columns or {"_key": batch["_key"]}))
    return digest.hexdigest()
