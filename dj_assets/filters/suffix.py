"""The `suffix` filter, which keeps rows by the name of the file that they were read from."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Protocol, cast

from dj_assets.filters.base import BatchFilter, Supplies, signal
from dj_assets.values import StringList

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents

DATA_JUICER_FIELD = "__dj__suffix__"
COMPRESSED_SUFFIXES = (".bz2", ".gz", ".xz", ".zst")


class SourceSupplies(Supplies, Protocol):
    def source_names(self) -> Mapping[int, str]:
        """Return the name of each of the dataset's source files, by the hash of it that rows have in `_file`."""


class Suffix(BatchFilter):
    """Keep rows by the ending of their source file's name, such as `.py`, or by the whole name if it has no ending.

    An ending counts in lower case, and a compressed file has two: `.jsonl.gz`.
    A row that has Data-Juicer's field `__dj__suffix__` goes by that.
    """

    name = "suffix"

    suffixes: StringList = ()
    """The endings and names to keep, such as `[.py, Makefile]`. By default, any will do."""
    _suffix_by_file: dict[int, str]

    @classmethod
    def thresholds(cls) -> set[str]:
        return {"suffixes"}

    def prepare(self, supplies: Supplies) -> None:
        names = cast(SourceSupplies, supplies).source_names()
        self._suffix_by_file = {file: _suffix_of(name) for file, name in names.items()}

    def signals(self, docs: Documents) -> Signals:
        import polars as pl

        of_files = pl.Series([self._suffix_by_file[file] for file in docs.frame["_file"]], dtype=pl.String)
        return {"suffix": docs.field(DATA_JUICER_FIELD).fill_null(of_files)}

    def checks(self) -> dict[str, pl.Expr]:
        suffix = signal("suffix")
        return {"suffix": suffix.is_in(self.suffixes) if self.suffixes else suffix.is_not_null()}


def _suffix_of(name: str) -> str:
    path = PurePosixPath(name.encode(errors="replace").decode())  # A file's name need not be UTF-8.
    is_compressed = path.suffix.lower() in COMPRESSED_SUFFIXES
    return "".join(path.suffixes[-2 if is_compressed else -1 :]).lower() or path.name
