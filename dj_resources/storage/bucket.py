"""A `Folder` in an object store, or anywhere else that fsspec reaches. An upload is atomic by itself."""

import io
import tempfile
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

import fsspec

from dj_resources.errors import UserError
from dj_resources.storage.cloud_errors import describe_error, is_access_denied
from dj_resources.storage.clouds import (
    BUCKET_CLOUDS,
    checksum_of,
    cloud_of,
    copy_options,
    gcs_download_options,
    generation_in_place_of_checksum,
    time_written,
    upload_options,
    version_of,
)
from dj_resources.storage.folder import Entry, Folder
from dj_resources.storage.gcs_compat import list_gcs_page
from dj_resources.storage.paged_listing import Page, PageRequest, PatternListing, is_included
from dj_resources.storage.ranges import RangeReader
from dj_resources.storage.s3_compat import (
    head_object,
    is_lost_race,
    list_one_object,
    list_s3_page,
    use_fast_timestamp_parser,
)
from dj_resources.storage.size_check import SizeCheckingReader

T = TypeVar("T")

RETRY_DELAYS = (0.2, 1.0)
"""The seconds to wait before each retry. The clients retry too, but not every call retries a truncated response."""
S3_DIRECTORY_BUCKET_SUFFIX = "--x-s3"
"""Ends the name of a bucket of S3 Express, which lists only whole folders."""
REMEMBERED_ENTRIES = 20_000
"""How many entries a folder keeps for `last_seen`. They take about 10 MB."""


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
        self._fs, root = self._connect(options)
        self._root = f"{root.rstrip('/')}/" if root else ""
        self._seen_entries: OrderedDict[str, Entry] = OrderedDict()
        self._seen_lock = threading.Lock()

    def _connect(self, options: Mapping[str, Any]) -> tuple[Any, str]:
        """Return fsspec's file system, and its name for this folder."""
        # A cached listing would hide what other machines have written.
        no_caching = {"skip_instance_cache": True} if self._cloud == "hf" else {"use_listings_cache": False}
        try:
            return cast(tuple[Any, str], fsspec.url_to_fs(self.location, **{**no_caching, **options}))
        except ImportError as error:
            advice = f" Install dj-assets with its [{self._cloud}] extra." if self._cloud in BUCKET_CLOUDS else ""
            raise UserError(f"{self.location}: {str(error).rstrip('.')}.{advice}") from error
        except Exception as error:
            raise UserError(f"{self.location}: {describe_error(self._cloud, error)}") from error

    @cached_property
    def _download_fs(self) -> Any:
        """The file system that gives an object's bytes as they are stored."""
        if self._cloud != "gcs":
            return self._fs
        filesystem, _ = self._connect(gcs_download_options(self._options))
        return filesystem

    def _full_path(self, path: str) -> str:
        return self._root + path

    def locate(self, path: str) -> str:
        # In a chained URL, such as `zip://inside::s3://bucket/a.zip`, the path belongs to the first part.
        first_url, separator, container_url = self.location.partition("::")
        if "://" in first_url:
            return _join_url(first_url, path) + separator + container_url
        return _join_url(self.location, path)

    def child(self, path: str) -> Folder:
        return type(self)(self.locate(path), self._options)

    def walk(self, include: Callable[[str], bool]) -> Iterator[Entry]:
        for path, info in self._list(include):
            yield self._entry(path, info)

    def walk_pattern(self, include: Callable[[str], bool], name_starts: Sequence[str]) -> Iterator[Entry]:
        bucket = self._root.partition("/")[0]
        if self._cloud not in BUCKET_CLOUDS or not bucket or bucket.endswith(S3_DIRECTORY_BUCKET_SUFFIX):
            return self.walk(include)
        try:
            info_by_path = PatternListing(self._fetch_page, self._root, include, name_starts).find()
        except FileNotFoundError:
            return self.walk(include)  # It tells a missing bucket from an empty folder.
        except UserError as error:
            # A policy may allow the listing of exactly this folder, and of no longer prefix.
            if isinstance(error.__cause__, Exception) and is_access_denied(error.__cause__):
                return self.walk(include)
            raise
        return (self._entry(path, info) for path, info in info_by_path.items())

    def _fetch_page(self, request: PageRequest) -> Page:
        fetch = list_s3_page if self._cloud == "s3" else list_gcs_page
        return self._call_with_retries("", lambda _: fetch(self._fs, request))

    def _list(self, include: Callable[[str], bool]) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Yield the path of each object that `walk` gives, with what fsspec says of it."""
        try:
            info_by_full_path = self._call_with_retries("", self._list_recursively)
        except FileNotFoundError:
            info_by_full_path = {}
        if not info_by_full_path:
            self._require_bucket()
            return
        root_length = len(self._full_path(""))
        for full_path, info in info_by_full_path.items():
            path = full_path[root_length:]
            if is_included(path, include):
                yield path, info

    def stat(self, path: str) -> Entry | None:
        try:
            info = self._call_with_retries(path, self._info)
        except FileNotFoundError:
            info = None
        entry = self._entry(path, info) if info and info["type"] == "file" else None
        self._remember(path, entry)
        return entry

    def last_seen(self, path: str) -> Entry | None:
        return self._seen_entries.get(path) or self.stat(path)

    def _remember(self, path: str, entry: Entry | None) -> None:
        """Note an object's entry for `last_seen`. None says that it is unknown."""
        with self._seen_lock:
            self._seen_entries.pop(path, None)
            if entry is not None:
                self._seen_entries[path] = entry
            if len(self._seen_entries) > REMEMBERED_ENTRIES:
                self._seen_entries.popitem(last=False)

    def _info(self, full_path: str) -> Mapping[str, Any]:
        if self._cloud == "s3":
            return head_object(self._fs, full_path)
        return cast(Mapping[str, Any], self._fs.info(full_path))

    def open(self, path: str, size: int | None = None, until: int | None = None) -> BinaryIO:
        if not self._fs.async_impl:
            # It may be an archive, where each range would be unpacked from the start.
            file = self._call_with_retries(path, partial(self._fs.open, mode="rb"))
            if size is not None:
                file = SizeCheckingReader(file, size, self.locate(path), partial(self._explaining_errors, path))
            return io.BufferedReader(file)  # The buffer adds a full `readline`, which not every such file has.
        file_size: int = self._call_with_retries(path, self._fs.size) if size is None else size
        return io.BufferedReader(RangeReader(self._range_fetcher(path, file_size), file_size, until))

    def read(self, path: str) -> bytes | None:
        return self._download(self._fs, path)

    def read_range(self, path: str, start: int, end: int) -> bytes | None:
        if end <= start:
            return b""
        try:
            return cast(bytes, self._call_with_retries(path, partial(self._download_fs.cat_file, start=start, end=end)))
        except FileNotFoundError:
            return None

    def _read_stored(self, path: str) -> bytes | None:
        return self._download(self._download_fs, path)

    def _download(self, filesystem: Any, path: str) -> bytes | None:
        # By default s3fs downloads in parallel parts, and spends a request on learning the size.
        options = {"max_concurrency": 1} if self._cloud == "s3" else {}
        try:
            return cast(bytes, self._call_with_retries(path, partial(filesystem.cat_file, **options)))
        except FileNotFoundError:
            return None

    def scratch(self) -> Path:
        return Path(tempfile.gettempdir())

    def move_into_place(self, draft: Path, path: str) -> None:
        upload = partial(self._fs.put_file, str(draft), **upload_options(self._cloud, draft.stat().st_size))
        try:
            self._call_with_retries(path, upload)
        except (FileNotFoundError, UserError):
            self._require_bucket()  # If the bucket is missing, that is the more useful error.
            raise
        finally:
            self._remember(path, None)
            draft.unlink(missing_ok=True)

    def write_unless_same(self, path: str, data: bytes) -> None:
        # Most such files are new, and an upload that must not overwrite then takes one request in place of two.
        may_be_new = self._cloud in BUCKET_CLOUDS and path not in self._seen_entries
        if may_be_new and self._call_with_retries(path, partial(self._upload_if_missing, path, data)):
            return
        super().write_unless_same(path, data)

    def _upload_if_missing(self, path: str, data: bytes, full_path: str) -> bool:
        try:
            response = self._fs.pipe_file(full_path, data, mode="create")
        except FileNotFoundError:
            self._require_bucket()
            raise
        except OSError as error:
            if isinstance(error, FileExistsError) or is_lost_race(error):
                return False
            raise
        if isinstance(response, dict) and checksum_of(self._cloud, response):
            self._remember(path, self._entry(path, {**response, "size": len(data)}))
        return True

    def copy(self, source: str, path: str, size: int) -> None:
        self._remember(path, None)
        self._call_with_retries(path, partial(self._fs.cp_file, self._root + source, **copy_options(self._cloud, size)))

    def create(self, path: str, data: bytes) -> bool:
        # There are no retries here: if only the response was lost, a retry would find our own object and return False.
        with self._explaining_errors(path):
            return self._upload_if_missing(path, data, self._root + path)

    def remove(self, path: str) -> None:
        self._remember(path, None)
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
        with self._explaining_errors(path):
            for delay in RETRY_DELAYS:
                try:
                    return request(self._full_path(path))
                except Exception as error:
                    if isinstance(error, FileNotFoundError | UserError) or is_access_denied(error):
                        raise
                time.sleep(delay)
            return request(self._full_path(path))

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
            data: bytes = self._download_fs.cat_file(full_path, start=start, end=end)
            expected_size = end - start
            if len(data) == file_size and file_size > expected_size:
                # A server that does not support ranges sends everything, so it is asked only once.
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
        if size is None:
            size = len(self.read_required(path))
        checksum = checksum_of(self._cloud, info)
        generation = generation_in_place_of_checksum(self._cloud, info)
        version = generation or checksum or version_of(info)
        return Entry(
            path,
            size,
            stamp=f"{size}:{version}",
            settled=bool(version),
            is_checksum=bool(generation or checksum),
            written=time_written(info),
            checksum_stamp=f"{size}:{checksum}" if generation and checksum else "",
            is_gzip_encoded=info.get("contentEncoding") == "gzip",
        )

    def _require_bucket(self) -> None:
        """Raise a `UserError` if the bucket does not exist, which the clients do not tell from an empty folder.

        It asks for a listing of this folder. Asking about the bucket itself takes a permission that many roles lack.
        """
        if self._cloud not in BUCKET_CLOUDS:
            return
        bucket, _, prefix = self._root.partition("/")
        if self._cloud == "s3":
            list_one = partial(list_one_object, self._fs, bucket, prefix)
        else:
            list_one = partial(self._fs.call, "GET", "b/{}/o", bucket, prefix=prefix or None, maxResults=1)
        try:
            self._call_with_retries("", lambda _: list_one())
        except FileNotFoundError:
            raise UserError(f'{self.location}: there is no bucket "{bucket}". Check its name, or create it.') from None


def _join_url(url: str, path: str) -> str:
    if url.endswith("://"):
        return url + path
    return f"{url.rstrip('/')}/{path}"
