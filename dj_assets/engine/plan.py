"""Resolves a recipe's steps against the source files and the store: which results exist, and which are stale.

A step has one result for each unit, which is a piece (a part of a source) or None for the whole dataset. The store
keeps each result under its fingerprint, a hash of all that it depends on. A result is fresh if the store has it under
the current fingerprint, and stale otherwise.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

from dj_assets.engine.context import StepContext, StepIdentity
from dj_assets.engine.errors import StaleInput
from dj_assets.engine.memo import Memo
from dj_assets.engine.output_store import OutputStore
from dj_assets.engine.pieces import Partitions, Piece, Unit
from dj_assets.engine.publications import Publications
from dj_assets.engine.replies import ReplyCaches
from dj_assets.engine.resources import Resources
from dj_assets.engine.sources import Sources
from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.engine.step_pieces import StepPieces
from dj_assets.recipe import RecipeFile
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result
from dj_resources.compute import read_ahead

PIECES_PER_LISTING_REQUEST = 50
"""Listing the store's files in a bucket is taken to cost as much as one small request for every so many pieces."""


class Plan:
    """Works out each result's fingerprint, and looks it up in the store. A plan lives for one run or one command.

    It owns the parts that those lookups need (`sources`, `store`, `publications`), and hands each step a narrower
    `StepContext`.
    """

    def __init__(
        self, recipe_file: RecipeFile, resources: Resources, read_only: bool = False, reads_sources: bool = True
    ) -> None:
        """Without `reads_sources`, no source file is opened, and a file that no run has hashed counts as stale."""
        self.recipe_file = recipe_file
        self.recipe = recipe_file.recipe
        self.resources = resources
        self.store = OutputStore(recipe_file, resources.storage, read_only)
        self.publications = Publications(self.recipe, self.store)
        self.sources = Sources(recipe_file, resources.storage, self.store, self.publications)
        self.replies = ReplyCaches(self.recipe, self.store, resources.compute)
        self.memo = Memo()
        """For values that the plan's users, such as steps and the graph, make once for each run."""
        self._reads_sources = reads_sources
        self._per_step = Memo()
        self._running_step_memo = Memo()
        self._step_fingerprints: dict[Step, str] = {}
        self._fingerprints: dict[Step, dict[Unit, str | None]] = defaultdict(dict)
        self._results: dict[Step, dict[Unit, Result | None]] = defaultdict(dict)
        self._fresh_steps: dict[Step, dict[Unit, Result | None]] = {}
        """All the results, in order, of each step that has been found to have no stale piece."""
        self._unsaved_manifests: dict[PieceStep, set[int | str]] = defaultdict(set)
        """The partitions whose manifests may be out of date."""
        self._has_assumptions = False
        resources.compute.limit_libraries()

    def continue_from(self, earlier: "Plan") -> None:
        """See the source files, the publications and the store as an earlier plan of the same run saw them."""
        self.publications.copy_from(earlier.publications)
        self.sources.copy_from(earlier.sources)
        self.store.copy_from(earlier.store)

    def context(self, step: Step) -> StepContext:
        return self._per_step.get(("context", step), lambda: self._make_context(step))

    def _make_context(self, step: Step) -> StepContext:
        return StepContext(
            recipe_file=self.recipe_file,
            results=_AncestorResults(self, step),
            sources=self.sources,
            store=self.store,
            storage=self.resources.storage,
            compute=self.resources.compute,
            models={name: self.resources.models[name] for name in step.models},
            _reply_caches=self.replies,
            _memo=self.memo,
            _running_step_memo=self._running_step_memo,
        )

    # Fingerprints.

    def fingerprint(self, step: Step, unit: Unit = None) -> str | None:
        """Return the fingerprint of one result, or None while one of its inputs is stale."""
        fingerprints = self._fingerprints[step]
        if unit not in fingerprints:
            fingerprints[unit] = self._compute_fingerprint(step, self.context(step), unit)
        return fingerprints[unit]

    def _compute_fingerprint(self, step: Step, context: StepContext, unit: Unit) -> str | None:
        try:
            return self.fingerprint_for_inputs(step, step.fingerprint_inputs_of(context, unit))
        except StaleInput:
            return None

    def fingerprint_for_inputs(self, step: Step, inputs: Any) -> str:
        return hash_json([self.step_fingerprint(step), inputs])

    def step_fingerprint(self, step: Step) -> str:
        """Return what all of a step's fingerprints share: a hash of its code, settings and external inputs."""
        if step not in self._step_fingerprints:  # This is asked for every piece, so it avoids the memo's overhead.
            self._step_fingerprints[step] = self._per_step.get(("fingerprint", step), lambda: self._hash_step(step))
        return self._step_fingerprints[step]

    def _hash_step(self, step: Step) -> str:
        self.publications.histories_at_start()
        return hash_json([step.code_version(), step.external_inputs(self.context(step))])

    # Results.

    def result(self, step: Step, unit: Unit = None) -> Result | None:
        """Return one stored result, or None if it is stale. A piece is looked up with the rest of its partition."""
        if unit and unit not in self._results[step] and isinstance(step, PieceStep):
            self._look_up(step, self.pieces(step, [unit.partition_key]))
        results = self._results[step]
        if unit not in results:
            fingerprint = self.fingerprint(step, unit)
            self.store.open()
            stored = self.store.results.load_one(step.kind, fingerprint) if fingerprint else None
            results[unit] = self._if_still_valid(step, self.context(step), fingerprint, stored)
        return results[unit]

    def _if_still_valid(
        self, step: Step, context: StepContext, fingerprint: str | None, stored: Result | None
    ) -> Result | None:
        if fingerprint and stored and not step.is_still_valid(context, stored):
            self.store.results.forget(step.kind, fingerprint)
            return None
        return stored

    def results(self, step: Step, partitions: Partitions | None = None) -> dict[Unit, Result | None]:
        """Return a step's results in these partitions, or else in all. They are in order, and a stale one is None."""
        if not isinstance(step, PieceStep):
            return {None: self.result(step)}
        if partitions is None and step in self._fresh_steps:
            return self._fresh_steps[step].copy()
        pieces = self.pieces(step, partitions)
        self._look_up(step, pieces)
        results: dict[Unit, Result | None] = dict(zip(pieces, map(self._results[step].get, pieces), strict=True))
        if partitions is None and all(results.values()):
            self._fresh_steps[step] = results.copy()
        return results

    def _look_up(self, step: PieceStep, pieces: Sequence[Piece]) -> None:
        """Find the results of these pieces, which make up whole partitions, unless they are known."""
        if step in self._fresh_steps:
            return
        results = self._results[step]
        unknown = [piece for piece in pieces if piece not in results]
        if not unknown:
            return
        partitions = {piece.partition_key for piece in unknown}
        self._look_up_inputs(step, partitions)
        context = self.context(step)
        fingerprints = self._fingerprints[step]
        wanted: dict[str | None, list[str]] = defaultdict(list)
        manifests = self.manifest_paths(step)
        for piece in unknown:
            if piece not in fingerprints:
                fingerprints[piece] = self._compute_fingerprint(step, context, piece)
            if fingerprint := fingerprints[piece]:
                wanted[manifests.get(piece.partition_key)].append(fingerprint)
        stored = self.store.results.load(step.kind, wanted, len(self.pieces(step)) // PIECES_PER_LISTING_REQUEST)
        self._unsaved_manifests[step].update(partitions.intersection(manifests))

        def valid_result(piece: Piece) -> Result | None:
            fingerprint = fingerprints[piece]
            return self._if_still_valid(step, context, fingerprint, stored.get(fingerprint) if fingerprint else None)

        # Only the results of a step that reads files can take requests to validate.
        threads = self.store.output.parallel_requests if step.reads_files else 1
        results.update(zip(unknown, read_ahead(valid_result, unknown, threads), strict=True))

    def _look_up_inputs(self, step: PieceStep, partitions: Partitions) -> None:
        """Look up at once what the step's fingerprints would ask for piece by piece."""
        self.store.open()
        if step.reads_files:
            self._load_hashes(self.pieces(step, partitions))
        for dep in step.deps:
            if isinstance(dep, PieceStep):
                self._look_up(dep, self.pieces(dep, None if step.gathers_partitions else partitions))
            else:
                self.result(dep)

    def _load_hashes(self, pieces: Sequence[Piece]) -> None:
        is_stored = self.store.open()
        # Where nothing is stored or will be, everything is stale whatever the files hold.
        read_files = self._reads_sources and (is_stored or not self.store.read_only)
        self.sources.load_hashes(pieces, self.resources.compute, read_files)

    def file_hashes(self, dataset: str) -> dict[str, str]:
        """Return a hash of each of a source's files by its name, also in partitions that have not been looked up."""
        self._per_step.get(("all hashes", dataset), lambda: self._load_hashes(self.sources.pieces(dataset)))
        return self.sources.file_hashes(dataset)

    def is_known_fresh(self, step: DatasetStep) -> bool:
        """Return whether the step has been found fresh. This looks nothing up."""
        return self._results[step].get(None) is not None

    def require_result(self, step: Step, unit: Unit = None) -> Result:
        """Like `result`, but raise `StaleInput` if it is stale."""
        result = self.result(step, unit)
        if result is None:
            raise StaleInput
        return result

    def require_all(self, step: PieceStep, partitions: Partitions | None = None) -> dict[Piece, Result]:
        """Return the results in these partitions, or else in all, in order. Raise `StaleInput` if any is stale."""
        results = self.results(step, partitions)
        if not all(results.values()):
            raise StaleInput
        return cast(dict[Piece, Result], results)

    def is_fresh(self, step: Step) -> bool:
        return all(self.results(step).values())

    def pieces(self, step: PieceStep, partitions: Partitions | None = None) -> Sequence[Piece]:
        """Return the pieces that a step works on in these partitions, or else in all."""
        return self._step_pieces(step).in_partitions(partitions)

    def manifest_paths(self, step: PieceStep) -> dict[int | str, str]:
        """Return the path of the manifest of each partition that has one."""
        return self._step_pieces(step).manifest_paths

    def _step_pieces(self, step: PieceStep) -> StepPieces:
        return self._per_step.get(("pieces", step), lambda: StepPieces(step, self.sources))

    def covers(self, step: Step, partitions: Partitions) -> bool:
        """Return whether all of the step's pieces lie in these partitions."""
        if not isinstance(step, PieceStep):
            return True
        return all(piece.is_in(partitions) for piece in self.pieces(step))

    # Adding results.

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold off garbage collection while a step writes its results. Afterwards, free what it kept for itself."""
        with self.store.lock_for_writing() as was_collected:
            if was_collected:  # It may have deleted results that were looked up before.
                self._forget_results()
            try:
                yield
            finally:
                self._running_step_memo.clear()

    def commit(self, step: Step, unit: Unit, result: Result) -> None:
        fingerprint = self.fingerprint(step, unit)
        assert fingerprint is not None
        self.store.save(step.kind, fingerprint, result)
        self._results[step][unit] = result
        if unit and isinstance(step, PieceStep) and unit.partition_key in self.manifest_paths(step):
            self._unsaved_manifests[step].add(unit.partition_key)

    def save_manifests(self) -> None:
        """Bring the manifests up to date, in the partitions that have been looked up or computed since the last call.

        A partition that waits for a stale input keeps its manifest, since most of that may hold again afterwards.
        """
        while self._unsaved_manifests:
            step, partitions = self._unsaved_manifests.popitem()
            paths = self.manifest_paths(step)
            fingerprints = self._fingerprints[step]
            by_manifest = defaultdict(list)
            for piece in self.pieces(step, partitions):
                if path := paths.get(piece.partition_key):
                    by_manifest[path].append(fingerprints.get(piece) or "")
            self.store.results.save_manifests(
                step.kind, {path: each for path, each in by_manifest.items() if all(each)}
            )

    def adopt(self, step: Step, results: Mapping[Unit, Result], fingerprints: Mapping[Unit, str | None]) -> None:
        """Take over results from the plan that this one continues from, which saves looking them up."""
        self._results[step].update(results)
        self._fingerprints[step].update(fingerprints)

    def assume(self, step: DatasetStep, fingerprint: str, result: Result) -> None:
        """Take a result for fresh without looking at its inputs, until the next `invalidate`."""
        self._fingerprints[step][None] = fingerprint
        self._results[step][None] = result
        self._has_assumptions = True

    def invalidate(self) -> None:
        """Forget which results were stale, because some have been computed since."""
        if self._has_assumptions:
            self._forget_results()
        for step in {*self._results, *self._fingerprints}.difference(self._fresh_steps):
            self._results[step] = {unit: result for unit, result in self._results[step].items() if result}
            self._fingerprints[step] = {unit: each for unit, each in self._fingerprints[step].items() if each}

    def _forget_results(self) -> None:
        self._fingerprints.clear()
        self._results.clear()
        self._fresh_steps.clear()
        self._has_assumptions = False


class _AncestorResults:
    """Lets a step see only the results of the steps that it depends on, so that the graph shows all its inputs."""

    def __init__(self, plan: Plan, step: Step) -> None:
        self._plan = plan
        self._step = step
        self._visible: dict[StepIdentity, Step] = {other: other for other in (*step.ancestors, *step.preconditions)}

    def _visible_step(self, step: StepIdentity) -> Step:
        if step not in self._visible:
            raise LookupError(f"{self._step} reads a result of {step}, which is not among its dependencies.")
        return self._visible[step]

    def find(self, step: StepIdentity, piece: Piece | None = None) -> Result | None:
        return self._plan.result(self._visible_step(step), piece)

    def require(self, step: StepIdentity, piece: Piece | None = None) -> Result:
        return self._plan.require_result(self._visible_step(step), piece)

    def require_all(self, step: StepIdentity, partitions: Partitions | None = None) -> dict[Piece, Result]:
        piece_step = self._visible_step(step)
        assert isinstance(piece_step, PieceStep)
        return self._plan.require_all(piece_step, partitions)
