"""A `Folder` on a local or mounted file system, where a rename makes each write atomic."""

import errno
import io
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from dj_resources.storage.folder import UNREACHABLE, Entry, Folder, draft_name, size_mismatch_error

SECOND_NS = 1_000_000_000
# A file system's clock moves in ticks, and two writes within one tick get the same times. These are upper limits.
FINE_TICK_NS = SECOND_NS // 20
COARSE_TICK_NS = 2 * SECOND_NS
COUNT_BYTES = 1 << 20
FILE_MODE = 0o666
"""The permissions of a new file before the umask, as `open` has them."""


def _stamp(status: os.stat_result) -> str:
    """Return a string that changes whenever the file's content may have changed."""
    # The ctime reveals an edit whose mtime was set back, as `cp -p` and `rsync -t` do.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _entry(path: str, status: os.stat_result, is_symlink: bool = False) -> Entry:
    counts_whole_seconds = status.st_ctime_ns % SECOND_NS == 0
    tick_ns = COARSE_TICK_NS if counts_whole_seconds else FINE_TICK_NS
    age_ns = time.time_ns() - status.st_ctime_ns
    return Entry(
        path,
        status.st_size,
        _stamp(status),
        settled=age_ns > tick_ns,
        is_linked=status.st_nlink > 1,
        written=status.st_ctime_ns,
        is_symlink=is_symlink,
    )


def _write_new_file(location: str, data: bytes) -> None:
    descriptor = os.open(location, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, FILE_MODE)
    try:
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
    finally:
        os.close(descriptor)


