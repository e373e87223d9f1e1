"""A `Folder` in an object store, or anywhere else that fsspec reaches. An upload is atomic by itself."""

import io
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

import fsspec

from dj_resources.errors import UserError
from dj_resources.storage.cloud_errors import describe_error, is_access_denied
from dj_resources.storage.clouds import BUCKET_CLOUDS, UPLOAD_OPTIONS, checksum_of, cloud_of, time_written, version_of
from dj_resources.storage.folder import Entry, Folder
from dj_resources.storage.ranges import RangeReader
from dj_resources.storage.s3_compat import is_lost_race, use_fast_timestamp_parser

T = TypeVar("T")

RETRY_DELAYS = (0.2, 1.0)
"""The seconds to wait before each retry. The clients retry too, but not every call retries a truncated response."""


class BucketFolder(Folder):
    """The objects below a URL. `options` are arguments for fsspec. `Folder` describes each method.

    A `path` is relative to the folder, and a `full_path` is fsspec's name for the same object.
    """

    parallel_requests = 32
    keeps_checksums = True

    def __init__(self, location: str, options: Mapping[str, Any]) -> None:
        self.location = location
        self._options = options
        self._cloud = cloud_of(location)
        # A cached listing would hide what other machines have written.
        no_caching = {"skip_instance_cache": True} if self._cloud == "hf" else {"use_listings_cache": False}
        try:
            self._fs, root = fsspec.url_to_fs(location, **{**no_caching, **options})
        except ImportError as error:
            advice = f" Install dj-assets with its [{self._cloud}] extra." if self._cloud in BUCKET_CLOUDS else ""
            raise UserError(f"{location}: {str(error).rstrip('.')}.{advice}") from error
        except Exception as error:
            raise UserError(f"{location}: {describe_error(self._cloud, error)}") from error
        self._root = f"{root.rstrip('/')}/" if root else ""

    def locate(self, path: str) -> str:
        # In a chained URL, such as `zip://inside::s3://bucket/a.zip`, the path belongs to the first part.
        first_url, separator, container_url = self.location.partition("::")
        if "://" in first_url:
            return _join_url(first_url, path) + separator + container_url
        return _join_url(self.location, path)

    def child(self, path: str) -> Folder:
        return BucketFolder(self.locate(path), self._options)

    def walk(self, include: Callable[[str], bool]) -> Iterator[Entry]:
        try:
            info_by_full_path = self._call_with_retries("", self._list_recursively)
        except FileNotFoundError:
            info_by_full_path = {}
        if not info_by_full_path:
            self._require_bucket()
        for full_path, info in info_by_full_path.items():
            path = full_path[len(self._root) :]
            if not path or path.endswith("/"):  # Some tools write an empty object to stand for a folder.
                continue
            if all(include(prefix) for prefix in _path_prefixes(path)):
                yield self._entry(path, info)

    def stat(self, path: str) -> Entry | None:
        # Without these options, the Hugging Face hub gives no checksum.
        options = {"refresh": True, "expand_info": True} if self._cloud == "hf" else {}
        try:
            info = self._call_with_retries(path, partial(self._fs.info, **options))
        except FileNotFoundError:
            return None
        return self._entry(path, info) if info["type"] == "file" else None

    def open(self, path: str, size: int | None = None, until: int | None = None) -> BinaryIO:
        if not self._fs.async_impl:
            # This is not a network store. It may be an archive, where each range would be unpacked from the start.
            file = self._call_with_retries(path, partial(self._fs.open, mode="rb"))
            return io.BufferedReader(file)  # The buffer adds a full `readline`, which not every such file has.
        file_size: int = self._call_with_retries(path, self._fs.size) if size is None else size
        return io.BufferedReader(RangeReader(self._range_fetcher(path, file_size), file_size, until))

    def read(self, path: str) -> bytes | None:
        # By default s3fs downloads in parallel parts, and spends a request on learning the size.
        options = {"max_concurrency": 1} if self._cloud == "s3" else {}
        try:
            return cast(bytes, self._call_with_retries(path, partial(self._fs.cat_file, **options)))
        except FileNotFoundError:
            return None

    def scratch(self) -> Path:
        return Path(tempfile.gettempdir())

    def move_into_place(self, draft: Path, path: str) -> None:
        upload = partial(self._fs.put_file, str(draft), **UPLOAD_OPTIONS.get(self._cloud, {}))
        try:
            self._call_with_retries(path, upload)
        except (FileNotFoundError, UserError):
            self._require_bucket()  # If the bucket is missing, that is the more useful error.
            raise
        finally:
            draft.unlink(missing_ok=True)

    def copy(self, source: str, path: str) -> None:
        self._call_with_retries(path, partial(self._fs.cp_file, self._root + source))

    def create(self, path: str, data: bytes) -> bool:
        # There are no retries here: if only the response was lost, a retry would find our own object and return False.
        with self._explaining_errors(path):
            try:
                self._fs.pipe_file(self._root + path, data, mode="create")
            except OSError as error:
                if isinstance(error, FileExistsError) or is_lost_race(error):
                    return False
                raise
        return True

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._call_with_retries(path, self._fs.rm_file)

    @contextmanager
    def _explaining_errors(self, path: str) -> Iterator[None]:
        """Turn any error of the cloud's client, apart from a missing file, into a `UserError` that names the object."""
        try:
            yield
        except (FileNotFoundError, UserError):
            raise
        except Exception as error:
            raise UserError(f"{self.locate(path)}: {describe_error(self._cloud, error)}") from error

    def _call_with_retries(self, path: str, request: Callable[[str], T]) -> T:
        """Call `request` with the object's full path, and retry if it fails. It must be safe to repeat."""
        full_path = self._root + path
        with self._explaining_errors(path):
            for delay in RETRY_DELAYS:
                try:
                    return request(full_path)
                except Exception as error:
                    if isinstance(error, FileNotFoundError | UserError) or is_access_denied(error):
                        raise
                time.sleep(delay)
            return request(full_path)

    def _list_recursively(self, full_path: str) -> dict[str, Any]:
        if self._cloud == "s3":
            use_fast_timestamp_parser(self._fs)
        info_by_full_path: dict[str, Any] = self._fs.find(full_path, detail=True)
        return info_by_full_path

    def _range_fetcher(self, path: str, file_size: int) -> Callable[[int, int], bytes]:
        """Return a function that downloads one object's bytes from a start offset up to, but not including, an end."""
        whole_file: bytes | None = None

        def fetch_once(start: int, end: int, full_path: str) -> bytes:
            nonlocal whole_file
            if whole_file is not None:
                return whole_file[start:end]
            data: bytes = self._fs.cat_file(full_path, start=start, end=end)
            expected_size = end - start
            if len(data) == file_size and file_size > expected_size:
                # A web server that does not support ranges sends everything, so it is asked only once.
                whole_file = data
                return data[start:end]
            if len(data) != expected_size:
                raise OSError(f"{len(data):,} bytes came, where {expected_size:,} were asked for")
            return data

        def fetch(start: int, end: int) -> bytes:
            return self._call_with_retries(path, partial(fetch_once, start, end))

        return fetch

    def _entry(self, path: str, info: Mapping[str, Any]) -> Entry:
        size = info["size"]
        if size is None:  # A web server need not say how large a file is.
            size = len(self._fs.cat_file(self._root + path))
        checksum = checksum_of(self._cloud, info)
        version = checksum or version_of(info)
        return Entry(
            path,
            size,
            stamp=f"{size}:{version}",
            settled=bool(version),
            is_checksum=bool(checksum),
            written=time_written(info),
        )

    def _require_bucket(self) -> None:
        """Raise a `UserError` if the bucket does not exist, which the clients do not tell from an empty folder."""
        if self._cloud not in BUCKET_CLOUDS:
            return
        bucket = self._root.partition("/")[0]
        if not self._call_with_retries("", lambda _: self._fs.exists(bucket)):
            raise UserError(f'{self.location}: there is no bucket "{bucket}". Check its name, or create it.')


def _join_url(url: str, path: str) -> str:
    if url.endswith("://"):
        return url + path
    return f"{url.rstrip('/')}/{path}"


def _path_prefixes(path: str) -> Iterator[str]:
    """Return `a`, `a/b` and `a/b/c` for the path `a/b/c`."""
    return accumulate(path.split("/"), lambda parent, name: f"{parent}/{name}")
