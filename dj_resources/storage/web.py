"""A `Folder` on a web server, which may ignore ranges, compress what it sends, or not know a file's size."""

import io
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

from dj_resources.compute import read_ahead
from dj_resources.errors import UserError
from dj_resources.storage.bucket import BucketFolder
from dj_resources.storage.folder import Entry, size_mismatch_error
from dj_resources.storage.ranges import MIN_RANGE_BYTES, RangeReader

MISSING_STATUSES = (404, 410)


class _LocalCopy(NamedTuple):
    """Where a downloaded file lies in the temporary file that holds all of a folder's downloads."""

    file: BinaryIO
    offset: int
    size: int

    def open(self) -> BinaryIO:
        return io.BufferedReader(RangeReader(self._read_range, self.size, until=None))

    def _read_range(self, start: int, end: int) -> bytes:
        return os.pread(self.file.fileno(), end - start, self.offset + start)


class WebFolder(BucketFolder):
    """The files below an `http://` or `https://` URL. A file's bytes are those that remain after any decompression.

    A file that cannot be read in ranges is downloaded once, to a local copy that lasts as long as this object.
    """

    def __init__(self, location: str, options: Mapping[str, Any]) -> None:
        # A size and a range count the bytes that are sent, so they fit the file only if it is sent as it is.
        self._headers = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        super().__init__(location, {**options, "headers": self._headers})
        self._copies: dict[str, _LocalCopy] = {}
        self._paths_with_ranges: set[str] = set()
        self._lock = threading.Lock()

    def walk(self, include: Callable[[str], bool]) -> Iterator[Entry]:
        # A page of links gives only the files' names.
        paths = [path for path, _ in self._list(include)]
        return filter(None, read_ahead(self.stat, paths, self.parallel_requests))

    def _info(self, full_path: str) -> Mapping[str, Any]:
        try:
            return super()._info(full_path)
        except FileNotFoundError as error:
            # fsspec reports every failure as a missing file. A pattern is tried as a name too, and may be refused.
            cause = error.__cause__
            is_missing = getattr(cause, "status", None) in MISSING_STATUSES or "*" in full_path
            if cause is None or is_missing:
                raise
            raise cause from None

    def _entry(self, path: str, info: Mapping[str, Any]) -> Entry:
        if not info["size"]:  # Some servers that make a file on demand give a length of 0 until it is downloaded.
            info = {**info, "size": self._local_copy(path).size}
        return super()._entry(path, info)

    def open(self, path: str, size: int | None = None, until: int | None = None) -> BinaryIO:
        if size is None:
            size = self.size(path)
        if size is None:
            raise FileNotFoundError(self.locate(path))
        if size <= MIN_RANGE_BYTES:
            content = self.read_required(path)
            self._check_size(path, size, len(content))
            return io.BytesIO(content)
        if path not in self._copies and self._serves_ranges(path, size):
            return super().open(path, size, until)
        copy = self._local_copy(path)
        self._check_size(path, size, copy.size)
        return copy.open()

    def _download(self, filesystem: Any, path: str) -> bytes | None:
        if path not in self._copies:
            return super()._download(filesystem, path)
        with self._copies[path].open() as file:
            return file.read()

    def _check_size(self, path: str, listed_size: int, bytes_read: int) -> None:
        if bytes_read != listed_size:
            raise size_mismatch_error(self.locate(path), listed_size, bytes_read)

    def _serves_ranges(self, path: str, size: int) -> bool:
        """Ask for the range that starts at a file's last byte, and return whether exactly one byte comes back."""

        def read_last_byte(url: str) -> bytes:
            headers = {**self._headers, "Range": f"bytes={size - 1}-"}
            with self._fs.open(url, block_size=0, size=size, headers=headers) as response:
                return bytes(response.read(1) + response.read(1))

        if path in self._paths_with_ranges:
            return True
        try:
            if len(self._call_with_retries(path, read_last_byte)) != 1:
                return False
        except UserError:  # A compressed form may end before that range. Any other fault stops the download too.
            return False
        self._paths_with_ranges.add(path)
        return True

    @cached_property
    def _downloads(self) -> BinaryIO:
        """One file for all local copies. It has no name, so nothing is left behind however the process ends."""
        return tempfile.TemporaryFile()

    def _local_copy(self, path: str) -> _LocalCopy:
        def download(url: str) -> _LocalCopy:
            offset = self._downloads.seek(0, io.SEEK_END)
            self._fs.get_file(url, self._downloads)
            self._downloads.flush()
            return _LocalCopy(self._downloads, offset, self._downloads.tell() - offset)

        with self._lock:
            if path not in self._copies:
                self._copies[path] = self._call_with_retries(path, download)
            return self._copies[path]
