"""The source files of a recipe's datasets, and the pieces, or units of work, that they are cut into.

A dataset that is made `from` one other dataset shares that dataset's files and pieces. The dataset at the start of such
a chain is called the root. It either has a source, or is a pool that puts together several datasets, its members.
"""

from collections import defaultdict
from collections.abc import Iterable

from dj_assets.engine.aliases import without_aliases
from dj_assets.engine.content_hashes import ContentHashes
from dj_assets.engine.listing import list_source
from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.engine.memo import Memo
from dj_assets.engine.output_store import OutputStore
from dj_assets.engine.own_exports import without_own_exports
from dj_assets.engine.pieces import Piece, WholePartition, cut_pieces, pooled_file, pooled_piece, trial_piece
from dj_assets.engine.publications import Publications
from dj_assets.io.source_file import SourceFile
from dj_assets.recipe import RecipeFile
from dj_assets.store.hashing import hash_json
from dj_resources.compute import Compute
from dj_resources.storage import Storage


class Sources:
    """Lists each source once, when it is first asked for, so that all the steps of a run see the same files."""

    def __init__(
        self, recipe_file: RecipeFile, storage: Storage, store: OutputStore, publications: Publications
    ) -> None:
        self._recipe_file = recipe_file
        self._recipe = recipe_file.recipe
        self._storage = storage
        self._store = store
        self._publications = publications
        self._memo = Memo()
        self._warnings: dict[str, list[str]] = {}
        self.snapshots: dict[str, ListingSnapshot] = {}
        """Earlier listings to keep to, by root dataset. Files that have arrived since one was taken are left out."""

    def files(self, dataset: str) -> list[SourceFile]:
        """Return the dataset's files, in the order of its rows."""
        root = self._recipe.root(dataset)
        return self._memo.get(("files", root), lambda: self._list_files(root))

    def _list_files(self, root: str) -> list[SourceFile]:
        if members := self._recipe.datasets[root].pooled:
            return [pooled_file(member, file) for member in members for file in self.files(member)]
        self._publications.histories_at_start()
        files = list_source(self._recipe_file, root, self._storage)
        files, export_warnings = without_own_exports(files, self._recipe_file, self._store.root)
        files, link_warnings = without_aliases(files, self._split_patterns(root))
        self._warnings[root] = export_warnings + link_warnings
        if snapshot := self.snapshots.get(root):
            return snapshot.select(files, lambda: self._publications.published_files(root)) or files
        return files

    def _split_patterns(self, root: str) -> list[str]:
        """Return the patterns by which a dataset, or any pool that its rows go into, assigns files to splits."""
        patterns: list[str] = []
        for name in self._recipe.datasets:
            if root in self._source_datasets(name):
                for split in self._recipe.splits(name).values():
                    patterns += split.files
        return patterns

    def _source_datasets(self, dataset: str) -> set[str]:
        root = self._recipe.root(dataset)
        members = self._recipe.datasets[root].pooled
        if not members:
            return {root}
        return {name for member in members for name in self._source_datasets(member)}

    def warnings(self, dataset: str) -> list[str]:
        """Return what there is to say about the files that a dataset's own source matches, and that are not read."""
        self.files(dataset)
        return self._warnings.get(dataset, [])

    def pieces(self, dataset: str) -> list[Piece]:
        """Return the dataset's pieces, in the order of their first rows."""
        root = self._recipe.root(dataset)
        return self._memo.get(("pieces", root), lambda: self._cut_pieces(root))

    def _cut_pieces(self, root: str) -> list[Piece]:
        dataset = self._recipe.datasets[root]
        if dataset.source is None:
            return [pooled_piece(root, member, piece) for member in dataset.pooled for piece in self.pieces(member)]
        if self._recipe_file.trial:
            return [trial_piece(root, self.files(root), dataset.source, self._recipe_file.trial)]
        return cut_pieces(root, self.files(root), dataset.source, self._recipe.partitions, dataset.partition_by)

    def whole_partitions(self, dataset: str) -> list[Piece]:
        """Return what stands for each numbered partition of a dataset, in order."""
        root = self._recipe.root(dataset)
        numbers = range(self._recipe.partitions)
        return self._memo.get(("whole partitions", root), lambda: [WholePartition(root, n, ()) for n in numbers])

    def groups(self, dataset: str) -> list[str]:
        """Return the names of the partitions that `partition_by` gives the dataset, in the order of the files."""
        return list(dict.fromkeys(piece.group for piece in self.pieces(dataset) if piece.group))

    def hashes(self, dataset: str) -> ContentHashes:
        """Return the content hashes of a dataset that has a source. `load_hashes` fills them in."""
        source = self._recipe.source(dataset)
        return self._memo.get(("hashes", dataset), lambda: ContentHashes(self._store.output, dataset, source))

    def load_hashes(self, pieces: Iterable[Piece], compute: Compute, read_files: bool) -> None:
        """Find the content hashes of these pieces, which must make up whole partitions.

        Without `read_files`, only hashes that an earlier run stored are found.
        """
        pieces_by_dataset: dict[str, list[Piece]] = defaultdict(list)
        for piece in dict.fromkeys(piece.unpooled for piece in pieces if piece.spans):
            pieces_by_dataset[piece.dataset].append(piece)
        for dataset, dataset_pieces in pieces_by_dataset.items():
            self.hashes(dataset).load(dataset_pieces, compute, save=not self._store.read_only, read_files=read_files)

    def file_hashes(self, dataset: str) -> dict[str, str]:
        """Return a hash of the content of each source file, by its name. The pieces' hashes must be loaded."""
        return self._memo.get(("file hashes", dataset), lambda: self._combine_hashes(dataset))

    def _combine_hashes(self, dataset: str) -> dict[str, str]:
        hashes = self.hashes(dataset)
        span_hashes: dict[str, list[str]] = defaultdict(list)
        for piece in self.pieces(dataset):
            for span in piece.spans:
                span_hashes[span.file.name].append(hashes[span])
        return {name: digests[0] if len(digests) == 1 else hash_json(digests) for name, digests in span_hashes.items()}

    def restrict_files(self, root: str, files: list[SourceFile]) -> None:
        """Use only these of a source's files. Call this before anything asks for its pieces."""
        self.snapshots[root] = ListingSnapshot.of(files)
        self._memo.set(("files", root), files)

    def copy_from(self, earlier: "Sources") -> None:
        """Use the files that an earlier plan of the same run listed, which also saves hashing them again."""
        for name, dataset in self._recipe.datasets.items():
            # Pieces are compared by identity, and the earlier plan's outcomes name its own.
            self._memo.set(("whole partitions", name), earlier.whole_partitions(name))
            if dataset.pooled:
                self._memo.set(("pieces", name), earlier.pieces(name))
            if dataset.source is None:
                continue
            files = earlier.files(name)
            self._memo.set(("files", name), files)
            self._warnings[name] = earlier.warnings(name)
            self._memo.set(("pieces", name), earlier.pieces(name))
            # A file that was written a moment ago can change again without getting a new stamp.
            if all(file.entry.settled for file in files):
                self._memo.set(("hashes", name), earlier.hashes(name))