class DiskFolder(Folder):
    """A directory and everything below it. Listings follow symbolic links. `Folder` describes each method."""

    can_append = True

    def __init__(self, location: str) -> None:
        self.location = location
        self._scratch: Path | None = None

    def child(self, path: str) -> Folder:
        return DiskFolder(self.locate(path))

    def walk(self, include: Callable[[str], bool]) -> Iterator[Entry]:
        if os.path.isdir(self.location):
            yield from self._walk("", include, frozenset())

    def _walk(self, prefix: str, include: Callable[[str], bool], ancestors: frozenset[str]) -> Iterator[Entry]:
        real_path = os.path.realpath(self.locate(prefix))
        if real_path in ancestors:  # A link back to a folder above would recurse forever.
            return
        with os.scandir(real_path) as children:
            for child in children:
                path = prefix + child.name
                if not include(path):
                    continue
                if child.is_dir():
                    yield from self._walk(f"{path}/", include, ancestors | {real_path})
                elif child.is_file():
                    yield _entry(path, child.stat(), child.is_symlink())
                elif child.is_symlink():
                    yield Entry(path, size=0, stamp=UNREACHABLE)

    def stat(self, path: str) -> Entry | None:
        try:
            status = os.stat(self.locate(path))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP):
                return None
            raise
        return _entry(path, status) if stat.S_ISREG(status.st_mode) else None

    def find_changed(self, stamps: Mapping[str, str]) -> set[str]:
        # Nearly all are unchanged, which is told in half the time without making an `Entry` for each.
        prefix = self.locate("")
        doubtful = {}
        for path, stamp in stamps.items():
            try:
                if _stamp(os.stat(prefix + path)) != stamp:
                    doubtful[path] = stamp
            except OSError:
                doubtful[path] = stamp
        return super().find_changed(doubtful)

    def open(self, path: str, size: int | None = None, until: int | None = None) -> BinaryIO:
        file = open(self.locate(path), "rb", io.DEFAULT_BUFFER_SIZE)  # noqa: SIM115 (the caller closes it)
        # A mounted bucket, for one, can give more or fewer bytes than it lists.
        if size and len(os.pread(file.fileno(), 2, size - 1)) != 1:
            with file:
                bytes_read = sum(map(len, iter(partial(file.read, COUNT_BYTES), b"")))
            raise size_mismatch_error(self.locate(path), size, bytes_read)
        return file

    def read(self, path: str) -> bytes | None:
        try:
            with io.FileIO(self.locate(path)) as file:  # A buffer would only add system calls.
                return file.readall()
        except FileNotFoundError:
            return None

    def read_unchanged(self, entry: Entry) -> bytes | None:
        # This uses a bare descriptor, because making a file object costs more than reading a small file.
        try:
            descriptor = os.open(self.locate(entry.path), os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            data = os.read(descriptor, entry.size + 1)  # One byte more reveals a file that is longer than listed.
            while len(data) < entry.size:
                chunk = os.read(descriptor, entry.size + 1 - len(data))
                if not chunk:
                    break
                data += chunk
            if _stamp(os.fstat(descriptor)) != entry.stamp:
                return None
        finally:
            os.close(descriptor)
        if len(data) != entry.size:
            raise size_mismatch_error(self.locate(entry.path), entry.size, len(data))
        return data

    def scratch(self) -> Path:
        if self._scratch is None:
            # A rename is atomic only within one file system, so drafts are kept inside the folder.
            scratch = Path(self.location, ".work", "tmp")
            scratch.mkdir(parents=True, exist_ok=True)
            self._scratch = scratch
        return self._scratch

    def write(self, path: str, data: bytes) -> None:
        # Most such files are so small that a `Path` and a file object would cost as much as the writing.
        draft = f"{self.scratch()}/{draft_name()}"
        try:
            _write_new_file(draft, data)
            self.move_into_place(draft, path)
        except OSError as error:
            with suppress(FileNotFoundError):
                os.unlink(draft)
            error.filename = self.locate(path)  # The draft's random name would tell the user nothing.
            raise

    def move_into_place(self, draft: Path | str, path: str) -> None:
        try:
            self._rename(draft, path)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # The draft is on another file system. Copying it beside the target first keeps the last step atomic.
            target = Path(self._locate_for_writing(path))
            hidden_copy = target.with_name(f".{os.path.basename(draft)}")
            try:
                shutil.move(draft, hidden_copy)
                os.replace(hidden_copy, target)
            finally:
                hidden_copy.unlink(missing_ok=True)

    def _rename(self, draft: Path | str, path: str) -> None:
        try:
            os.replace(draft, self.locate(path))
        except (FileNotFoundError, NotADirectoryError):  # The directory is nearly always there, so this is rare.
            os.replace(draft, self._locate_for_writing(path))

    def copy(self, source: str, path: str, size: int) -> None:
        draft = self.draft()
        try:
            os.link(self.locate(source), draft)
        except OSError:  # Not every file system has hard links.
            shutil.copyfile(self.locate(source), draft)
        self.move_into_place(draft, path)
        # If the target was already a link to the same file, the rename did nothing and left the draft.
        draft.unlink(missing_ok=True)

    def create(self, path: str, data: bytes) -> bool:
        try:
            with open(self._locate_for_writing(path), "xb") as file:
                file.write(data)
        except FileExistsError:
            return False
        return True

    def append(self, path: str, data: bytes) -> None:
        with open(self._locate_for_writing(path), "ab") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def overwrite_in_place(self, path: str, data: bytes) -> None:
        # ext4 flushes a file that is renamed over another. Removing that file then waits behind all that a run wrote.
        try:
            with open(self.locate(path), "r+b") as file:
                file.write(data)
                file.truncate()
        except FileNotFoundError:
            self.write(path, data)

    def remove(self, path: str) -> None:
        Path(self.locate(path)).unlink(missing_ok=True)

    def prune(self, path: str) -> None:
        for directory, _, _ in os.walk(self.locate(path), topdown=False):
            if not os.listdir(directory):
                os.rmdir(directory)

    def _locate_for_writing(self, path: str) -> str:
        """Return the full path of a file, after creating any directories that are missing above it."""
        target = self.locate(path)
        parent = os.path.dirname(target)
        if not os.path.isdir(parent):
            os.makedirs(parent, exist_ok=True)
        return target
