"""Where a dataset's files are, and which of their fields to read."""

import codecs
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ByteSize, model_validator

from dj_assets.importing import is_import_path
from dj_assets.io.format_table import FORMATS
from dj_assets.rows.schema import RowKind, RowSchema
from dj_assets.settings import RecipeError, Settings, unknown_name_message
from dj_assets.values import Location, Locations, Share, Size, StringList, Text

Kind = Literal["text", "table", "arrays"]
OTHER_NAMES = {other: name for name, format in FORMATS.items() for other in format.other_names.split()}
CRITEO_CATEGORIES = 26
CHAT_LAYOUTS = ("alpaca", "sharegpt", "messages")
"""Names that a recipe may give as a `format`. Each means `chat: true`, since the layout is told from each row."""
LISTING_SETTINGS = {"path", "exclude", "ready", "piece_size", "pack_under"}


def _check_format(name: str) -> str:
    """Return the format's usual name, or the import path of the user's own reader as it is."""
    if is_import_path(name):
        return name
    name = OTHER_NAMES.get(name.lower(), name.lower())
    if name not in FORMATS:
        message = unknown_name_message("format", name, FORMATS)
        raise RecipeError(f"{message} For a reader of your own, write module:function.")
    return name


def _check_encoding(name: str) -> str | None:
    """Return Python's usual name for the encoding, or None for UTF-8, which is the default."""
    try:
        b"\0\0\0\0".decode(name)  # Unlike `codecs.lookup`, this refuses codecs that do not give text, such as `hex`.
    except LookupError:
        raise RecipeError(f'no encoding is called "{name}". Write one of Python\'s, such as windows-1252.') from None
    usual_name = codecs.lookup(name).name
    return None if usual_name.startswith("utf-8") else usual_name


def _check_delimiter(text: str) -> str:
    delimiter = "\t" if text in ("tab", "\\t") else text
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise RecipeError("write one ASCII character, or tab.")
    return delimiter


class SourceConfig(Settings):
    """A dataset's files, and which of their fields to read. A path or a list by itself is `path`."""

    short_form = Locations

    path: Locations
    """A file, folder, glob or URL. A folder is read with all below it."""
    exclude: StringList = ()
    """Patterns of files or folders to leave out, such as `README.md`, `*.tmp` or `old/`."""
    ready: Text | None = None
    """A marker such as `_SUCCESS`. A file is read once its folder, or one above it, has the marker."""

    format: Annotated[Text, AfterValidator(_check_format)] | None = None
    """One of the formats, or `module:function` for a reader of your own. Without it, each file's content says."""
    encoding: Annotated[Text, AfterValidator(_check_encoding)] | None = None
    """For files without a BOM that are not UTF-8, such as `windows-1252`."""
    delimiter: Annotated[Text, AfterValidator(_check_delimiter)] | None = None
    """For CSV: one character, or `tab`. Without it, it is found."""
    header: StringList = ()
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
    text: StringList = ()
    """The field with the text, if that is not `text`. The values of several are joined with an empty line."""
    chat: bool = False
    """Read every row as a conversation, even one with a `text`."""
    media: StringList | None = None
    """The fields that hold or name media, if those are not `images`, `audios` and `videos`. `[]` reads none."""
    media_folder: Location | None = None
    """Where the paths of media start, if not at the folder of the row's file."""
    keep_fields: StringList | None = None
    """The other fields to carry on, if not all. Filters see only these."""
    arrays: StringList = ()
    """Columns of lists of numbers, in place of `text`."""
    label: Text | None = None
    """For a table: the column to predict."""
    numeric: StringList = ()
    """For a table: the columns of numbers."""
    categorical: StringList = ()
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
        """The fields that hold or name media. The default ones are those that Data-Juicer uses."""
        return ("images", "audios", "videos") if self.media is None else self.media

    @property
    def columns(self) -> tuple[str, ...]:
        """The named columns of a table."""
        label = (self.label,) if self.label else ()
        return (*label, *self.numeric, *self.categorical)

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
        """The fields to read, each with the setting that names it, for messages. The id comes last."""
        fields_by_setting = {
            "text": self.texts if self.kind == "text" and not self.chat else (),
            "arrays": self.arrays,
            "label": (self.label,) if self.label else (),
            "numeric": self.numeric,
            "categorical": self.categorical,
        }
        named = {}
        for setting, fields in fields_by_setting.items():
            for field in fields:
                named[field] = f"source.{setting}"
        if self.id:
            named.setdefault(self.id, "source.id")
        return named

    def reading_settings(self) -> dict[str, Any]:
        """Return the settings that shape the rows of a piece, without those that only decide which pieces there are."""
        return self.dump(*type(self).model_fields.keys() - LISTING_SETTINGS)

    @model_validator(mode="after")
    def _check_kind_of_row(self) -> Self:
        kinds_asked_for = [self.text, self.chat, self.arrays, self.columns, self.format == "criteo"]
        if sum(1 for kind in kinds_asked_for if kind) > 1:
            raise RecipeError("choose one of: text; chat; arrays; label, numeric and categorical; format: criteo.")
        if self.columns and not self.categorical:
            raise RecipeError("a table needs at least one column under categorical.")
        if self.media and self.kind != "text":
            raise RecipeError("media go with text, and these rows have none. Remove it.", "media")
        for names in (self.columns, self.arrays, self.text, self.header):
            if repeated := [name for name in names if names.count(name) > 1]:
                raise RecipeError(f'the column "{repeated[0]}" is named twice. Name it once.')
        return self
