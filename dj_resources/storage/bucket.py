"""A prefix in an object store, or anywhere else that fsspec reaches. An upload is atomic by itself."""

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
from dj_resources.storage import clouds
from dj_resources.storage.folder import Entry, Folder
from dj_resources.storage.ranges import RangeReader

T = TypeVar("T")

LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict")
WAITS = (0.2, 1.0)
"""Seconds before each further try. The clouds' clients retry too, but not a reply that is cut short, in every call."""


class BucketFolder(Folder):
    lookups = 32
    keeps_checksums = True

    def __init__(self, location: str, options: Mapping[str, Any]) -> None:
        self.location, self._options, self._cloud = location, options, clouds.cloud_of(location)
        try:
            # A cached listing would hide what other machines have written.
            fresh = {"skip_instance_cache": True} if self._cloud == "hf" else {"use_listings_cache": False}
            self._fs, root = fsspec.url_to_fs(location, **{**fresh, **options})
        except ImportError as error:
            advice = f" Install dj-assets with its [{self._cloud}] extra." if self._cloud in clouds.UPLOADS else ""
            raise UserError(f"{location}: {str(error).rstrip('.')}.{advice}") from error
        except Exception as error:
            raise UserError(f"{location}: {clouds.explain(self._cloud, error)}") from error
        self._root = f"{root.rstrip('/')}/" if root else ""

    def locate(self, path: str) -> str:
        inner, chained, outer = (
            self.location.partition("::") if "://" in self.location.partition("::")[0] else (self.location, "", "")
        )
        return f"{inner if inner.endswith('://') else inner.rstrip('/') + '/'}{path}{chained}{outer}"

    @contextmanager
    def _at(self, path: str) -> Iterator[str]:
        """Gives fsspec's name for a path, and names the place in whatever a cloud's client raises."""
        try:
            yield self._root + path
        except (FileNotFoundError, UserError):
            raise
        except Exception as error:
            raise UserError(f"{self.locate(path)}: {clouds.explain(self._cloud, error)}") from error

    def _ask(self, path: str, request: Callable[[str], T]) -> T:
        """For a request that does no harm if it is made twice."""
        with self._at(path) as name:
            for wait in WAITS:
                try:
                    return request(name)
                except Exception as error:
                    if isinstance(error, FileNotFoundError | UserError) or clouds.is_refusal(error):
                        raise
                time.sleep(wait)
            return request(name)

    def _entry(self, path: str, info: Mapping[str, Any]) -> Entry:
        stamp, is_checksum = clouds.stamp_of(self._cloud, info)
        size = len(self._fs.cat_file(self._root + path)) if info["size"] is None else info["size"]
        return Entry(path, size, f"{size}:{stamp}", bool(stamp), is_checksum, written=clouds.time_written(info))

    def _check_bucket(self) -> None:
        bucket = self._root.partition("/")[0]
        if self._cloud in clouds.UPLOADS and not self._ask("", lambda _: self._fs.exists(bucket)):
            raise UserError(f'{self.location}: there is no bucket "{bucket}". Check its name, or create it.')

    def child(self, path: str) -> Folder:
        return BucketFolder(self.locate(path), self._options)

    def walk(self, enter: Callable[[str], bool]) -> Iterator[Entry]:
        try:
            found = self._ask("", partial(clouds.list_all, self._cloud, self._fs))
        except FileNotFoundError:
            found = {}
        if not found:
            self._check_bucket()
        for name, info in found.items():
            path = name[len(self._root) :]
            if path and not path.endswith("/") and all(map(enter, accumulate(path.split("/"), "{}/{}".format))):
                yield self._entry(path, info)

    def stat(self, path: str) -> Entry | None:
        afresh = {"refresh": True, "expand_info": True} if self._cloud == "hf" else {}  # Or it gives no checksum.
        try:
            info = self._ask(path, partial(self._fs.info, **afresh))
        except FileNotFoundError:
            return None
        return self._entry(path, info) if info["type"] == "file" else None

    def open(self, path: str, size: int | None = None, until: int | None = None) -> BinaryIO:
        if not self._fs.async_impl:  # Such as an archive, where each range would be unpacked from the start.
            return io.BufferedReader(self._ask(path, partial(self._fs.open, mode="rb")))  # For a real `readline`.
        length: int = self._ask(path, self._fs.size) if size is None else size
        whole: list[bytes] = []

        def fetch(start: int, end: int, name: str) -> bytes:
            data: bytes = whole[0] if whole else self._fs.cat_file(name, start=start, end=end)
            if len(data) == length > end - start:  # A web server that knows no ranges.
                whole[:] = [data]
                return data[start:end]
            if len(data) != end - start:
                raise OSError(f"{len(data):,} bytes came, where {end - start:,} were asked for")
            return data

        return io.BufferedReader(RangeReader(lambda *ends: self._ask(path, partial(fetch, *ends)), length, until))

    def read(self, path: str) -> bytes | None:
        at_once = {"max_concurrency": 1} if self._cloud == "s3" else {}  # Or s3fs would ask for the size first.
        try:
            return cast(bytes, self._ask(path, partial(self._fs.cat_file, **at_once)))
        except FileNotFoundError:
            return None

    def scratch(self) -> Path:
        return Path(tempfile.gettempdir())

    def adopt(self, draft: Path, path: str) -> None:
        try:
            self._ask(path, partial(self._fs.put_file, str(draft), **clouds.UPLOADS.get(self._cloud, {})))
        except (FileNotFoundError, UserError):
            self._check_bucket()
            raise
        finally:
            draft.unlink(missing_ok=True)

    def copy(self, source: str, path: str) -> None:
        self._ask(path, partial(self._fs.cp_file, self._root + source))

    def create(self, path: str, data: bytes) -> bool:
        with self._at(path) as name:
            try:
                self._fs.pipe_file(name, data, mode="create")
            except OSError as error:
                # s3fs passes a lost race on as a plain OSError, with S3's code in its cause.
                if isinstance(error, FileExistsError) or any(code in str(error.__cause__) for code in LOST_RACE):
                    return False
                raise
        return True

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._ask(path, self._fs.rm_file)
