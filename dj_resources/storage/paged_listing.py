"""Lists the objects in a bucket that a pattern can match, in few requests.

A bucket lists all keys with some prefix, a page at a time. That is the cheapest way unless most of them are in folders
that cannot match. Listing each subfolder by itself avoids those, but takes a request for each, however small it is. So
a listing begins in the first way, and changes to the second once it has wasted about as many pages as that would take.

Asking for the keys after some name would be simpler, but MinIO can then leave some out.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

PAGE_KEYS = 1000
"""The most keys that S3 and GCS give in one response."""
FEW_FOLDERS = 16
"""So many subfolders are listed one by one after a single wasted page."""


class PageRequest(NamedTuple):
    bucket: str
    prefix: str
    is_recursive: bool
    token: str | None = None
    """The `next_token` of the page before."""


class Page(NamedTuple):
    info_by_key: Mapping[str, Mapping[str, Any]]
    """What fsspec would say of each object."""
    folders: Sequence[str]
    """The prefix of each subfolder, with its slash, if the request was not recursive."""
    next_token: str | None


class PatternListing:
    """Finds the objects that `Folder.walk_pattern` gives. `root` is `<bucket>/<folder>/`, and paths start there."""

    def __init__(
        self,
        fetch_page: Callable[[PageRequest], Page],
        root: str,
        include: Callable[[str], bool],
        name_starts: Sequence[str],
    ) -> None:
        self._fetch_page = fetch_page
        self._bucket, _, self._root = root.partition("/")
        self._include = include
        self._name_starts = name_starts
        self._info_by_path: dict[str, Mapping[str, Any]] = {}

    def find(self) -> dict[str, Mapping[str, Any]]:
        self._list_folder("")
        return self._info_by_path

    def _list_folder(self, folder: str) -> None:
        """Find the objects below a folder, which is empty or ends with a slash."""
        top_level_pages = self._pages(folder, is_recursive=False)
        subfolders: list[str] = []
        has_all_subfolders = False
        wasted_pages = 0
        for page_count, page in enumerate(self._pages(folder, is_recursive=True), 1):
            if page.next_token is None or not self._is_wasted(page):
                continue
            wasted_pages += 1
            if not has_all_subfolders:
                top_level = next(top_level_pages)
                paths = (prefix.removeprefix(self._root) for prefix in top_level.folders)
                subfolders += [path for path in paths if self._include(path.removesuffix("/"))]
                has_all_subfolders = top_level.next_token is None
            # The useful pages so far would be listed again.
            requests_to_change = len(subfolders) + page_count - wasted_pages
            if has_all_subfolders and requests_to_change <= wasted_pages + FEW_FOLDERS:
                for subfolder in subfolders:
                    self._list_folder(subfolder)
                return

    def _pages(self, folder: str, is_recursive: bool) -> Iterator[Page]:
        """Yield the pages of a folder's listing, and keep the included objects in them."""
        request = PageRequest(self._bucket, self._root + self._wanted_prefix(folder), is_recursive)
        while True:
            page = self._fetch_page(request)
            for key, info in page.info_by_key.items():
                path = key.removeprefix(self._root)
                if is_included(path, self._include):
                    self._info_by_path[path] = info
            yield page
            if page.next_token is None:
                return
            request = request._replace(token=page.next_token)

    def _wanted_prefix(self, folder: str) -> str:
        depth = folder.count("/")
        return folder + (self._name_starts[depth] if depth < len(self._name_starts) else "")

    def _is_wasted(self, page: Page) -> bool:
        """Return whether listing folder by folder would have avoided most of the page's keys."""
        avoidable_count = sum(self._is_avoidable(key.removeprefix(self._root)) for key in page.info_by_key)
        return 2 * avoidable_count > len(page.info_by_key)

    def _is_avoidable(self, path: str) -> bool:
        if path in self._info_by_path:
            return False
        for folder in _folders_above(path):
            if not self._include(folder) or not path.startswith(self._wanted_prefix(f"{folder}/")):
                return True
        return False


def is_included(path: str, include: Callable[[str], bool]) -> bool:
    """Return whether `include` is true of an object and of each folder above it."""
    if not path or path.endswith("/"):  # Some tools write an empty object to stand for a folder.
        return False
    return all(map(include, _folders_above(path))) and include(path)


def _folders_above(path: str) -> Iterator[str]:
    """Return `a` and `a/b` for the path `a/b/c`."""
    return accumulate(path.split("/")[:-1], lambda parent, name: f"{parent}/{name}")
