"""Binds one rule of a step to the files and models that its settings name.

A rule is a cleaner, which rewrites text, or a filter, which measures rows and drops some. Its measurements are called
signals. A threshold is a setting that only decides which signals are good enough.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from dj_assets.engine.context import StepContext
from dj_assets.engine.listing import list_paths
from dj_assets.engine.step import Step
from dj_assets.filters import BatchCleaner, BatchFilter, Rule
from dj_assets.filters.lists import list_memory
from dj_assets.filters.model_files import ModelFileFilter, model_files_of, torch_models_of
from dj_assets.filters.words import WordListFilter
from dj_assets.importing import describe_failure, is_import_path
from dj_assets.io.list_files import ListFile, copy_files
from dj_assets.recipe.serialize import serialize
from dj_assets.rules.fetching import LocalFiles, fetch_list, fetch_model, require_paths
from dj_assets.settings import KeyPath, RecipeError
from dj_resources.compute import Cancelled
from dj_resources.errors import UserError
from dj_resources.models import Reply, Request
from dj_resources.models.hub import model_revision
from dj_resources.processes.errors import ProcessCrash

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")
ProgressReporter = Callable[[str], None]


class BoundRule:
    """One rule of a dataset, in one run. A filter's `prepare` is given this object, to load its files and models."""

    def __init__(
        self,
        context: StepContext,
        step: Step,
        index: int,
        rule: Rule,
        report_progress: ProgressReporter | None = None,
        key: str | None = None,
    ) -> None:
        """`report_progress` is called with a line of progress while the rule waits for a language model.

        `key` is what the rule is written under, if the step has a mapping of rules and not a list.
        """
        self.rule = rule
        self.warning: str | None = None
        """What to tell the user, if the rule runs a substitute for the model that it names."""
        self.index = index
        """Its position among the step's rules."""
        self.place: KeyPath = ("datasets", step.name, *step.place, key or index, rule.name)
        """Where it is written in the recipe."""
        self.compute = context.compute
        self._context = context
        self._step_name = str(step)
        self._table_columns = step.table_columns
        self._report_progress: ProgressReporter = report_progress or (lambda text: None)
        self._dataset = step.name
        if isinstance(rule, ModelFileFilter) and rule.substitute and context.recipe_file.translated:
            self._substitute_if_unavailable(rule)

    def _substitute_if_unavailable(self, rule: ModelFileFilter) -> None:
        """Let a Data-Juicer recipe run without its models, unless an earlier run of this output had them."""
        models = map(self._model_file, rule.model_files)
        if problems := [files.problem for files in models if files.problem and not files.hashes]:
            self.rule = rule.without_models()
            self.warning = f"{rule.name} uses a substitute: {rule.substitute} {' '.join(problems)}"
            self._context.substitute_warnings.add(self.warning)

    @property
    def as_filter(self) -> BatchFilter:
        assert isinstance(self.rule, BatchFilter)
        return self.rule

    @property
    def as_cleaner(self) -> BatchCleaner:
        assert isinstance(self.rule, BatchCleaner)
        return self.rule

    @cached_property
    def checks(self) -> Mapping[str, "pl.Expr"]:
        """The filter's checks. Building them takes longer than applying them to a few rows."""
        return self.as_filter.checks()

    # What its results depend on.

    @cached_property
    def identity(self) -> Any:
        """All that its signals or its cleaned text depend on, apart from the rows, as JSON."""
        ignored = self._settings_that_only_decide()
        settings = {name: value for name, value in self.rule.dump().items() if name not in ignored}
        return [
            self.rule.name,
            self.rule.version,
            settings,
            self._file_hashes,
            self._model_versions,
            *self._table_columns,
        ]

    def _settings_that_only_decide(self) -> set[str]:
        """Return the names of the thresholds that can change without measuring or cleaning again."""
        rule = self.rule
        if not isinstance(rule, BatchFilter):
            return set()
        # A user's class may read a threshold when it cleans, or keep a private attribute that it made from one.
        if is_import_path(rule.name) and (isinstance(rule, BatchCleaner) or rule.__pydantic_private__):
            return set()
        return rule.thresholds()

    @property
    def named_inputs(self) -> dict[str, Any]:
        """The rule's code, files and models, by the words that `dj-assets status` uses when one of them changes."""
        rule_name = self.rule.name
        inputs: dict[str, Any] = {f"the code of {rule_name}": self.rule.version}
        # These names are stored and shown, so a file whose name has an environment variable's value is only numbered.
        secrets = self._context.recipe_file.document.environment_values
        for number, (file_name, digest) in enumerate(self._file_hashes, start=1):
            if any(secret in file_name for secret in secrets):
                inputs[f"list {number} of {rule_name}"] = digest
            else:
                inputs[f"the list {serialize(file_name)}"] = digest
        inputs[f"the set of files that {rule_name} reads"] = [file_name for file_name, _ in self._file_hashes]
        if self._model_versions:
            inputs[f"the model of {rule_name}"] = self._model_versions
        return inputs

    @cached_property
    def _file_hashes(self) -> list[tuple[str, str]]:
        if published := self._published_list:
            return self._hashes_of(published)
        hashes = []
        for setting in self.rule.files:
            hashes += [(file.name, file.content_hash()) for file in self.list_files(setting)]
        return hashes

    @cached_property
    def _model_versions(self) -> list[Any]:
        versions: list[Any] = []
        # `models` lists the settings that name a torch model, and `asks` those that name a language model.
        for setting in torch_models_of(self.rule):
            _, revision = self.model(setting)
            versions.append(revision)
        for setting in model_files_of(self.rule):
            versions += [digest for _, digest in self._hashes_of(self._model_file(setting))]
        for setting in self.rule.asks:
            language_model = self._context.models[getattr(self.rule, setting)]
            versions.append(language_model.identity())
        return versions

    @property
    def _published_list(self) -> LocalFiles | None:
        if isinstance(self.rule, WordListFilter) and not self.rule.file:
            return fetch_list(self._context, self.rule.published_list)
        return None

    def _model_file(self, setting: str) -> LocalFiles:
        with self.locate_errors(setting):
            return fetch_model(self._context, setting, getattr(self.rule, setting))

    def _hashes_of(self, files: LocalFiles) -> list[tuple[str, str]]:
        """A run stops here if the files are missing. Asking what is stale needs only their hashes."""
        if files.problem and not self._context.store.read_only:
            raise self._context.recipe_file.error(files.problem, *self.place)
        return files.hashes

    # The methods of `Supplies` and of the protocols that extend it, through which a filter loads its inputs.

    def read(self, setting: str) -> list[tuple[str, bytes]]:
        """Return the name and the content of each file that a setting names."""
        return [(file.name, file.read()) for file in self.list_files(setting)]

    def list_files(self, setting: str) -> list[ListFile]:
        """Return a copy of each file that a setting names. A run makes those only once."""
        if published := self._published_list:
            contents = {path: path.read_bytes() for path in require_paths(self._context, published)}
            return [ListFile(str(path), len(data), partial(BytesIO, data)) for path, data in contents.items()]
        value = getattr(self.rule, setting)
        paths = (value,) if isinstance(value, str) else tuple(value)

        def copy() -> list[ListFile]:
            files = list_paths(self._context.recipe_file, paths, (*self.place, setting), self._context.storage)
            with self.locate_errors(setting):
                return copy_files(files)

        return self._context.memoize(("named files", paths), copy)

    def reserve_memory(self, setting: str, size: int) -> None:
        """Note that the rule's lists now need this many bytes in all. Raise if that does not fit."""
        size_by_rule: dict[int, int] = self._context.memoize_for_step(("list sizes", self._step_name), dict)
        size_by_rule[self.index] = size
        limit = list_memory(self.compute)
        if sum(size_by_rule.values()) <= limit:
            return
        subject = "this list needs" if len(size_by_rule) == 1 else "this list and those of the filters above it need"
        message = f"{subject} more than the {limit / 1e6:,.0f} MB that lists may take."
        lowered = self.compute.describe_lowered_memory()
        advice = f"{lowered} Raise that limit" if lowered else "Raise compute.memory"
        raise RecipeError(f"{message} {advice}, or use a shorter list.", setting)

    def model(self, setting: str) -> tuple[str, str]:
        """Return the folder or the hub name of the torch model that a setting names, and its exact revision."""
        location = self._context.recipe_file.locate_model(getattr(self.rule, setting))
        # A rule with several models has a revision for each.
        revision_setting = "revision" if hasattr(self.rule, "revision") else f"{setting}_revision"
        requested = getattr(self.rule, revision_setting, None)
        with self.locate_errors(setting):
            revision = self._context.memoize(
                ("revision", location, requested), lambda: model_revision(location, requested)
            )
        return location, revision

    def model_file(self, setting: str) -> Path:
        [path] = require_paths(self._context, self._model_file(setting))
        return path

    def source_names(self) -> dict[int, str]:
        return {file.id: file.name for file in self._context.sources.files(self._dataset)}

    def asker(self, setting: str) -> Callable[[Sequence[Request]], list[Reply]]:
        """Return a function that gets replies from the language model that a setting names, or from their cache."""
        replies = self._context.replies(getattr(self.rule, setting))
        return lambda requests: replies.get(requests, self._step_name, self._report_progress)

    # Running it.

    def prepared_filter(self) -> BatchFilter:
        """Return the filter ready to measure: its lists and models loaded once, and its thresholds hidden."""

        def prepare() -> BatchFilter:
            prepared = self.as_filter.without_thresholds()
            prepared.prepare(self)
            return prepared

        memoize = self._context.memoize_for_step if self.rule.files else self._context.memoize
        return memoize(("prepared", self.place), prepare)

    def memoize_for_step(self, key: str, make: Callable[[], T]) -> T:
        """Return something that is made once for this rule, and freed when its step has run."""
        return self._context.memoize_for_step((key, self.place), make)

    @contextmanager
    def locate_errors(self, *setting: str) -> Iterator[None]:
        """Turn an error in the block into a `UserError` that names the rule's line in the recipe, or a setting's.

        An unexpected error in a built-in rule is a bug, so it passes through with its traceback.
        """
        recipe_file = self._context.recipe_file
        try:
            yield
        except (RecipeError, UserError) as error:
            place_in_rule = getattr(error, "at", setting)
            raise recipe_file.error(str(error), *self.place, *place_in_rule) from None
        except Exception as error:
            if isinstance(error, Cancelled | ProcessCrash) or not is_import_path(self.rule.name):
                raise
            raise recipe_file.error(f"it raised {describe_failure(error)}", *self.place) from error
