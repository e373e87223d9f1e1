"""Lets the steps of a dataset share one decoding of each image.

The first step to decode an image takes all its measurements, which are stored for the later steps. If one of those
resizes the image, the first step does that too while it has the pixels, and leaves the new file in a temporary one.
"""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
import threading
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dj_assets.engine.content_cache import ContentCache, cache_records
from dj_assets.engine.pieces import Piece, Unit
from dj_assets.engine.step import Step

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext
    from dj_assets.media.settings import Conversion, LaterWork

MEASUREMENTS_VERSION = 1
"""Raise it when `media/measurements.py` gives other values, together with the versions of all that use them."""
MAX_DISK_SHARE = 0.25
"""The share of a disk's free space that resized images may take while they wait for their step."""


def _cache_name(step: Step) -> Any:
    return ["image measurements", MEASUREMENTS_VERSION, str(step)]


def image_cache_records(step: Step, unit: Unit) -> list[str]:
    return cache_records(_cache_name(step), unit) if unit and step.measures_images else []


class _WaitingFiles:
    """Values by their keys, which last as long as the run."""

    def __init__(self, scratch: Path) -> None:
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile(dir=scratch, buffering=0)  # noqa: SIM115
        self._size = 0
        self._max_size = shutil.disk_usage(scratch).free * MAX_DISK_SHARE
        self._places = sqlite3.connect("", check_same_thread=False)
        self._places.execute("CREATE TABLE places (key BLOB PRIMARY KEY, size INTEGER, offset INTEGER)")
        weakref.finalize(self, self._file.close)
        weakref.finalize(self, self._places.close)

    @property
    def has_room(self) -> bool:
        return self._size < self._max_size

    def put(self, key: bytes, value: bytes) -> None:
        with self._lock:
            if os.pwrite(self._file.fileno(), value, self._size) == len(value):
                self._places.execute("INSERT OR REPLACE INTO places VALUES (?, ?, ?)", (key, len(value), self._size))
                self._size += len(value)

    def get(self, key: bytes) -> bytes | None:
        with self._lock:
            place = self._places.execute("SELECT size, offset FROM places WHERE key = ?", (key,)).fetchone()
        return os.pread(self._file.fileno(), *place) if place else None


class ImageCache(ContentCache):
    """A step's cache for one piece. It reads nothing until it is asked for an image."""

    def __init__(self, task: TaskContext, step: Step, piece: Piece) -> None:
        earlier_names = [_cache_name(ancestor) for ancestor in step.ancestors if ancestor.measures_images]
        super().__init__(task, piece, _cache_name(step), earlier_names)
        self._later_work = step.later_image_work

    def _files(self, conversion: Conversion) -> _WaitingFiles:
        task = self._task
        return task.context.memoize(("converted images", conversion), lambda: _WaitingFiles(task.output.scratch()))

    def later_work(self) -> LaterWork:
        work = self._later_work
        is_disk_full = work.conversion and not self._files(work.conversion).has_room
        return work._replace(conversion=None) if is_disk_full else work

    def put_converted(self, conversion: Conversion, key: bytes, content: bytes) -> None:
        self._files(conversion).put(key, content)

    def get_converted(self, conversion: Conversion, key: bytes) -> bytes | None:
        return self._files(conversion).get(key)
