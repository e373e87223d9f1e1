"""The location of a file or folder that the data loader Energon will open, and how to write it in Energon's files."""

import posixpath
import re
import shutil
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from dj_resources.storage import Folder, Storage, is_url

COPY_BUFFER_BYTES = 4 << 20


class Address(NamedTuple):
    """A local path or a URL. `address / "name"` gives the address of something inside it, and understands `..`."""

    location: str
    """An absolute path, or a URL."""
    is_relative: bool
    """Whether it moves when the output folder is moved. Published files then name it by a relative path."""

    def __truediv__(self, path: str) -> "Address":
        if is_url(path) or path.startswith("/"):
            return Address(path.removeprefix("file://"), is_relative=False)
        scheme, separator, own_path = self.location.rpartition("://")
        joined = posixpath.normpath(posixpath.join(own_path, path))
        return self._replace(location=scheme + separator + joined)

    def path_from(self, folder: "Address") -> str:
        """Return the path that a file in `folder` has to give Energon to name this address."""
        if self.is_relative:
            return posixpath.relpath(_as_absolute_path(self.location), _as_absolute_path(folder.location))
        # Energon reaches buckets through Multi-Storage Client, which calls `s3://bucket` `msc://_s3-bucket`.
        url = self.location.replace("gcs://", "gs://", 1)
        return re.sub(r"^(s3|gs)://", r"msc://_\1-", url)

    def size(self, storage: Storage) -> int | None:
        """Return the file's size in bytes, or None if it does not exist."""
        folder, name = self._folder_and_name(storage)
        return folder.size(name)

    def read(self, storage: Storage) -> bytes | None:
        """Return the file's content, or None if it does not exist."""
        folder, name = self._folder_and_name(storage)
        return None if folder.size(name) is None else folder.read(name)

    def open(self, storage: Storage) -> BinaryIO:
        folder, name = self._folder_and_name(storage)
        return folder.open(name)

    def download(self, storage: Storage, destination: Path) -> Path:
        """Copy the file to a local path, and return that path."""
        with self.open(storage) as source, destination.open("wb") as copy:
            shutil.copyfileobj(source, copy, COPY_BUFFER_BYTES)
        return destination

    def _folder_and_name(self, storage: Storage) -> tuple[Folder, str]:
        parent, name = posixpath.split(self.location)
        return storage.folder(parent), name


def addresses_as_paths(value: Any, folder: Address) -> Any:
    """Return nested dictionaries and lists with each `Address` replaced by its path for a file in `folder`."""
    if isinstance(value, Address):
        return value.path_from(folder)
    if isinstance(value, dict):
        return {key: addresses_as_paths(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [addresses_as_paths(item, folder) for item in value]
    return value


def _as_absolute_path(location: str) -> str:
    """Make a URL look like an absolute path, so that `relpath` does not put the working directory in front of it."""
    return f"/{location}".replace("//", "/")
