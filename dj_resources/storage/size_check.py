"""Wraps one of fsspec's open files, so that its content cannot differ in length from its listing unnoticed."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from dj_resources.storage.folder import size_mismatch_error


class SizeCheckingReader(io.RawIOBase):
    """Raises `UserError` if `file` ends before `size` bytes, or goes on after them.

    `location` names the file in that error. Each read happens within `explaining_errors()`.
    """

    def __init__(
        self, file: Any, size: int, location: str, explaining_errors: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._file = file
        self._size = size
        self._location = location
        self._explaining_errors = explaining_errors

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return int(self._file.tell())

    def readinto(self, target: Any) -> int:
        start = self.tell()
        with self._explaining_errors():
            data = self._file.read(len(target))
            end = start + len(data)
            if data and end == self._size:  # A caller that knows the size would stop here.
                end += len(self._file.read(1))
        is_longer = bool(data) and end > self._size
        is_shorter = not data and start < self._size
        if is_longer or is_shorter:
            raise size_mismatch_error(self._location, self._size, end)
        target[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
