"""Where a dataset's files are, and which of their fields to read."""

from typing import Any, Literal, Self

from pydantic import ByteSize, model_validator

from dj_assets.settings import Mistake, Settings
from dj_assets.values import Locations, Share, Size, Text, Texts

Kind = Literal["text", "table", "arrays"]


class Source(Settings):
    path: Locations
    exclude: Texts = ()
    ready: Text | None = None
    format: Literal["jsonl", "parquet", "arrow", "criteo"] | None = None
    id: Text | None = None

    text: Text | None = None
    arrays: Texts = ()
    label: Text | None = None
    numeric: Texts = ()
    categorical: Texts = ()

    max_unreadable: Share | None = None
    piece_size: Size = ByteSize(64_000_000)
    pack_under: ByteSize = ByteSize(1_000_000)

    @classmethod
    def longhand(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str | list) else data

    @property
    def columns(self) -> tuple[str, ...]:
        """The named columns of a table."""
        return (*([self.label] if self.label else []), *self.numeric, *self.categorical)

    @property
    def kind(self) -> Kind:
        if self.format == "criteo" or self.columns:
            return "table"
        return "arrays" if self.arrays else "text"

    @model_validator(mode="after")
    def _one_kind_of_row(self) -> Self:
        if sum(map(bool, (self.text, self.arrays, self.columns, self.format == "criteo"))) > 1:
            raise Mistake("choose one of: text; arrays; label, numeric and categorical; format: criteo.")
        if self.columns and not self.categorical:
            raise Mistake("a table needs at least one column under categorical.")
        for names in (self.columns, self.arrays):
            if repeated := [name for name in names if names.count(name) > 1]:
                raise Mistake(f'the column "{repeated[0]}" is named twice. Name it once.')
        return self
