"""The files and models that a rule names: what they are now, for its fingerprint, and the rule made ready with them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.listing import list_paths
from dj_assets.filters import BatchCleaner, BatchFilter, Rule
from dj_assets.importing import describe_failure, is_import_path
from dj_assets.recipe.serialize import serialize
from dj_assets.settings import Mistake, Place
from dj_assets.store.hashing import hash_bytes
from dj_resources.compute import Cancelled
from dj_resources.errors import UserError
from dj_resources.models import Reply, Request
from dj_resources.models.hub import model_revision


class BoundRule:
    """One item of a dataset's `filter`, in one run."""

    def __init__(self, context: StepContext, dataset: str, index: int, rule: Rule) -> None:
        self.rule = rule
        self.index = index
        self.compute = context.compute
        self.report_progress: Callable[[str], None] = lambda text: None
        self._context = context
        self._place: Place = ("datasets", dataset, "filter", index, self.rule.name)

    @cached_property
    def identity(self) -> Any:
        """All that its signals or its edits depend on, apart from the rows."""
        rule = self.rule
        # A user's class can get at a threshold in its cleaning, or through an attribute that it made from one.
        may_peek = is_import_path(rule.name) and (isinstance(rule, BatchCleaner) or rule.__pydantic_private__)
        deciding = rule.thresholds() if isinstance(rule, BatchFilter) and not may_peek else ()
        settings = {name: value for name, value in rule.dump().items() if name not in deciding}
        return [rule.name, rule.version, settings, self._file_hashes, self._model_versions]

    @property
    def named_inputs(self) -> dict[str, Any]:
        """The rule's code, files and models, each under the words that a message calls it by."""
        inputs: dict[str, Any] = {f"the code of {self.rule.name}": self.rule.version}
        secrets = self._context.recipe_file.document.environment_values
        for number, (name, digest) in enumerate(self._file_hashes, start=1):
            is_secret = any(secret in name for secret in secrets)
            inputs[f"list {number} of {self.rule.name}" if is_secret else f"the list {serialize(name)}"] = digest
        inputs[f"the set of files that {self.rule.name} reads"] = [name for name, _ in self._file_hashes]
        if self._model_versions:
            inputs[f"the model of {self.rule.name}"] = self._model_versions
        return inputs

    @cached_property
    def _file_hashes(self) -> list[tuple[str, str]]:
        return [(name, hash_bytes(data)) for setting in self.rule.files for name, data in self.read(setting)]

    @cached_property
    def _model_versions(self) -> list[Any]:
        revisions = [self.model(setting)[1] for setting in self.rule.models]
        return revisions + [self._context.models[getattr(self.rule, setting)].identity() for setting in self.rule.asks]

    def read(self, setting: str) -> list[tuple[str, bytes]]:
        context, given = self._context, getattr(self.rule, setting)
        paths = (given,) if isinstance(given, str) else tuple(given)

        def contents() -> list[tuple[str, bytes]]:
            files = list_paths(context.recipe_file, paths, (*self._place, setting), context.storage)
            return [(file.label, file.folder.read(file.entry.path) or b"") for file in files]

        return context.memoize(("named files", paths), contents)

    def model(self, setting: str) -> tuple[str, str]:
        source, asked = (
            self._context.recipe_file.locate_model(getattr(self.rule, setting)),
            getattr(self.rule, "revision", None),
        )
        with self.locate_errors(setting):
            revision = self._context.memoize(("revision", source, asked), lambda: model_revision(source, asked))
        return source, revision

    def asker(self, setting: str) -> Callable[[Sequence[Request]], list[Reply]]:
        replies = self._context.replies(getattr(self.rule, setting))
        return lambda requests: replies.get(requests, f"{self._place[1]}/filter", self.report_progress)

    def measurer(self) -> BatchFilter:
        """The filter with its lists and models loaded, which happens once, and only if something is measured."""

        def prepare() -> BatchFilter:
            assert isinstance(self.rule, BatchFilter)
            ready = self.rule.without_thresholds()
            ready.prepare(self)
            return ready

        return self._context.memoize(("prepared", self._place), prepare)

    @contextmanager
    def locate_errors(self, *setting: str) -> Iterator[None]:
        """Gives what goes wrong the rule's place in the recipe. A bug of ours keeps its traceback."""
        try:
            yield
        except (Mistake, UserError) as error:
            raise self._context.recipe_file.error(str(error), *self._place, *getattr(error, "at", setting)) from None
        except Exception as error:
            if isinstance(error, Cancelled) or not is_import_path(self.rule.name):
                raise
            raise self._context.recipe_file.error(f"it raised {describe_failure(error)}", *self._place) from error
