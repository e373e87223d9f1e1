"""A recipe against the files and the store as they are now: pieces, fingerprints, and the results that exist."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from dj_assets.engine.content_hashes import ContentHashes
from dj_assets.engine.listing import list_source
from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.engine.pieces import Partitions, Piece, cut_pieces, pooled_file, pooled_piece, trial_piece
from dj_assets.engine.replies import ReplyCache, Usage
from dj_assets.engine.step import DatasetStep, PieceStep, StaleInput, Step
from dj_assets.io.source_file import SourceFile
from dj_assets.recipe import RecipeFile
from dj_assets.store.gc_lock import last_collection, run_lock
from dj_assets.store.hashing import hash_json
from dj_assets.store.history import History, read_history
from dj_assets.store.notes import FORMAT_NOTE, read_note, write_note
from dj_assets.store.records import Blob, Result, is_intact, load_result, save_result
from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models import LanguageModel
from dj_resources.storage import Storage

TRIAL = ".work/trial"
T = TypeVar("T")
Unit = Piece | None
"""What a result is for: a piece, or None for a merge."""


class Plan:
    """Lives for one run. It lists each source once, when first asked, so all steps see the same files."""

    def __init__(
        self,
        file: RecipeFile,
        storage: Storage,
        compute: Compute,
        models: Mapping[str, LanguageModel],
        read_only: bool = False,
        reads_sources: bool = True,
    ) -> None:
        """Without `reads_sources`, a file that no run has hashed counts as stale."""
        self.file, self.storage, self.compute, self.models = file, storage, compute, models
        self.home = storage.folder(file.locate(file.recipe.output))
        self.output = self.home.child(TRIAL) if file.trial else self.home
        self.snapshots: dict[str, ListingSnapshot] = {}
        """By dataset, earlier listings to keep to. Files that have arrived since one are left out."""
        self._replies: dict[str, ReplyCache] = {}
        self.read_only, self._reads_sources = read_only, reads_sources
        self._fingerprints: dict[tuple[Step, Unit], str | None] = {}
        self._results: dict[tuple[Step, Unit], Result | None] = {}
        self._shared: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        self._sound: set[Blob] = set()
        self._collection: bytes | None = None
        compute.limit_libraries()

    def memoize(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something that is costly to make, shared by all pieces for the rest of the run."""
        if key not in self._shared:
            with self._lock:
                if key not in self._shared:
                    self._shared[key] = make()
        made: T = self._shared[key]
        return made

    def replies(self, name: str) -> ReplyCache:
        """Those of one of the recipe's models. A trial shares them with the real run."""
        with self._lock:
            if name not in self._replies:
                budget = self.file.recipe.models[name].budget
                self._replies[name] = ReplyCache(self.home, self.models[name], self.compute, budget)
        return self._replies[name]

    def spent(self, step: Step) -> Usage | None:
        used = (replies.spent.get(str(step), Usage()) for replies in self._replies.values())
        return Usage.total(used) if step.models else None

    def files(self, dataset: str) -> list[SourceFile]:
        root = self.file.recipe.root(dataset)
        if members := self.file.recipe.datasets[root].pooled:
            return self.memoize(
                ("files", root), lambda: [pooled_file(m, file) for m in members for file in self.files(m)]
            )
        return self.memoize(("files", root), lambda: self._list(root))

    def _list(self, root: str) -> list[SourceFile]:
        self.histories_at_start()
        files = list_source(self.file, root, self.storage)
        if snapshot := self.snapshots.get(root):
            return snapshot.select(files, lambda: self.published_files(root)) or files
        return files

    def restrict_files(self, root: str, files: list[SourceFile]) -> None:
        """Goes by some of a source's files. Call it before anything asks for the pieces."""
        self.snapshots[root] = ListingSnapshot.of(files)
        self._shared["files", root] = files

    def take_listings(self, earlier: "Plan") -> None:
        """Works on the files that an earlier plan listed, and spares hashing them twice."""
        self._shared["histories"] = earlier.histories_at_start()
        for root, dataset in self.file.recipe.datasets.items():
            if dataset.source:
                self._shared["files", root] = earlier.files(root)
                self._shared["pieces", root] = earlier.pieces(root)
                self._shared["published", root] = earlier.last_publication(root)
                if all(file.entry.settled for file in earlier.files(root)):  # Or a stamp could hide an edit.
                    self._shared["hashes", root] = earlier.hashes(root)

    def histories_at_start(self) -> dict[str, History]:
        """What had been published before this plan read anything, and so cannot be newer than what it publishes."""
        names = () if self.read_only else (*self.file.recipe.datasets, *self.file.recipe.blends)
        return self.memoize("histories", lambda: {name: read_history(self.output, name) for name in names})

    def last_publication(self, name: str) -> dict[str, Any] | None:
        """The note of what a dataset or a blend was last made from, as it was when this plan first asked."""
        return self.memoize(("published", name), lambda: read_note(self.output, publication_path(name)))

    def published_files(self, dataset: str) -> dict[str, str]:
        """The hash of each source file of the last publication, by its name."""
        files: dict[str, str] = (self.last_publication(dataset) or {}).get("files", {})
        return files

    def pieces(self, dataset: str) -> list[Piece]:
        root = self.file.recipe.root(dataset)
        return self.memoize(("pieces", root), lambda: self._cut(root))

    def _cut(self, root: str) -> list[Piece]:
        recipe, dataset = self.file.recipe, self.file.recipe.datasets[root]
        if dataset.source is None:
            return [pooled_piece(root, member, piece) for member in dataset.pooled for piece in self.pieces(member)]
        if self.file.trial:
            return [trial_piece(root, self.files(root), dataset.source, self.file.trial)]
        return cut_pieces(root, self.files(root), dataset.source, recipe.partitions, dataset.partition_by)

    def groups(self, dataset: str) -> list[str]:
        """The names of its partitions under `partition_by`, in the order of the files."""
        return list(dict.fromkeys(piece.group for piece in self.pieces(dataset) if piece.group))

    def covers(self, step: Step, partitions: Partitions) -> bool:
        """Whether these are all the partitions that the step has pieces in."""
        roots = step.sources() if isinstance(step, PieceStep) else ()
        return all(piece.is_in(partitions) for root in roots for piece in self.pieces(root))

    def hashes(self, root: str) -> ContentHashes:
        return self.memoize(("hashes", root), lambda: ContentHashes(self.output, root, self.file.recipe.source(root)))

    def results(self, step: Step, partitions: Partitions | None = None) -> dict[Unit, Result | None]:
        """A step's results in these partitions or in all, in order, with None for each that is stale."""
        if not isinstance(step, PieceStep):
            return {None: self.result(step)}
        reads = (self.open() or not self.read_only) and self._reads_sources  # With no store, all is stale anyway.
        wanted = None if partitions is None else set(partitions)
        pieces = [
            piece for root in step.sources() for piece in self.pieces(root) if wanted is None or piece.is_in(wanted)
        ]
        cut = dict.fromkeys(piece.unpooled for piece in pieces)
        for root in dict.fromkeys(piece.dataset for piece in cut):
            own = [piece for piece in cut if piece.dataset == root]
            self.hashes(root).fill(own, self.compute, remember=not self.read_only, read=reads)
        for above in step.ancestors:
            if isinstance(above, DatasetStep):
                self.result(above)  # Once, and not by every thread below.
        if self.output.lookups > 1:
            with ThreadPoolExecutor(self.output.lookups) as pool:
                return dict(zip(pieces, pool.map(lambda piece: self.result(step, piece), pieces), strict=True))
        return {piece: self.result(step, piece) for piece in pieces}

    def is_fresh(self, step: Step) -> bool:
        return all(self.results(step).values())

    def fingerprint(self, step: Step, unit: Unit = None) -> str | None:
        """None while one of its inputs is stale."""
        if (step, unit) not in self._fingerprints:
            try:
                self._fingerprints[step, unit] = self.fingerprint_of(step, step.inputs_of(self, unit))
            except StaleInput:
                self._fingerprints[step, unit] = None
        return self._fingerprints[step, unit]

    def fingerprint_of(self, step: Step, inputs: Any) -> str:
        return hash_json([self.step_fingerprint(step), inputs])

    def step_fingerprint(self, step: Step) -> str:
        """What all of a step's fingerprints share: its code, its settings, and the files and models that they name."""
        self.histories_at_start()
        return self.memoize(("basis", step), lambda: hash_json([code_version(step), self.supplies(step)]))

    def supplies(self, step: Step) -> Any:
        return self.memoize(("supplies", step), lambda: step.supplies(self))

    def result(self, step: Step, unit: Unit = None) -> Result | None:
        if (step, unit) not in self._results:
            fingerprint = self.fingerprint(step, unit)
            self.open()
            result = load_result(self.output, step.stage, fingerprint, not self.read_only) if fingerprint else None
            if result and not step.holds(self, result):
                result = None
            self._results[step, unit] = result
        return self._results[step, unit]

    def require_result(self, step: Step, unit: Unit = None) -> Result:
        result = self.result(step, unit)
        if result is None:
            raise StaleInput
        return result

    def require_all(self, step: PieceStep) -> dict[Piece, Result]:
        return {piece: self.require_result(step, piece) for piece in self.results(step) if piece}

    def commit(self, step: Step, unit: Unit, result: Result) -> None:
        fingerprint = self.fingerprint(step, unit)
        assert fingerprint is not None
        save_result(self.output, step.stage, fingerprint, result)
        self._results[step, unit] = result
        self._sound.update(result.blobs())

    def open(self) -> bool:
        """Refuses a store of a newer format. Gives whether the store says which it has."""

        def look() -> bool:
            self._collection = last_collection(self.home)
            return read_note(self.home, FORMAT_NOTE) is not None

        return self.memoize("opened", look)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around anything that writes results, so that `gc` stays away."""
        if not self.open():
            self.memoize("marked", lambda: write_note(self.home, FORMAT_NOTE, {}))
        with run_lock(self.home) as collection:
            if collection != self._collection:
                self._collection, self._fingerprints, self._results = collection, {}, {}
            yield

    def check_sound(self, blob: Blob) -> None:
        """Before computing from a file that an earlier run wrote. A disk can spoil one and leave its stamp."""
        if blob.digest and blob not in self._sound and not self.output.keeps_checksums:
            if not is_intact(self.output, blob):
                self.output.remove(blob.path)
                raise UserError(f"{self.output.locate(blob.path)} was damaged. Run again, to have it made anew.")
            self._sound.add(blob)

    def invalidate(self) -> None:
        """Forget what was found stale, because something has been computed since."""
        self._fingerprints = {key: found for key, found in self._fingerprints.items() if found}
        self._results = {key: found for key, found in self._results.items() if found}


def publication_path(name: str) -> str:
    return f".work/published/{name}.json"


def code_version(step: Step) -> str:
    """Changes with a step's code and settings."""
    return hash_json([step.stage, step.version, step.settings()])
