"""The base classes of rules: cleaners, which rewrite a row's text, and filters, which keep or drop the row.

A filter works in two phases. It first measures *signals*, such as a text's length, which are stored. It then decides by
*checks*, which compare the signals with its *thresholds*, such as `min_chars`. So changing a threshold does not measure
the rows again.

Stored results are reused while their *fingerprint*, a hash of everything that they depend on, stays the same.

Every command loads the rules' modules to read the recipe, so those modules import Polars and NumPy only inside
functions.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from pydantic import model_validator

from dj_assets.settings import RecipeError, Settings

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.columnar.arrays import NumpyArray
    from dj_assets.text.documents import Documents
    from dj_resources.compute import Compute
    from dj_resources.models import Reply, Request

    Signals = Mapping[str, pl.Series | NumpyArray]


class Rule(Settings):
    """One item of a dataset's `filter` list. Its fields are the settings that a recipe can give it."""

    name: ClassVar[str]
    """What a recipe calls the rule."""
    version: ClassVar[int | str] = 1
    """Increase it when the same settings and text would give another result."""
    needs_pairs: ClassVar[bool] = False
    """Whether it works only on question-answer pairs, whose rows have `query`, `response` and `_passage`."""
    files: ClassVar[tuple[str, ...]] = ()
    """The names of the settings that name files. The files' content is part of the fingerprint."""
    models: ClassVar[tuple[str, ...]] = ()
    """The names of the settings that name a torch model. The model's revision is part of the fingerprint."""
    asks: ClassVar[tuple[str, ...]] = ()
    """The names of the settings that name one of the recipe's language models."""
    dj_processes: ClassVar[bool | None] = None
    """For a user's class: False keeps it in the main process, and True sends it to workers even if it has state."""

    @model_validator(mode="after")
    def _check_bounds_are_in_order(self) -> Self:
        for min_name in sorted(self._lower_bound_names()):
            max_name = min_name.replace("min_", "max_", 1)
            low = getattr(self, min_name)
            high = getattr(self, max_name, None)
            if isinstance(low, int | float) and isinstance(high, int | float) and high < low:
                raise RecipeError(
                    f"{high:g} is below {min_name}, {low:g}, so nothing would be kept. Change one.", max_name
                )
        return self

    def _lower_bound_names(self) -> set[str]:
        """Return the name of each `min_x` setting that may not exceed its `max_x`."""
        return {name for name in type(self).model_fields if name.startswith("min_")}


class BatchCleaner(Rule):
    """A rule that rewrites the texts of a batch of rows, and drops none of them."""

    @abstractmethod
    def rewrite(self, texts: pl.Series) -> pl.Series:
        """Return the new text of each row, in the same order."""


class Cleaner(BatchCleaner):
    """A cleaner that is one Polars expression."""

    @abstractmethod
    def clean(self, text: pl.Expr) -> pl.Expr:
        """Return the expression for the new text."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        import polars as pl

        return texts.to_frame("text").select(self.clean(pl.col("text"))).to_series()


class Supplies(Protocol):
    """What a filter's `prepare` is given: the files and models that its settings name, and the compute resource."""

    compute: Compute

    def read(self, setting: str) -> list[tuple[str, bytes]]:
        """Return the name and the content of each file that a setting listed in `files` names."""

    def model(self, setting: str) -> tuple[str, str]:
        """Return the folder or hub name that a setting listed in `models` means, and the fingerprinted revision."""

    def asker(self, setting: str) -> Callable[[Sequence[Request]], list[Reply]]:
        """Return a function that sends requests to the language model that a setting listed in `asks` names.

        The function returns the replies in order. They are stored, so that each is paid for only once.
        """


class BatchFilter(Rule):
    """A rule that measures signals for a batch of rows, and then keeps or drops each row by its signals.

    A threshold is a setting that only decides. `signals` cannot read one, so changing it reuses the signals.
    """

    costly: ClassVar[bool] = False
    """Whether to measure only the rows that earlier filters kept. If so, each signal has to be a number, and `checks`
    has to have a condition under its name."""
    several_signals: ClassVar[tuple[str, ...]] = ()
    """The names of a built-in filter's signals, if it has several, so that `check` knows what `annotate` makes."""

    @classmethod
    def thresholds(cls) -> set[str]:
        """Return the names of the settings that only `checks` reads."""
        return {name for name in cls.model_fields if name.startswith(("min_", "max_"))}

    def prepare(self, supplies: Supplies) -> None:
        """Load lists and models into private attributes. It is called once a run, if there is something to measure."""

    @abstractmethod
    def signals(self, docs: Documents) -> Signals:
        """Return each signal by its name, as a column with a value for each row."""

    @abstractmethod
    def checks(self) -> Mapping[str, pl.Expr]:
        """Return the conditions that a row has to meet to be kept, each under the name of the signal that it tests.

        They are expressions over columns that are named for the signals. The first that a row fails is reported.
        """

    def without_thresholds(self) -> Self:
        """Return a copy for measuring, on which reading a threshold is an error."""
        copy = self.model_copy()
        for name in self.thresholds():
            del copy.__dict__[name]
        return copy

    if not TYPE_CHECKING:  # A type checker that saw this method would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            # Python comes here for a field only if `without_thresholds` has removed it.
            if name in type(self).model_fields:
                raise RecipeError(
                    "this is a threshold, which a signal may not read. Give the setting another name.", name
                )
            return super().__getattr__(name)


class Filter(BatchFilter):
    """A filter with one signal, which is a Polars expression."""

    measures: ClassVar[str] = "value"
    """The name of the signal."""

    @abstractmethod
    def signal(self, text: pl.Expr) -> pl.Expr:
        """Return the expression that measures a text."""

    @abstractmethod
    def keep(self, signal: pl.Expr, /) -> pl.Expr:
        """Return the condition on the signal that a row has to meet to be kept."""

    def signals(self, docs: Documents) -> Signals:
        import polars as pl

        measured = docs.frame.with_columns(_signal=self.signal(pl.col("text")))
        return {self.measures: measured["_signal"]}

    def checks(self) -> Mapping[str, pl.Expr]:
        return {self.measures: self.keep(signal(self.measures))}


def signal(name: str) -> pl.Expr:
    """Return the column of a signal, for use in `checks`."""
    import polars as pl

    return pl.col(name)


def within(value: pl.Expr, low: float | None, high: float | None) -> pl.Expr:
    """Return the condition that `value` lies between the bounds, both included. None is no bound, and null fails."""
    meets_low = value.is_not_null() if low is None else value >= low
    if high is None:
        return meets_low
    return meets_low & (value <= high)


def bounded(**bounds: tuple[float | None, float | None]) -> dict[str, pl.Expr]:
    """Return checks that hold each named signal within its `(low, high)` bounds."""
    return {name: within(signal(name), low, high) for name, (low, high) in bounds.items()}
