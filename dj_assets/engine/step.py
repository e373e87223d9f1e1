"""A step is one asset in the graph: one stage's work on one dataset, or a part of that work.

A step says what its results depend on, and computes them. A result's fingerprint is a hash of the step's `kind`,
`version`, `fingerprint_settings`, `external_inputs` and `fingerprint_inputs`. Anything else that can change the result
is a bug, because a stored result with the same fingerprint is reused.

A stage is a kind of work that a recipe can ask for, such as dedup. A piece is one of the parts that a source is cut
into. A result is a step's stored output for one piece or for the whole dataset, and its facts are the small JSON values
in it. A result is stale if none is stored under the current fingerprint. Rows that a step sets aside go to the result's
table `rejects`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece, Unit
from dj_assets.engine.replies import Usage
from dj_assets.engine.sources import Sources
from dj_assets.media.settings import LaterWork
from dj_assets.recipe import DatasetConfig, Recipe, RecipeFile
from dj_assets.recipe.automation import CheckName
from dj_assets.rows.columns import Column
from dj_assets.rows.schema import RowSchema
from dj_assets.settings import KeyPath
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result
from dj_resources.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

    from dj_assets.engine.row_sample import SampledRows
    from dj_assets.engine.task import TaskContext


class RuleDrops(NamedTuple):
    """How many rows one of a step's rules was given, and how many of them it dropped."""

    rule: str
    rows_in: int
    dropped: int


class QualityMeasure(NamedTuple):
    """A share that one of the dataset's checks compares with its bound."""

    share: float
    finding: str
    """The share in words, such as "3.0% of the values are unknown"."""
    counts: dict[str, int]
    """The counts that the share was worked out from."""


class _ListedStep(NamedTuple):
    """A step's class's `stage`, and the name and the settings of the item of `steps` that it is a part of."""

    kind: str
    name: str
    config: Any


