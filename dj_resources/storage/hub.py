"""A `Folder` on the Hugging Face hub, which allows a client only so many API requests in five minutes.

Downloads count against a separate and far higher limit.
"""

import threading
from collections.abc import Mapping
from typing import Any, cast

from huggingface_hub import HfApi
from huggingface_hub.hf_file_system import HfFileSystemResolvedRepositoryPath

from dj_resources.storage.bucket import BucketFolder


class HubFolder(BucketFolder):
    """Reads a repository at the commit that its branch was at when the folder was first used.

    No file of a commit can change, so a listing answers every later `stat`, and no request is made for each file.
    """

    def __init__(self, location: str, options: Mapping[str, Any]) -> None:
        super().__init__(location, options)
        self._commit_roots: dict[str, str] = {}
        self._lock = threading.Lock()

    def _full_path(self, path: str) -> str:
        full_path = super()._full_path(path)
        resolved = self._fs.resolve_path(full_path.rstrip("/"))
        if not isinstance(resolved, HfFileSystemResolvedRepositoryPath):  # The hub's buckets have no commits.
            return full_path
        commit_path = f"{self._commit_root(resolved)}/{resolved.path}"
        return commit_path if path else f"{commit_path.rstrip('/')}/"

    def _commit_root(self, resolved: HfFileSystemResolvedRepositoryPath) -> str:
        """Return the full path of the repository's top folder at its commit, as in `datasets/owner/name@0123abcd`."""
        with self._lock:
            if resolved.root not in self._commit_roots:
                api = HfApi(endpoint=self._fs.endpoint, token=self._fs.token)
                fields: Any = ["sha"]  # The client wants a list, though it declares a single name.
                repository = api.repo_info(
                    resolved.repo_id, revision=resolved.revision, repo_type=resolved.repo_type, expand=fields
                )
                self._commit_roots[resolved.root] = f"{resolved.root.partition('@')[0]}@{repository.sha}"
            return self._commit_roots[resolved.root]

    def _info(self, full_path: str) -> Mapping[str, Any]:
        # The client keeps its listings, which only a bucket can outdate.
        return cast(Mapping[str, Any], self._fs.info(full_path, refresh=full_path.startswith("buckets/")))
