"""Resolves a recipe's steps against the source files and the store: which results exist, and which are stale.

A step has one result for each unit, which is a piece (a part of a source) or None for the whole dataset. The store
keeps each result under its fingerprint, a hash of all that it depends on. A result is fresh if the store has it under
the current fingerprint, and stale otherwise.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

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
from dj_assets.recipe import RecipeFile
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result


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
        self.replies = ReplyCaches(self.recipe, self.store.root, resources.compute)
        self.memo = Memo()
        """For values that the plan's users, such as steps and the graph, make once for each run."""
        self._reads_sources = reads_sources
        self._per_step = Memo()
        self._running_step_memo = Memo()
        self._fingerprints: dict[tuple[Step, Unit], str | None] = {}
        self._results: dict[tuple[Step, Unit], Result | None] = {}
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
        key = (step, unit)
        if key not in self._fingerprints:
            try:
                inputs = step.fingerprint_inputs_of(self.context(step), unit)
                self._fingerprints[key] = self.fingerprint_for_inputs(step, inputs)
            except StaleInput:
                self._fingerprints[key] = None
        return self._fingerprints[key]

    def fingerprint_for_inputs(self, step: Step, inputs: Any) -> str:
        return hash_json([self.step_fingerprint(step), inputs])

    def step_fingerprint(self, step: Step) -> str:
        """Return what all of a step's fingerprints share: a hash of its code, settings and external inputs."""
        self.publications.histories_at_start()

        def compute() -> str:
            return hash_json([step.code_version(), step.external_inputs(self.context(step))])

        return self._per_step.get(("fingerprint", step), compute)

    # Results.

    def result(self, step: Step, unit: Unit = None) -> Result | None:
        """Return one stored result, or None if it is stale."""
        key = (step, unit)
        if key not in self._results:
            self._results[key] = self._look_up(step, unit)
        return self._results[key]

    def _look_up(self, step: Step, unit: Unit) -> Result | None:
        fingerprint = self.fingerprint(step, unit)
        self.store.open()
        if fingerprint is None:
            return None
        result = self.store.load(step.kind, fingerprint)
        if result is None or not step.is_still_valid(self.context(step), result):
            return None
        return result

    def results(self, step: Step, partitions: Partitions | None = None) -> dict[Unit, Result | None]:
        """Return a step's results in these partitions, or else in all. They are in order, and a stale one is None."""
        if not isinstance(step, PieceStep):
            return {None: self.result(step)}
        # Where nothing is stored or will be, everything is stale whatever the files hold.
        hashes_matter = self.store.open() or not self.store.read_only
        pieces = self.pieces(step, partitions)
        self.sources.load_hashes(pieces, self.resources.compute, read_files=hashes_matter and self._reads_sources)
        for ancestor in step.ancestors:
            if isinstance(ancestor, DatasetStep):
                self.result(ancestor)  # Looked up here, or every thread below would do it at once.

        threads = self.store.output.parallel_requests
        if threads == 1:
            return {piece: self.result(step, piece) for piece in pieces}
        with ThreadPoolExecutor(threads) as executor:
            results = executor.map(lambda piece: self.result(step, piece), pieces)
            return dict(zip(pieces, results, strict=True))

    def require_result(self, step: Step, unit: Unit = None) -> Result:
        """Like `result`, but raise `StaleInput` if it is stale."""
        result = self.result(step, unit)
        if result is None:
            raise StaleInput
        return result

    def require_all(self, step: PieceStep, partitions: Partitions | None = None) -> dict[Piece, Result]:
        """Return the results in these partitions, or else in all, in order. Raise `StaleInput` if any is stale."""
        return {piece: self.require_result(step, piece) for piece in self.results(step, partitions) if piece}

    def is_fresh(self, step: Step) -> bool:
        return all(self.results(step).values())

    def pieces(self, step: PieceStep, partitions: Partitions | None = None) -> list[Piece]:
        """Return the pieces that a step works on in these partitions, or else in all."""
        pieces = step.pieces(self.sources)
        if partitions is None:
            return pieces
        partition_set = set(partitions)
        return [piece for piece in pieces if piece.is_in(partition_set)]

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
                self._fingerprints = {}
                self._results = {}
            try:
                yield
            finally:
                self._running_step_memo.clear()

    def commit(self, step: Step, unit: Unit, result: Result) -> None:
        fingerprint = self.fingerprint(step, unit)
        assert fingerprint is not None
        self.store.save(step.kind, fingerprint, result)
        self._results[step, unit] = result

    def adopt(self, step: Step, results: Mapping[Unit, Result]) -> None:
        """Take over results from the plan that this one continues from, which saves looking them up."""
        self._results.update({(step, unit): result for unit, result in results.items()})

    def invalidate(self) -> None:
        """Forget which results were stale, because some have been computed since."""
        self._fingerprints = {key: fingerprint for key, fingerprint in self._fingerprints.items() if fingerprint}
        self._results = {key: result for key, result in self._results.items() if result}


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