class Step(ABC):
    """The base of all steps. The first paragraph of a subclass's docstring describes its asset in Dagster's UI."""

    stage: str
    """The last part of the asset's key. Under a dataset's `steps`, the recipe may give it another."""
    version: ClassVar[int] = 1
    """Raise it when a change to the code gives another result for the same settings and inputs."""
    facts_type: ClassVar[Any] = None
    """The type of `Result.facts` in its results, if they have any."""

    recipe_keys: ClassVar[tuple[str, ...]] = ()
    """The settings of its dataset or blend that shape its results. `status` compares them to say which changed."""
    fallback_reason: ClassVar[str] = "its inputs changed, or a stored file is missing"
    """What `status` says when the step is stale and no file or setting is seen to have changed."""
    asset_kinds: ClassVar[tuple[str, ...]] = ()
    """The technologies that Dagster's UI shows on the asset."""
    reads_files: ClassVar[bool] = False
    """Whether it reads source files. If so, a piece's failure is put down to its file, and other partitions go on."""
    follows_publish: ClassVar[bool] = False
    """Whether it runs after the dataset is published."""

    gathers_partitions: bool = False
    """Whether each of its partitions reads all partitions of the steps in `deps`, and not just the same one."""
    models: tuple[str, ...] = ()
    """The recipe's names for the language models that it calls."""
    measures_images: bool = False
    """Whether it keeps a cache of what it measured of images, which later steps read too. See `image_cache.py`."""
    later_image_work: LaterWork = LaterWork()
    """What later rules will want of the images that it measures."""
    preconditions: tuple[DatasetStep, ...] = ()
    """Steps without an asset that fail if the whole dataset is invalid. They run first, once their inputs exist."""
    postconditions: tuple[DatasetStep, ...] = ()
    """Such steps that test this one's results. They are preconditions of every step that follows it."""
    place: KeyPath = ()
    """The recipe keys that lead from the dataset to its stage's settings, such as `("steps", 2, "filter")`."""
    table_columns: tuple[str, ...] = ()
    """If it reads a table's columns by name, the names of them all. Stored rows lack those, so they are hashed too."""

    def __init__(self, recipe_file: RecipeFile, name: str, *deps: Step) -> None:
        self.recipe_file = recipe_file
        self.name = name
        """The name of its dataset or blend."""
        self.deps = deps
        """The steps whose results it reads. The first gives it its rows."""
        self._listed: _ListedStep | None = None

    def __str__(self) -> str:
        return f"{self.name}/{self.stage}"

    @property
    def kind(self) -> str:
        """Its `stage` before the recipe named it. Results are stored by this, so that a new name makes none stale."""
        return self._listed.kind if self._listed else self.stage

    def list_as(self, stage_key: str, name: str, config: Any) -> None:
        """Make it a part of the item of `steps` that has this name, so that `dedup_merge` becomes `<name>_merge`."""
        self._listed = _ListedStep(self.stage, name, config)
        self.stage = name + self.stage.removeprefix(stage_key)

    @property
    def recipe(self) -> Recipe:
        return self.recipe_file.recipe

    @property
    def dataset(self) -> DatasetConfig:
        return self.recipe.datasets[self.name]

    @cached_property
    def source_schema(self) -> RowSchema:
        """The schema of its dataset's rows as the source gives them. It has the names of a table's columns."""
        return self.recipe.source(self.name).row_schema

    @cached_property
    def upstream(self) -> PieceStep:
        """The step whose rows it reads."""
        assert isinstance(self.deps[0], PieceStep)
        return self.deps[0]

    @cached_property
    def ancestors(self) -> tuple[Step, ...]:
        """Every step that it depends on, directly or not. Each comes after the steps that it depends on."""
        ancestors: list[Step] = []
        for dep in self.deps:
            ancestors += [*dep.ancestors, dep]
        return tuple(dict.fromkeys(ancestors))

    @cached_property
    def depends_on_all_partitions(self) -> bool:
        """Whether a change in one partition of the source can make any of its results stale."""
        return any(isinstance(step, DatasetStep) or step.gathers_partitions for step in (*self.ancestors, self))

    def error(self, message: str, *place: str | int) -> UserError:
        """Return an error that names a line of the recipe. `place` leads from the dataset to the setting."""
        return self.recipe_file.error(message, "datasets", self.name, *place)

    # What the results depend on.

    def fingerprint_settings(self) -> Any:
        """Return the part of the recipe that shapes the results, as JSON."""
        return None

    def code_version(self) -> str:
        """Return a hash that changes with the step's version and settings."""
        return hash_json([self.kind, self.version, self.fingerprint_settings(), *self.table_columns])

    def external_inputs(self, context: StepContext) -> Any:
        """Return the present state of the lists, models and functions that its settings name, as JSON."""
        return None

    def named_inputs(self, context: StepContext) -> dict[str, Any]:
        """Return the external inputs one by one, each under the words that `status` calls it when it changes."""
        return {}

    def watched_folders(self) -> list[str]:
        """Return the locations of folders, beside the source, in which any change may make a result stale."""
        return []

    @abstractmethod
    def fingerprint_inputs_of(self, context: StepContext, unit: Unit) -> Any:
        """Call `fingerprint_inputs` of a `PieceStep` or a `DatasetStep`, whichever this is."""

    def is_still_valid(self, context: StepContext, result: Result) -> bool:
        """Return False if a stored result is stale for a reason that could not be known before it was computed."""
        return True

    def has_unlisted_inputs(self, result: Result) -> bool:
        """Return whether a result depends on more than its `deps`, settings, `external_inputs` and source files."""
        return False

    # Computing the results.

    @abstractmethod
    def compute_unit(self, task: TaskContext, unit: Unit) -> None:
        """Call `compute` of a `PieceStep` or a `DatasetStep`, whichever this is."""

    def extra_records(self, context: StepContext, unit: Unit) -> list[str]:
        """Return the paths of records that it stores beside its result, so that garbage collection keeps them."""
        return []

    # What the commands and the UI say about it.

    def recipe_settings(self) -> dict[str, Any]:
        """Return the settings that shape its results, each under the name that `status` calls it when it changes."""
        if self._listed:
            return {self._listed.name: self._listed.config}
        config = self.recipe.datasets.get(self.name) or self.recipe.blends[self.name]
        settings = {key: getattr(config, key) for key in self.recipe_keys}
        if self.name in self.recipe.datasets and "splits" in settings:
            settings["splits"] = self.recipe.splits(self.name)  # They may be those of the dataset that it is made from.
        return settings

    @property
    def runs_torch(self) -> bool:
        return any(self.recipe.models[name].local for name in self.models)

    @property
    def show_command(self) -> str:
        """The command that prints its dataset's rows, for use in messages."""
        return self.recipe_file.show_command(self.name)

    def method(self) -> str | None:
        """Return the name of the method that the recipe chose for it, if it has several."""
        return None

    def rule_names(self) -> list[str]:
        """Return the names of the rules that it applies, in order, if it is made of rules."""
        return []

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        """Return the warnings about these results. Every run prints them, whether it computes anything or not."""
        return []

    def exported_files(self, context: StepContext, result: Result) -> list[str]:
        """Return the locations of the files that it wrote for the user outside the published versions."""
        return []


