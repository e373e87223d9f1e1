"""A zip archive as a read-only `Folder`, so that each file in it can be a source file of its own."""

import io
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from lzma import LZMAError
from typing import Any, BinaryIO, NoReturn
from unicodedata import normalize

from dj_resources.errors import UserError
from dj_resources.storage.folder import Entry, Folder

LOCAL_HEADER = struct.Struct("<26xHH")
"""The header before each file's data. It ends with the sizes of the name and the extra field, which come next."""
IS_ENCRYPTED = 0x1
READABLE_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, struct.error)


def _list_members(file: BinaryIO) -> list[zipfile.ZipInfo]:
    """Read names as UTF-8 if they all are, since macOS does not set the flag that says so."""
    try:
        return zipfile.ZipFile(file, metadata_encoding="utf-8").infolist()
    except UnicodeDecodeError:
        return zipfile.ZipFile(file).infolist()


class ZipFolder(Folder):
    """The files in the archive `entry` of the folder `parent`. A file's stamp is its size and its CRC-32."""

    def __init__(self, parent: Folder, entry: Entry) -> None:
        self.location = parent.locate(entry.path)
        self.parallel_requests = parent.parallel_requests
        self._parent = parent
        self._archive = entry
        with parent.open(entry.path, entry.size) as file:
            try:
                members = _list_members(file)
            except (*DAMAGE_ERRORS, NotImplementedError, ValueError) as error:
                raise UserError(f"{self.location}: the zip archive is cut short or damaged ({error}).") from None
        self._members: dict[str, zipfile.ZipInfo] = {}
        for member in members:
            path = member.filename.replace("\\", "/").removeprefix("./")  # PowerShell writes backslashes.
            if path in self._members:
                raise UserError(f'{self.location}: the zip archive has "{path}" twice. Pack it again.')
            if not path.endswith("/"):
                self._members[path] = member
        self._accented_members = {
            normalize("NFC", path): member for path, member in self._members.items() if not path.isascii()
        }

    def _find(self, path: str) -> zipfile.ZipInfo | None:
        """Find a file however its accents are encoded. macOS writes `é` as two characters, and most programs as one."""
        return self._members.get(path) or self._accented_members.get(normalize("NFC", path))

    def walk(self, include: Callable[[str], bool]) -> Iterator[Entry]:
        for path, member in self._members.items():
            parts = path.split("/")
            if all(include("/".join(parts[:depth])) for depth in range(1, len(parts) + 1)):
                yield self._entry(path, member)

    def stat(self, path: str) -> Entry | None:
        member = self._find(path)
        return None if member is None else self._entry(path, member)

    def _entry(self, path: str, member: zipfile.ZipInfo) -> Entry:
        stamp = f"{member.file_size}:{member.CRC:08x}"
        return Entry(path, member.file_size, stamp, is_checksum=True, written=self._archive.written)

    def open(self, path: str, size: int | None = None, until: int | None = None) -> BinaryIO:
        """Open a file. Its checksum is compared when its end is reached. Seeking back unpacks it from the start."""
        member = self._find(path)
        if member is None:
            raise FileNotFoundError(self.locate(path))
        if member.flag_bits & IS_ENCRYPTED:
            raise UserError(f"{self.locate(path)} is protected by a password. Unpack the archive.")
        if member.compress_type not in READABLE_METHODS:
            raise UserError(f"{self.locate(path)} is compressed by a method that Python lacks. Unpack the archive.")
        end = member.header_offset + LOCAL_HEADER.size + len(member.filename) + len(member.extra) + member.compress_size
        archive = self._parent.open(self._archive.path, self._archive.size, end)
        return io.BufferedReader(_MemberReader(archive, member, self.locate(path)))

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UserError(f"{self.location} is a zip archive, which can only be read.")

    child = scratch = move_into_place = copy = create = remove = _refuse


class _MemberReader(io.RawIOBase):
    """Unpacks one file from an open archive, which it closes.

    `ZipFile.open` would need the archive's whole directory to be read again for each file, or all threads to share one
    position in the archive.
    """

    def __init__(self, archive: BinaryIO, member: zipfile.ZipInfo, label: str) -> None:
        self._archive = archive
        self._member = member
        self._label = label
        self._content: zipfile.ZipExtFile | None = None

    def _open_content(self) -> zipfile.ZipExtFile:
        if self._content is None:
            self._archive.seek(self._member.header_offset)
            name_size, extra_size = LOCAL_HEADER.unpack(self._archive.read(LOCAL_HEADER.size))
            self._archive.seek(name_size + extra_size, io.SEEK_CUR)
            self._content = zipfile.ZipExtFile(self._archive, "r", self._member)
        return self._content

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return 0 if self._content is None else self._content.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._open_content().seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._open_content().read(len(buffer))
        except DAMAGE_ERRORS as error:
            cause = f"the zip archive is damaged, or changed while it was being read ({error})"
            raise UserError(f"{self._label}: {cause}.") from None
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._archive.close()
        super().close()
