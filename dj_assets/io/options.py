"""What a reader is given apart from the file: the options that shape its records, and the resources it may use."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from dj_assets.io.memory_limit import MemoryLimit
from dj_resources.compute import BATCHES_PER_WORKER, MAX_BATCH_BYTES
from dj_resources.processes.pool import ProcessPool

TEXT_SETTING = "source.text"
ARRAYS_SETTING = "source.arrays"
CATEGORICAL_SETTING = "source.categorical"

CustomReader = Callable[[BinaryIO], Any]
"""A user's function that takes an open binary file and yields texts or dictionaries."""


@dataclass(frozen=True)
class HtmlOptions:
    """How to extract a web page's text. Each option is the key of that name under a recipe's `source.html`."""

    extractor: str = "trafilatura"
    favor: str = "balance"
    fast: bool = False
    markdown: bool = False
    tables: bool = True
    comments: bool = False
    links: bool = False
    images: bool = False
    ignore: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. An option without a docstring is the key of that name under a recipe's `source`."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: tuple[str, ...] = ()
    quotes: bool | None = None
    backslashes: bool = False
    sheets: tuple[str, ...] = ()
    records: str | None = None
    html: HtmlOptions = HtmlOptions()
    id: str | None = None
    text: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()
    media: tuple[str, ...] | None = None
    keep_fields: tuple[str, ...] | None = None

    named: Mapping[str, str] = field(default_factory=dict)
    """Maps each field to extract as a column to the recipe key that names it, such as `source.text`. The text or the
    arrays come first."""
    text_field: str = "text"
    """The field under which a reader puts a text that has no name in the file, such as a PDF's."""
    media_fields: tuple[str, ...] = ()
    """The fields that may hold or name media: `media`, or else the default ones."""
    table_columns: tuple[str, ...] = ()
    """The label, the numeric and categorical columns, and the lists. It is empty unless the rows are a table."""
    list_columns: tuple[str, ...] = ()
    """Those of a table's columns in which each row has a list of categories."""
    keeps_other_fields: bool = True
    """Whether a record needs any fields besides the named ones. A table's records usually do not."""
    partition_fields: tuple[str, ...] = ()
    """The fields that the file's folders give, as in `lang=en/`, and which the file therefore need not have."""
    requires_content: bool = False
    """Whether a record is useless without a text, a conversation or media."""

    def is_text(self, name: str) -> bool:
        """Return whether a named field is the text, or a part of it."""
        return self.named[name] == TEXT_SETTING

    def moves_to_text(self, name: str) -> bool:
        """Return whether a named field is removed from the record's other fields, so that no uncleaned text stays."""
        return self.is_text(name) and name != self.id


@dataclass(frozen=True)
class ReadContext:
    """The resources that a reader may use. The defaults suit a file that is held in memory."""

    batch_bytes: int = MAX_BATCH_BYTES
    """Roughly how many bytes of a file to hold at once."""
    memory: int = BATCHES_PER_WORKER * MAX_BATCH_BYTES
    """This reader's share of `compute.memory`."""
    memory_limit: MemoryLimit = field(default_factory=MemoryLimit)
    stop_if_cancelled: Callable[[], None] = lambda: None
    """Raises if the run has been cancelled. A reader calls it in a long loop that yields nothing."""
    open_scratch_file: Callable[[], BinaryIO] = io.BytesIO
    """Opens an empty file for writing and reading. The owner of the context closes and deletes it."""
    processes: ProcessPool = field(default_factory=ProcessPool)
    """Runs parsing that holds the GIL. Call it from `Work.parse`, as `dj_resources.processes` describes."""
    custom_reader: CustomReader | None = None
    """The function that `ReadOptions.format` names, if it is not a built-in format."""
    custom_reader_code: Callable[..., Any] | None = None
    """The same for `processes`, as `formats.custom.reader_code` makes it. All pieces share one."""
    library_versions: dict[str, str] = field(default_factory=dict)
    """The version of each optional library that a reader has used, by package. Readers fill it in, since another
    version may extract a different text."""
