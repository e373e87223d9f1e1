"""What a step is given to work with, so that it cannot read what it has not declared.

A step's result is its stored output for one piece (a part of a source) or for the whole dataset. The result is stale if
none is stored for the current files and settings. The store is where results are kept, in the output folder.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

from dj_assets.engine.memo import Memo
from dj_assets.engine.output_store import OutputStore
from dj_assets.engine.pieces import Partitions, Piece
from dj_assets.engine.replies import ReplyCache, ReplyCaches
from dj_assets.engine.sources import Sources
from dj_assets.recipe import Recipe, RecipeFile
from dj_assets.store.records import Result
from dj_resources.compute import Compute
from dj_resources.models import LanguageModel
from dj_resources.storage import Folder, Storage

T = TypeVar("T")


class StepIdentity(Protocol):
    """A step, as far as looking up its results goes."""

    name: str
    stage: str


class InputResults(Protocol):
    """The stored results of the steps that one step depends on, directly or not."""

    def find(self, step: StepIdentity, piece: Piece | None = None) -> Result | None:
        """Return the step's result for a piece, or for the whole dataset. Return None if it is stale."""

    def require(self, step: StepIdentity, piece: Piece | None = None) -> Result:
        """Like `find`, but raise `StaleInput` if the result is stale."""

    def require_all(self, step: StepIdentity, partitions: Partitions | None = None) -> dict[Piece, Result]:
        """Return the results in these partitions, or else in all, in order. Raise `StaleInput` if any is stale."""


@dataclass(frozen=True)
class StepContext:
    """One step's view of a run: its inputs, the store, and the resources that it has declared."""

    recipe_file: RecipeFile
    results: InputResults
    sources: Sources
    store: OutputStore
    storage: Storage
    compute: Compute
    models: Mapping[str, LanguageModel]
    """Only the language models in `Step.models`."""
    _reply_caches: ReplyCaches
    _memo: Memo
    _running_step_memo: Memo

    @property
    def recipe(self) -> Recipe:
        return self.recipe_file.recipe

    @property
    def output(self) -> Folder:
        """The folder that holds the results and the published versions."""
        return self.store.output

    @property
    def substitute_warnings(self) -> set[str]:
        """A warning for each rule so far that does without the model that it names. All steps share this set."""
        return self.memoize("substitute warnings", set)

    def replies(self, model: str) -> ReplyCache:
        """Return the cache of one model's stored replies. The step also asks for new replies through it."""
        return self._reply_caches.cache_for(model, self.models[model])

    def memoize(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return something that is costly to make, such as a tokenizer. All steps share it for the rest of the run."""
        return self._memo.get(key, make)

    def memoize_for_step(self, key: Hashable, make: Callable[[], T]) -> T:
        """Like `memoize`, for something large. It is freed when the step has run, to leave later steps their memory."""
        return self._running_step_memo.get(key, make)
