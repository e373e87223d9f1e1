"""What a cleaner and a filter are.

Every command loads these modules to read the recipe, so they import Polars and NumPy only where they are called.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from pydantic import model_validator

from dj_assets.settings import Mistake, Settings

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.columnar.arrays import Array
    from dj_assets.text.documents import Documents
    from dj_resources.compute import Compute
    from dj_resources.models import Reply, Request

    Signals = Mapping[str, pl.Series | Array]


class Rule(Settings):
    name: ClassVar[str]
    version: ClassVar[int | str] = 1
    """Raise it when the same settings and text would give another result."""
    needs_pairs: ClassVar[bool] = False
    files: ClassVar[tuple[str, ...]] = ()
    """The settings that name files. Their content is part of the fingerprint."""
    models: ClassVar[tuple[str, ...]] = ()
    """The settings that name a torch model. Its revision is part of the fingerprint."""
    asks: ClassVar[tuple[str, ...]] = ()
    """The settings that name one of the recipe's language models."""

    @model_validator(mode="after")
    def _bounds_in_order(self) -> Self:
        for name in sorted(self._bounded()):
            low, high = getattr(self, name), getattr(self, upper := name.replace("min_", "max_", 1), None)
            if isinstance(low, int | float) and isinstance(high, int | float) and high < low:
                raise Mistake(f"{high:g} is below {name}, {low:g}, so nothing would be kept. Change one.", upper)
        return self

    def _bounded(self) -> set[str]:
        return {name for name in type(self).model_fields if name.startswith("min_")}


class BatchCleaner(Rule):
    """Rewrites the text, and drops nothing."""

    @abstractmethod
    def rewrite(self, texts: pl.Series) -> pl.Series: ...


class Cleaner(BatchCleaner):
    """A cleaner that is one Polars expression."""

    @abstractmethod
    def clean(self, text: pl.Expr) -> pl.Expr: ...

    def rewrite(self, texts: pl.Series) -> pl.Series:
        import polars as pl

        return texts.to_frame("text").select(self.clean(pl.col("text"))).to_series()


class Supplies(Protocol):
    """What a run has for a filter that is getting ready."""

    compute: Compute

    def read(self, setting: str) -> list[tuple[str, bytes]]:
        """The name and the content of each file that a setting names."""

    def model(self, setting: str) -> tuple[str, str]:
        """The folder or the hub name that a setting means, and the revision that was fingerprinted."""

    def asker(self, setting: str) -> Callable[[Sequence[Request]], list[Reply]]:
        """Gives the replies of the language model that a setting names, paying for each only once."""


class BatchFilter(Rule):
    """Measures rows, and then keeps or drops them by the measurements, which are stored.

    A threshold is a setting that only decides. Measuring cannot see it, so a new value measures nothing again.
    """

    costly: ClassVar[bool] = False
    """Measure only rows that earlier filters kept. The signals are then the numbers that `checks` names."""

    @classmethod
    def thresholds(cls) -> set[str]:
        return {name for name in cls.model_fields if name.startswith(("min_", "max_"))}

    def prepare(self, supplies: Supplies) -> None:
        """Load lists and models into private attributes. It is called once a run, if there is something to measure."""

    @abstractmethod
    def signals(self, docs: Documents) -> Signals:
        """By name, a value for each row."""

    @abstractmethod
    def checks(self) -> Mapping[str, pl.Expr]:
        """By signal, what a kept row meets, over columns named for the signals. The first that fails is reported."""

    def without_thresholds(self) -> Self:
        copy = self.model_copy()
        for name in self.thresholds():
            del copy.__dict__[name]
        return copy

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in type(self).model_fields:
                raise Mistake("this is a threshold, which a signal may not read. Give the setting another name.", name)
            return super().__getattr__(name)


class Filter(BatchFilter):
    """A filter with one signal, which is a Polars expression."""

    measures: ClassVar[str] = "value"

    @abstractmethod
    def signal(self, text: pl.Expr) -> pl.Expr: ...

    @abstractmethod
    def keep(self, signal: pl.Expr, /) -> pl.Expr: ...

    def signals(self, docs: Documents) -> Signals:
        import polars as pl

        return {self.measures: docs.frame.with_columns(_signal=self.signal(pl.col("text")))["_signal"]}

    def checks(self) -> Mapping[str, pl.Expr]:
        return {self.measures: self.keep(signal(self.measures))}


def signal(name: str) -> pl.Expr:
    import polars as pl

    return pl.col(name)


def within(value: pl.Expr, low: float | None, high: float | None) -> pl.Expr:
    """Both bounds are included, and None is no bound."""
    above = value.is_not_null() if low is None else value >= low
    return above if high is None else above & (value <= high)


def bounded(**bounds: tuple[float | None, float | None]) -> dict[str, pl.Expr]:
    """Checks that are plain ranges."""
    return {name: within(signal(name), low, high) for name, (low, high) in bounds.items()}
