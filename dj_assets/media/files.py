"""The media files of a batch of rows, one by one."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import xxhash

from dj_assets.rows.media import media_kind_of, unpack_parts

if TYPE_CHECKING:
    import pyarrow as pa


class BrokenMedia(Exception):
    """A file cannot be read, or is past a limit. The message says why, and is the reason to set its row aside."""


@dataclass(frozen=True)
class MediaFile:
    row_key: str
    name: str
    """The name of its part in the row's sample, such as `jpg` or `1.png`."""
    content: memoryview

    @cached_property
    def digest(self) -> bytes:
        return xxhash.xxh3_128_digest(self.content)


def files_by_row(rows: pa.RecordBatch, kind: str, names: Collection[str] = ()) -> list[list[MediaFile]]:
    """Return each row's files of a kind, which is "image", "audio" or "video". `names` narrows that to some parts."""
    from dj_assets.columnar import arrays

    if not arrays.has_content(rows, "_media"):
        return [[] for _ in range(rows.num_rows)]

    def is_wanted(name: str) -> bool:
        return media_kind_of(name) == kind and (not names or name in names)

    files = []
    for key, packed in zip(rows["_key"].to_pylist(), arrays.value_views(rows["_media"]), strict=True):
        parts = unpack_parts(packed)
        files.append([MediaFile(key, name, content) for name, content in parts.items() if is_wanted(name)])
    return files
