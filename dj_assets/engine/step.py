"""A step is one stage of one dataset: one asset in the graph. It says what its result depends on, and computes it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from dj_assets.recipe import DatasetConfig, RecipeFile
from dj_assets.store.records import Result

if TYPE_CHECKING:
    import pyarrow as pa

    from dj_assets.engine.pieces import Piece
    from dj_assets.engine.plan import Plan
    from dj_assets.engine.task import TaskContext


class StaleInput(Exception):
    """A result that a fingerprint needs is not in the store."""


class Step(ABC):
    """The first paragraph of a subclass's docstring describes its asset."""

    stage: str
    version: ClassVar[int] = 1
    """Raise it when the same settings and inputs would give another result."""

    sections: ClassVar[tuple[str, ...]] = ()
    """The keys of its dataset or blend that shape it. They are compared to say which setting has changed."""
    fallback_reason: ClassVar[str] = "its inputs changed, or a stored file is missing"
    """Why it is stale when no file or setting is seen to have changed."""
    reads_files: ClassVar[bool] = False
    """Whether it reads the source. A piece that fails then has a broken file, and other partitions go on."""
    follows_publish: ClassVar[bool] = False
    """Whether it comes after the publication, whose note then says nothing of it."""

    models: tuple[str, ...] = ()
    """The recipe's names for the language models that it calls."""
    checks: tuple[DatasetStep, ...] = ()
    """Checks of the whole dataset, which have no asset. They run first, in a run that has their inputs."""

    def __init__(self, file: RecipeFile, name: str, *deps: Step) -> None:
        self.file, self.name, self.deps = file, name, deps

    def __str__(self) -> str:
        return f"{self.name}/{self.stage}"

    @property
    def dataset(self) -> DatasetConfig:
        return self.file.recipe.datasets[self.name]

    @property
    def upstream(self) -> PieceStep:
        """The step whose rows it reads."""
        assert isinstance(self.deps[0], PieceStep)
        return self.deps[0]

    @property
    def runs_torch(self) -> bool:
        return any(self.file.recipe.models[name].local for name in self.models)

    @property
    def show_command(self) -> str:
        return f"dj-assets show {self.file.label} {self.name}" + f" --trial {self.file.trial}" * bool(self.file.trial)

    @cached_property
    def ancestors(self) -> tuple[Step, ...]:
        """Every step above this one, sources first."""
        return tuple(dict.fromkeys(above for dep in self.deps for above in (*dep.ancestors, dep)))

    def settings(self) -> Any:
        """The part of the recipe that shapes the result, as JSON."""
        return None

    def supplies(self, plan: Plan) -> Any:
        """What the files and models that its settings name are now, as JSON."""
        return None

    def named_inputs(self, plan: Plan) -> dict[str, Any]:
        """The same things one by one, each under the words that a message calls it by."""
        return {}

    def holds(self, plan: Plan, result: Result) -> bool:
        """False if a stored result is out of date for a reason that could not be known before it was made."""
        return True

    def reused(self, plan: Plan) -> None:  # noqa: B027 (most steps have nothing to do)
        """Called when a run finds that nothing of it is stale."""

    def side_records(self, plan: Plan, unit: Piece | None) -> list[str]:
        """The paths of records that it keeps beside its result, for `gc` to spare."""
        return []

    def warnings(self, plan: Plan, results: list[Result]) -> list[str]:
        """What the user should hear about these results, on every run."""
        return []

    @abstractmethod
    def inputs_of(self, plan: Plan, unit: Piece | None) -> Any: ...

    @abstractmethod
    def compute_unit(self, task: TaskContext, unit: Piece | None) -> None: ...


class PieceStep(Step):
    """Has one result for each piece."""

    def sources(self) -> list[str]:
        """The datasets whose pieces it works on."""
        return [self.file.recipe.root(self.name)]

    def above(self, piece: Piece) -> tuple[PieceStep, Piece]:
        """The step and the piece that a piece's rows are read from."""
        return self.upstream, piece

    def inputs(self, plan: Plan, piece: Piece) -> Any:
        """Hashes of the content that the result is made from, as JSON. Raises `StaleInput` if one is stale."""
        return plan.require_result(*self.above(piece)).table().digest

    def prepare(self, task: TaskContext, pieces: Sequence[Piece]) -> None:
        """Work that is better done for all stale pieces at once, before each is computed."""

    @abstractmethod
    def compute(self, task: TaskContext, piece: Piece) -> None: ...

    def batches(self, task: TaskContext, piece: Piece) -> Iterator[pa.RecordBatch]:
        return task.read(task.plan.require_result(*self.above(piece)).table())

    def text_batches(self, task: TaskContext, piece: Piece) -> Iterator[pa.RecordBatch]:
        for batch in self.batches(task, piece):
            if "text" not in batch.schema.names:
                message = f'{piece} has arrays and no field "text", which {self.stage} needs. Set source.text.'
                raise self.file.error(message, "datasets", self.name)
            yield batch

    def inputs_of(self, plan: Plan, unit: Piece | None) -> Any:
        assert unit is not None
        return self.inputs(plan, unit)

    def compute_unit(self, task: TaskContext, unit: Piece | None) -> None:
        assert unit is not None
        self.compute(task, unit)


class DatasetStep(Step):
    """Has one result, for the whole dataset."""

    @abstractmethod
    def inputs(self, plan: Plan) -> Any:
        """As for a `PieceStep`."""

    @abstractmethod
    def compute(self, task: TaskContext) -> None: ...

    def inputs_of(self, plan: Plan, unit: Piece | None) -> Any:
        return self.inputs(plan)

    def compute_unit(self, task: TaskContext, unit: Piece | None) -> None:
        self.compute(task)
