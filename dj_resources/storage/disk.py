"""A folder on a file system, where renames and links make writes atomic."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from dj_resources.storage.folder import UNREACHABLE, Entry, Folder

SECOND = 1_000_000_000


def _entry(path: str, info: os.stat_result) -> Entry:
    # ctime gives away an edit whose mtime was put back. Some file systems count in whole seconds, or in twos.
    tick = SECOND // 20 if info.st_ctime_ns % SECOND else 2 * SECOND
    is_settled = time.time_ns() - info.st_ctime_ns > tick
    return Entry(path, info.st_size, _stamp(info), is_settled, False, info.st_nlink > 1, info.st_ctime_ns)


def _stamp(info: os.stat_result) -> str:
    return f"{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}"


class DiskFolder(Folder):
    can_append = True

    def __init__(self, location: str) -> None:
        self.location = location
        self._scratch: Path | None = None

    def child(self, path: str) -> Folder:
        return DiskFolder(self.locate(path))

    def walk(self, enter: Callable[[str], bool]) -> Iterator[Entry]:
        if os.path.isdir(self.location):
            yield from self._walk("", enter, frozenset())

    def _walk(self, prefix: str, enter: Callable[[str], bool], parents: frozenset[str]) -> Iterator[Entry]:
        here = os.path.realpath(self.locate(prefix))
        if here in parents:  # A link back to a folder above.
            return
        with os.scandir(here) as children:
            for child in children:
                path = prefix + child.name
                if not enter(path):
                    continue
                if child.is_dir():
                    yield from self._walk(f"{path}/", enter, parents | {here})
                elif child.is_file():
                    yield _entry(path, child.stat())
                elif child.is_symlink():
                    yield Entry(path, 0, UNREACHABLE)

    def stat(self, path: str) -> Entry | None:
        try:
            info = os.stat(self.locate(path))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
                return None
            raise
        return _entry(path, info) if stat.S_ISREG(info.st_mode) else None

    def open(self, path: str, size: int | None = None, until: int | None = None) -> BinaryIO:
        return open(self.locate(path), "rb")

    def read_unchanged(self, entry: Entry) -> bytes | None:
        try:
            file = os.open(self.locate(entry.path), os.O_RDONLY)  # For a small file, `open` costs more than reading.
        except FileNotFoundError:
            return None
        try:
            data = b""
            while len(data) < entry.size and (more := os.read(file, entry.size - len(data))):
                data += more
            return data if _stamp(os.fstat(file)) == entry.stamp else None
        finally:
            os.close(file)

    def scratch(self) -> Path:
        if self._scratch is None:
            scratch = Path(self.location, ".work", "tmp")  # On the same file system, or the rename would be a copy.
            scratch.mkdir(parents=True, exist_ok=True)
            self._scratch = scratch
        return self._scratch

    def adopt(self, draft: Path, path: str) -> None:
        target = Path(self._make_room(path))
        try:
            os.replace(draft, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            beside = target.with_name(f".{draft.name}")  # The draft is another folder's, on another file system.
            try:
                os.replace(shutil.move(draft, beside), target)
            finally:
                beside.unlink(missing_ok=True)

    def copy(self, source: str, path: str) -> None:
        draft = self.draft()
        try:
            os.link(self.locate(source), draft)
        except OSError:  # No hard links here.
            shutil.copyfile(self.locate(source), draft)
        self.adopt(draft, path)
        draft.unlink(missing_ok=True)  # A rename between two links to one file leaves both.

    def create(self, path: str, data: bytes) -> bool:
        try:
            with open(self._make_room(path), "xb") as file:
                file.write(data)
        except FileExistsError:
            return False
        return True

    def append(self, path: str, data: bytes) -> None:
        with open(self._make_room(path), "ab") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def renew(self, path: str, data: bytes) -> None:
        # In place. ext4 flushes a file that replaces another, and removing it then waits behind all that a run wrote.
        try:
            with open(self.locate(path), "r+b") as file:
                file.write(data)
                file.truncate()
        except FileNotFoundError:
            self.write(path, data)

    def remove(self, path: str) -> None:
        Path(self.locate(path)).unlink(missing_ok=True)

    def prune(self, path: str) -> None:
        for folder, _, _ in os.walk(self.locate(path), topdown=False):
            if not os.listdir(folder):
                os.rmdir(folder)

    def _make_room(self, path: str) -> str:
        target = self.locate(path)
        if not os.path.isdir(parent := os.path.dirname(target)):
            os.makedirs(parent, exist_ok=True)
        return target
