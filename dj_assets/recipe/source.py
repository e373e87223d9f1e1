"""Where a dataset's files are, and which of their fields to read."""

import codecs
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ByteSize, model_validator

from dj_assets.importing import is_import_path
from dj_assets.io.format_table import FORMATS
from dj_assets.rows.schema import RowKind, RowSchema
from dj_assets.settings import RecipeError, Settings, unknown_name_message
from dj_assets.values import Location, Locations, Share, Size, Text, Texts

Kind = Literal["text", "table", "arrays"]
OTHER_NAMES = {other: name for name, format in FORMATS.items() for other in format.other_names.split()}
CRITEO_CATEGORIES = 26
CHAT_LAYOUTS = ("alpaca", "sharegpt", "messages")


def _format(name: str) -> str:
    name = name if is_import_path(name) else OTHER_NAMES.get(name.lower(), name.lower())
    if name not in FORMATS and not is_import_path(name):
        raise RecipeError(
            unknown_name_message("format", name, FORMATS) + " For a reader of your own, write module:function."
        )
    return name


def _encoding(name: str) -> str | None:
    try:
        b"\0\0\0\0".decode(name)
    except LookupError:
        raise RecipeError(f'no encoding is called "{name}". Write one of Python\'s, such as windows-1252.') from None
    return None if (known := codecs.lookup(name).name).startswith("utf-8") else known


def _delimiter(given: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t"}.get(given, given)
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise RecipeError("write one ASCII character, or tab.")
    return delimiter


class SourceConfig(Settings):
    """A dataset's files, and which of their fields to read. A path or a list by itself is `path`."""

    short_form = Locations

    path: Locations
    """A file, folder, glob or URL. A folder is read with all below it."""
    exclude: Texts = ()
    """Patterns of files or folders to leave out, such as `README.md`, `*.tmp` or `old/`."""
    ready: Text | None = None
    """A marker such as `_SUCCESS`. A file is read once its folder, or one above it, has the marker."""

    format: Annotated[Text, AfterValidator(_format)] | None = None
    """One of the formats, or `module:function` for a reader of your own. Without it, each file's content says."""
    encoding: Annotated[Text, AfterValidator(_encoding)] | None = None
    """For files without a BOM that are not UTF-8, such as `windows-1252`."""
    delimiter: Annotated[Text, AfterValidator(_delimiter)] | None = None
    """For CSV: one character, or `tab`. Without it, it is found."""
    header: Texts = ()
    """For CSV without a header: the names of the columns."""
    quotes: bool = True
    """For CSV: false if quotes are only text."""
    backslashes: bool = False
    """For CSV from Spark, which puts a backslash before a quote inside quotes."""
    records: Text | None = None
    """For JSON: the path to the rows, if they are in lists inside each value, such as `data.paragraphs`. Each value is
    parsed whole, in about eight times its size."""

    id: Text | None = None
    """The field whose value is the sample's key."""
    text: Texts = ()
    """The field with the text, if that is not `text`. The values of several are joined with an empty line."""
    chat: bool = False
    """Read every row as a conversation, even one with a `text`."""
    media: Texts | None = None
    """The fields that hold or name media, if those are not `images`, `audios` and `videos`. `[]` reads none."""
    media_folder: Location | None = None
    """Where the paths of media start, if not at the folder of the row's file."""
    keep_fields: Texts | None = None
    """The other fields to carry on, if not all. Filters see only these."""
    arrays: Texts = ()
    """Columns of lists of numbers, in place of `text`."""
    label: Text | None = None
    """For a table: the column to predict."""
    numeric: Texts = ()
    """For a table: the columns of numbers."""
    categorical: Texts = ()
    """For a table: the columns of categories, of which it needs at least one."""

    max_unreadable: Share | None = None
    """The share of a file's rows that may be set aside. Without it, a tenth or ten rows, whichever is more."""
    piece_size: Size = ByteSize(64_000_000)
    """A larger file is cut into ranges of this size."""
    pack_under: ByteSize = ByteSize(1_000_000)
    """Smaller files are worked on together."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        if isinstance(data, dict) and str(data.get("format")).lower() in CHAT_LAYOUTS:
            return data | {"format": None, "chat": True}
        if isinstance(data, dict) and data.get("text", ()) is None:
            return data | {"text": ()}
        return {"path": data} if isinstance(data, str | list) else data

    @property
    def has_own_reader(self) -> bool:
        return is_import_path(self.format or "")

    @property
    def texts(self) -> tuple[str, ...]:
        """The fields whose values are joined into the text."""
        return self.text or ("text",)

    @property
    def text_field(self) -> str:
        """What the text is called where it has to go by one name."""
        return "text" if "text" in self.texts else self.texts[0]

    @property
    def media_fields(self) -> tuple[str, ...]:
        """By default, Data-Juicer's."""
        return ("images", "audios", "videos") if self.media is None else self.media

    @property
    def columns(self) -> tuple[str, ...]:
        """The named columns of a table."""
        return (*([self.label] if self.label else []), *self.numeric, *self.categorical)

    @property
    def kind(self) -> Kind:
        if self.format == "criteo" or self.columns:
            return "table"
        return "arrays" if self.arrays else "text"

    @property
    def row_schema(self) -> RowSchema:
        """What the rows hold once they are read."""
        if self.format == "criteo":
            categorical = tuple(f"C{number}" for number in range(1, CRITEO_CATEGORIES + 1))
            columns = frozenset({"label", "dense", "sparse"})
            return RowSchema(RowKind.NUMBER_TABLE, columns, categorical=categorical, is_criteo=True)
        if self.columns:
            # A table without a label still has the column, with NaN in it.
            columns = frozenset({"label", "dense", "sparse"} if self.numeric else {"label", "sparse"})
            return RowSchema(RowKind.CATEGORY_TABLE, columns, table_columns=self.columns, categorical=self.categorical)
        if self.arrays:
            return RowSchema(RowKind.ARRAYS, frozenset(self.arrays))
        return RowSchema(RowKind.TEXT, frozenset({"text"}), may_be_arrays=not (self.text or self.chat))

    @cached_property
    def named(self) -> dict[str, str]:
        """The fields to read, the content first, each with the setting that names it."""
        settings = {
            "text": self.texts if self.kind == "text" and not self.chat else (),
            "arrays": self.arrays,
            "label": [self.label],
            "numeric": self.numeric,
            "categorical": self.categorical,
        }
        named = {name: f"source.{setting}" for setting, names in settings.items() for name in names if name}
        return named | ({self.id: "source.id"} if self.id and self.id not in named else {})

    @property
    def reading(self) -> dict[str, Any]:
        """The settings that shape the rows of a given piece."""
        return self.dump(*type(self).model_fields.keys() - {"path", "exclude", "ready", "piece_size", "pack_under"})

    @model_validator(mode="after")
    def _one_kind_of_row(self) -> Self:
        if sum(map(bool, (self.text, self.chat, self.arrays, self.columns, self.format == "criteo"))) > 1:
            raise RecipeError("choose one of: text; chat; arrays; label, numeric and categorical; format: criteo.")
        if self.columns and not self.categorical:
            raise RecipeError("a table needs at least one column under categorical.")
        if self.media and self.kind != "text":
            raise RecipeError("media go with text, and these rows have none. Remove it.", "media")
        for names in (self.columns, self.arrays, self.text, self.header):
            if repeated := [name for name in names if names.count(name) > 1]:
                raise RecipeError(f'the column "{repeated[0]}" is named twice. Name it once.')
        return self