class PieceStep(Step):
    """A step with one result for each piece. It is a partitioned asset."""

    passes_rows: ClassVar[bool] = True
    """Whether the dataset's rows go through it. A step that only counts or hashes them sets this to False."""
    makes_new_rows: bool = False
    """Whether it makes rows of its own from those that it reads, instead of keeping or rejecting each."""
    rejects_are_losses: ClassVar[bool] = True
    """Whether what it sets aside counts in the check `rejected_share`. It does not if the recipe says how much."""
    new_rows_name: ClassVar[str] = "new rows"
    """What the report calls the rows that it makes."""
    key_suffix_pattern: ClassVar[str] = ""
    """A regular expression for what it appends to a row's key, to give a key to each row that it makes from it."""
    new_rows_share_id: ClassVar[bool] = False
    """Whether its new rows are parts of their parent, so that excluding the parent's id excludes them."""
    estimates_usage: ClassVar[bool] = False
    """Whether `estimate_usage` can tell what it would spend on a language model."""
    added_columns: ClassVar[tuple[Column, ...]] = ()
    """The columns that it adds to the rows, as Dagster's UI describes them."""

    rows_per_input: int = 1
    """How many rows it makes from each, if the recipe says so. The estimate of a later step's spending goes by it."""
    may_retry: bool = False
    """Whether it may ask a model again about a row, which `estimate_usage` cannot foresee."""
    scored_fields: tuple[str, ...] = ()
    """The fields that it scores the rows into, which `dj-assets show` prints beside the text."""
    quality_check: CheckName | None = None
    """The check of the dataset that `measure_quality` answers, if any."""
    has_numbered_partitions: bool = False
    """Whether its partitions are the numbered ones, even if its dataset has `partition_by`."""
    transform_schema: Callable[[RowSchema], RowSchema] | None = None
    """How it changes the schema of the rows, if it does. The pipeline takes this from the stage's `gives`."""

    def root_datasets(self) -> list[str]:
        """Return the datasets whose pieces it works on."""
        return [self.recipe.root(self.name)]

    def pieces(self, sources: Sources) -> list[Piece]:
        """Return the pieces that it has a result for, in order. They must be the same objects each time."""
        return [piece for root in self.root_datasets() for piece in sources.pieces(root)]

    def input_of(self, piece: Piece) -> tuple[PieceStep, Piece]:
        """Return the step and the piece that this piece's rows are read from."""
        return self.upstream, piece

    def input_schema(self, piece: Piece) -> RowSchema:
        """Return the schema of the rows that it reads for a piece. The pieces of a pool can differ in this."""
        input_step, input_piece = self.input_of(piece)
        return input_step.output_schema(input_piece)

    def output_schema(self, piece: Piece) -> RowSchema:
        """Return the schema of the rows that it passes on for a piece."""
        schema = self.input_schema(piece)
        return self.transform_schema(schema) if self.transform_schema else schema

    def likely_rows(self, context: StepContext, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Return about what it would make of these rows, if that is cheap to tell, for a later step's estimate."""
        return rows

    def attachments(self) -> list[AttachmentStep]:
        """Return the steps whose files have to be published with the rows that it gives."""
        return []

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        """Return hashes of the content that a piece's result is made from, as JSON.

        This raises `StaleInput` if a result that it needs is stale.
        """
        return context.results.require(*self.input_of(piece)).table().digest

    def prepare(self, task: TaskContext, pieces: Sequence[Piece]) -> None:
        """Do any work that is better done for all the stale pieces at once, before each is computed."""

    @abstractmethod
    def compute(self, task: TaskContext, piece: Piece) -> None:
        """Write the piece's result through `task`. Several threads call this at once, each with its own piece."""

    def batches(self, task: TaskContext, piece: Piece) -> Iterator[pa.RecordBatch]:
        """Return the rows that it reads for a piece."""
        return task.read(task.context.results.require(*self.input_of(piece)).table())

    def text_batches(self, task: TaskContext, piece: Piece) -> Iterator[pa.RecordBatch]:
        """Like `batches`, but fail on a file that turned out to hold arrays, which the recipe alone cannot tell."""
        for batch in self.batches(task, piece):
            if "text" not in batch.schema.names:
                raise self.error(f'{piece} has arrays and no field "text", which {self.stage} needs. Set source.text.')
            yield batch

    def drops_by_rule(self, results: Sequence[Result]) -> list[RuleDrops]:
        """Return what each of `rule_names` dropped in these results."""
        return []

    @property
    def reject_columns(self) -> tuple[str, ...]:
        """The columns that it adds to each rejected row, besides `_reason`."""
        return ()

    def present_reject(self, reject: dict[str, Any]) -> dict[str, Any]:
        """Return a rejected row as Dagster's UI shows it, starting with the columns that explain its `_reason`."""
        return {"text": reject.get("text")} | reject

    def measure_quality(self, results: Sequence[Result]) -> QualityMeasure:
        """Return the share that `quality_check` judges, from the results of all pieces."""
        raise NotImplementedError

    def estimate_usage(self, context: StepContext, sample: Iterable[SampledRows]) -> Usage:
        """Return the most that it would spend on the rows that a sample stands for, without asking the model."""
        raise NotImplementedError

    def fingerprint_inputs_of(self, context: StepContext, unit: Unit) -> Any:
        assert unit is not None
        return self.fingerprint_inputs(context, unit)

    def compute_unit(self, task: TaskContext, unit: Unit) -> None:
        assert unit is not None
        self.compute(task, unit)


class DatasetStep(Step):
    """A step with one result for the whole dataset, such as a merge of all pieces. It is an unpartitioned asset."""

    @abstractmethod
    def fingerprint_inputs(self, context: StepContext) -> Any:
        """Return hashes of the content that the result is made from, as JSON.

        This raises `StaleInput` if a result that it needs is stale.
        """

    @abstractmethod
    def compute(self, task: TaskContext) -> None:
        """Write the result through `task`."""

    def fingerprint_inputs_of(self, context: StepContext, unit: Unit) -> Any:
        return self.fingerprint_inputs(context)

    def compute_unit(self, task: TaskContext, unit: Unit) -> None:
        self.compute(task)


class AttachmentStep(DatasetStep):
    """A step whose files are copied into each published version that depends on it, as a vocabulary's are."""

    version_folder: ClassVar[str]
    """The folder inside the version that gets the files."""

    def replacement_warnings(self, context: StepContext, dataset: str, result: Result) -> list[str]:
        """Return what the user should know before the files of `result` replace those that a dataset has published."""
        return []
