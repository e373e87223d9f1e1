"""Files that rows name. Which they are is known only once the rows are read, so the result lists them."""

import json
import posixpath
from concurrent.futures import ThreadPoolExecutor

from dj_assets.engine.plan import Plan
from dj_assets.io.source_file import SourceFile
from dj_assets.store.blobs import put_work_blob
from dj_assets.store.hashing import canonical, hash_bytes, hash_json
from dj_assets.store.notes import read_note, write_note
from dj_assets.store.records import Blob
from dj_resources.storage import Entry, Folder

ABSENT, UNREAD = "absent", "unread"


class ReferencedFiles:
    """Those of one piece. Each is known by its stamp and its content, and by the file whose row names it."""

    def __init__(self, plan: Plan, dataset: str) -> None:
        self._plan, self._dataset = plan, dataset
        self._seen: dict[tuple[int, str], tuple[str | None, str]] = {}
        given = plan.file.recipe.source(dataset).media_folder
        self._folder = given and plan.memoize(("folder", given), lambda: plan.storage.folder(plan.file.locate(given)))

    def home(self, file: SourceFile) -> tuple[Folder, str]:
        """The folder that paths may not leave, and where in it they start."""
        return (self._folder, "") if self._folder else (file.folder, posixpath.dirname(file.entry.path))

    def _stat(self, folder: Folder, path: str) -> Entry | None:
        if folder.lookups == 1:
            return folder.stat(path)
        # One listing tells of a thousand objects.
        listed = self._plan.memoize(("tree", folder.location), lambda: {e.path: e for e in folder.walk(lambda _: True)})
        return listed.get(path)

    def read(self, file: SourceFile, path: str, most: int) -> bytes | None:
        """None if there is no such file, or it has more bytes than `most`."""
        folder = self.home(file)[0]
        entry = self._stat(folder, path)
        if entry is None or entry.size > most:
            self._seen[file.id, path] = (entry.stamp, UNREAD) if entry else (ABSENT, ABSENT)
            return None
        data = SourceFile(path, 0, folder.locate(path), folder, entry).read()
        self._seen[file.id, path] = _stamp(entry), hash_bytes(data)
        return data

    def save(self) -> Blob | None:
        listed = sorted((*place, *state) for place, state in self._seen.items())
        return put_work_blob(self._plan.output, canonical(listed), ".json") if listed else None

    def are_unchanged(self, saved: Blob) -> bool:
        output = self._plan.output
        files = self._plan.memoize(
            ("by id", self._dataset), lambda: {file.id: file for file in self._plan.files(self._dataset)}
        )
        listed = json.loads(output.read(saved.path) or b"")
        note = f".work/hashes/{self._dataset}/named-{hash_json(saved.path)}.json"
        known = (read_note(output, note) or {}).get("stamps") or [stamp for _, _, stamp, _ in listed]
        folders = [self.home(files[file])[0] for file, *_ in listed]
        entries = [self._stat(folder, path) for folder, (_, path, _, _) in zip(folders, listed, strict=True)]
        stamps = list(map(_stamp, entries))

        def has_same_content(n: int) -> bool:
            (_, path, stamp, digest), entry = listed[n], entries[n]
            if entry is None or digest in (ABSENT, UNREAD):
                return entry is not None and entry.stamp == stamp
            return bool(hash_bytes(folders[n].read(path) or b"") == digest)

        doubted = [n for n, stamp in enumerate(stamps) if stamp is None or stamp != known[n]]
        with ThreadPoolExecutor(folders[0].lookups) as pool:
            is_same = all(pool.map(has_same_content, doubted))
            pool.shutdown(cancel_futures=True)
        if is_same and stamps != known and not self._plan.read_only:
            write_note(output, note, {"stamps": stamps})
        return is_same


def _stamp(entry: Entry | None) -> str | None:
    return ABSENT if entry is None else entry.stamp if entry.settled else None
