"""The base classes of the rules that read a row's images, audio or video.

Such a rule measures each file of its kind, so that a row has a list of values for each signal. The first signal is
`problem`, which says why a file cannot be read. The others are then null.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from dj_assets.filters.base import BatchFilter, Rule, signal
from dj_assets.media.extras import Extra
from dj_assets.media.files import BrokenMedia, MediaFile
from dj_assets.settings import quoted
from dj_assets.values import StringList

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.media.documents import MediaDocuments
    from dj_assets.text.documents import Documents

PROBLEM = "problem"
NO_PROBLEM = "none"
NO_FILE = MediaFile("", "", memoryview(b""))
"""Stands in for the file of a row that has none, and is to be set aside for that."""

MediaKind = Literal["image", "audio", "video"]
Combine = Literal["min", "max", "mean", "list"]
Outcome = Sequence[Any] | BrokenMedia
"""A file's value of each of the rule's `signal_types`, or else why it has none."""


class MediaRule(BatchFilter):
    kind: ClassVar[MediaKind]
    signal_types: ClassVar[Mapping[str, type]] = {}
    """The signals after `problem`, each with the type of its values."""
    reads_text: ClassVar[bool] = False

    parts: StringList = ()
    """Only the parts of a sample that have these names, such as `jpg`, are read. By default, all of its kind are."""

    @property
    def extras(self) -> tuple[Extra, ...]:
        return ("images",) if self.kind == "image" else ("audio-video",)

    def describe_files(self) -> str:
        """Return what it reads of a row, such as "an image"."""
        kind = "an image" if self.kind == "image" else self.kind
        return f"{kind} in the parts {quoted(self.parts)}" if self.parts else kind

    def measure_file(self, file: MediaFile, docs: MediaDocuments) -> Sequence[Any]:
        """Return a file's value of each of `signal_types`, or raise `BrokenMedia`."""
        raise NotImplementedError

    def measure_files(self, docs: MediaDocuments) -> Iterator[Outcome]:
        for file in docs.files:
            try:
                self.require_file(file)
                yield self.measure_file(file, docs)
            except BrokenMedia as error:
                yield BrokenMedia(str(error))  # The first has a traceback, which keeps the pixels in memory.

    def require_file(self, file: MediaFile) -> None:
        if file is NO_FILE:
            raise BrokenMedia(f"the row has no {self.kind}")

    def signals(self, docs: Documents) -> Signals:
        import polars as pl

        from dj_assets.media.documents import MediaDocuments

        assert isinstance(docs, MediaDocuments)
        outcomes = self.measure_files(docs) if docs.files else ()
        no_values = [None] * len(self.signal_types)
        rows = [
            (str(outcome), *no_values) if isinstance(outcome, BrokenMedia) else (NO_PROBLEM, *outcome)
            for outcome in outcomes
        ]
        return pl.DataFrame(rows, {PROBLEM: str, **self.signal_types}, orient="row").to_dict()

    def value_checks(self) -> Mapping[str, pl.Expr]:
        """Return the conditions on a file that can be read."""
        return {}

    def checks(self) -> Mapping[str, pl.Expr]:
        return {PROBLEM: signal(PROBLEM) == NO_PROBLEM, **self.value_checks()}


class MediaFilter(MediaRule):
    require: Literal["all", "any"] = "all"
    """A row that has several files is kept if `all` of them pass, or if `any` does."""
    keep_missing: bool = True
    """If false, a row that has no such file is set aside."""
    combine: Combine = "min"
    """Under `annotate`, a row that has several files gets the `min`, the `max` or the `mean` of their values. With
    `list`, every row gets a list."""

    @classmethod
    def thresholds(cls) -> set[str]:
        return super().thresholds() | {"require"}


def needs_only_one_file(rule: Rule) -> bool:
    return isinstance(rule, MediaFilter) and rule.require == "any"


def reads_images(rule: Rule) -> bool:
    return isinstance(rule, MediaRule) and rule.kind == "image"
