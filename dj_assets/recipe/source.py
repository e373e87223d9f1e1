"""The settings of a dataset's `source`: where its files are, and which of their fields to read."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ByteSize, Field, model_validator

from dj_assets.importing import is_import_path
from dj_assets.io.field_names import FILE_NAME_FIELDS, USUAL_MEDIA_FIELDS
from dj_assets.io.format_table import FORMATS
from dj_assets.recipe.html import HtmlConfig
from dj_assets.rows.schema import ALL_CHAT_FIELDS, FieldNames, RowKind, RowSchema, list_array_name
from dj_assets.settings import RecipeError, Settings, unknown_name_message
from dj_assets.values import Encoding, Location, Locations, Share, Size, StringList, Text

Kind = Literal["text", "table", "arrays"]
OTHER_NAMES = {other: name for name, format in FORMATS.items() for other in format.other_names.split()}
"""Maps each other name that a recipe may use for a format to the format's usual name."""
CRITEO_CATEGORIES = 26
"""The number of categorical columns in Criteo's click logs, which are named C1 to C26."""
CRITEO_NUMBERS = 13
"""The number of their numeric columns, which are named I1 to I13."""
CHAT_LAYOUTS = ("alpaca", "sharegpt", "messages")
"""Names that a recipe may give as a `format`. Each means `chat: true`, since the layout is told from each row."""
PAGE_FORMATS = ("html", "warc")
"""The formats that hold web pages."""
LISTING_SETTINGS = {"path", "exclude", "ready", "piece_size", "pack_under"}
"""The settings that decide only which files are read, and how they are cut into pieces, the units of work."""


def _check_format(name: str) -> str:
    """Return the format's usual name, or the import path of the user's own reader as it is."""
    if is_import_path(name):
        return name
    name = OTHER_NAMES.get(name.lower(), name.lower())
    if name not in FORMATS:
        message = unknown_name_message("format", name, FORMATS)
        raise RecipeError(f"{message} For a reader of your own, write module:function.")
    return name


def _check_delimiter(text: str) -> str:
    delimiter = "\t" if text in ("tab", "\\t") else text
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise RecipeError("write one ASCII character, or tab.")
    return delimiter


def _check_path_pattern(pattern: str) -> str:
    try:
        group_count = re.compile(pattern).groups
    except re.error as error:
        raise RecipeError(f"this regular expression cannot be used: {error}.") from None
    if group_count > 1:
        raise RecipeError(
            "this has several groups in parentheses. Keep one for the value, and write (?:...) for others."
        )
    return pattern


class SourceConfig(Settings):
    """The files that a dataset reads, and which of their fields to use.

    A path, or a list of paths, may be written by itself in place of `path`.
    """

    short_form = Locations
    hashed_if_set = frozenset({"html", "categorical_lists", "separator", "path_fields"})

    path: Locations
    """This names the files to read, as a file, folder, glob pattern or URL, or a list of those. A folder is read
    with all of its subfolders."""
    exclude: StringList = ()
    """Files and folders that match one of these patterns are not read. Examples are `README.md`, `*.tmp` and `old/`."""
    ready: Text | None = None
    """This names a marker file, such as `_SUCCESS`. A file is read only once its folder, or a folder above it within
    the source, has the marker."""

    format: Annotated[Text, AfterValidator(_check_format)] | None = None
    """This names the format of the files, or a reader of your own as `module:function`. By default, the format is
    detected for each file."""
    encoding: Encoding | None = None
    """Set this for text files that are not UTF-8 and have no byte order mark. An example is `windows-1252`."""
    delimiter: Annotated[Text, AfterValidator(_check_delimiter)] | None = None
    """In CSV files, this character separates the columns. Write one ASCII character, or `tab`. By default, it is
    detected."""
    header: StringList = ()
    """For CSV files without a header line, this lists the names of the columns in order."""
    quotes: bool | None = None
    """Set this to false if the quotation marks in CSV files are ordinary text, and do not enclose values. By default
    they enclose values, but in a TSV file a pair that encloses whole rows is in doubt, and the run warns of it. Set
    this to true if they always enclose values."""
    backslashes: bool = False
    """Set this to true if CSV files put a backslash before a quotation mark inside a quoted value, as Spark does."""
    sheets: StringList = ()
    """In Excel files, this names the sheets to read. By default, it is the first that has the fields to be read."""
    records: Text | None = None
    """If the rows are in lists inside each JSON value, this gives the keys that lead to them, such as
    `data.paragraphs`. A `*` stands for every key of an object. Each value is parsed whole, which takes about eight
    times its size in memory."""
    html: HtmlConfig = HtmlConfig()
    """This says what to take from web pages, in HTML and WARC files."""

    id: Text | None = None
    """This names the field that identifies a row. Its value becomes the key of the row and of its sample."""
    text: StringList = ()
    """This names the field that holds the text, which is `text` by default. If you list several fields, their values
    are joined with an empty line between them."""
    chat: bool | Literal["prompts"] = False
    """Set this to true to read every row as a conversation, even a row that has a `text` field. Set it to `prompts` to
    also keep conversations that have no answer yet."""
    media: StringList | None = None
    """This lists the fields that hold media or the paths of media files. A row is set aside if such a file cannot be
    read. By default, media are attached from the usual fields, such as `image`, `images` and `file_name`. Write
    `[]` to read no media."""
    media_folder: Location | None = None
    """The paths of media files start at this folder. By default, they start at the folder of the file that the row
    is in."""
    path_fields: dict[Text, Annotated[Text, AfterValidator(_check_path_pattern)]] = Field(default_factory=dict)
    """This gives rows fields from their file's path. Map each field's name to a regular expression. The value is the
    text that it finds, or that its group finds if it has one. A row's own value for the field comes first."""
    keep_fields: StringList | None = None
    """Of a row's other fields, only those listed here are kept, and filters see only those. By default, all are
    kept. A table keeps none by default, and never publishes them."""
    arrays: StringList = ()
    """For rows that have no text, this lists the columns to read, each of which holds a list of numbers."""
    label: Text | None = None
    """In a table, this names the column that the model is to predict."""
    numeric: StringList = ()
    """In a table, this lists the columns that hold numbers."""
    categorical: StringList = ()
    """In a table, this lists the columns that hold categories."""
    categorical_lists: StringList = ()
    """In a table, this lists the columns in which each row has a list of categories, such as a film's genres."""
    separator: Text | dict[Text, Text] | None = None
    """Where a list of categories is written as text, this is between its items, as `|` is in `Action|Comedy`. To give
    each column its own, write a mapping from the column's name."""
    decimal: Literal[".", ","] | None = None
    """In a table, this is the sign before a number's fraction, and the other one may separate thousands. By default,
    each number is read in whichever way it allows, and one that allows both, such as `1,234`, is set aside."""
    missing: StringList = ()
    """In a table, these values count as missing in any column. Among numbers, the usual ones such as `NA`, `NULL` and
    `\\N` always do."""

    max_unreadable: Share | None = None
    """Up to this share of a file's rows may be set aside as unreadable, and more is an error. By default, the limit
    is a tenth of the rows or ten rows, whichever is more."""
    piece_size: Size = ByteSize(64_000_000)
    """A file larger than this is cut into pieces of this size, if its format allows that. Pieces are processed in
    parallel, and each is reused on its own."""
    pack_under: ByteSize = ByteSize(1_000_000)
    """Files smaller than this are grouped into pieces, so that many of them are processed together."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        if isinstance(data, str | list):
            return {"path": data}
        if not isinstance(data, dict):
            return data
        if str(data.get("format")).lower() in CHAT_LAYOUTS:
            data = data | {"format": None, "chat": data.get("chat") or True}
        if "text" in data and data["text"] is None:
            data = data | {"text": ()}
        return data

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
        """The fields that may hold or name media."""
        return (*USUAL_MEDIA_FIELDS, *FILE_NAME_FIELDS) if self.media is None else self.media

    @property
    def columns(self) -> tuple[str, ...]:
        """The named columns of a table."""
        label = (self.label,) if self.label else ()
        return (*label, *self.numeric, *self.categorical, *self.categorical_lists)

    @property
    def keeps_other_fields(self) -> bool:
        """Whether the rows carry the fields that no other setting names. A table does so only for `keep_fields`."""
        if self.columns:
            return any(name not in self.columns for name in self.keep_fields or ())
        return self.format != "criteo"

    def separator_of(self, column: str) -> str | None:
        """Return the text between the items of one of `categorical_lists`, if the recipe gives any."""
        return self.separator.get(column) if isinstance(self.separator, dict) else self.separator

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
            numeric = tuple(f"I{number}" for number in range(1, CRITEO_NUMBERS + 1))
            columns = frozenset({"label", "dense", "sparse"})
            return RowSchema(
                RowKind.NUMBER_TABLE,
                columns,
                label="label",
                categorical=categorical,
                numeric=numeric,
                is_criteo=True,
                fields=FieldNames(frozenset({"label", *numeric, *categorical}), is_complete=True),
            )
        if self.columns:
            return self._table_schema()
        if self.arrays:
            return RowSchema(RowKind.ARRAYS, frozenset(self.arrays))
        return RowSchema(RowKind.TEXT, frozenset({"text"}), may_be_arrays=not self.chat, fields=self._field_names())

    def _field_names(self) -> FieldNames:
        if self.keep_fields is None:
            return FieldNames()
        names = {*self.keep_fields, *self.named, *(self.media or ()), *ALL_CHAT_FIELDS}
        return FieldNames(frozenset(names), is_complete=True)

    def _table_schema(self) -> RowSchema:
        # A table without a label still has the column, with NaN in it.
        columns = {"label", *map(list_array_name, self.categorical_lists)}
        if self.numeric:
            columns.add("dense")
        if self.categorical:
            columns.add("sparse")
        return RowSchema(
            RowKind.CATEGORY_TABLE if self.categorical or self.categorical_lists else RowKind.NUMBER_TABLE,
            frozenset(columns),
            table_columns=self.columns,
            label=self.label,
            categorical=self.categorical,
            numeric=self.numeric,
            categorical_lists=self.categorical_lists,
            fields=FieldNames(frozenset({*self.columns, *(self.keep_fields or ())}), is_complete=True),
        )

    @cached_property
    def named(self) -> dict[str, str]:
        """Maps each field to read to the setting that names it, for use in messages. The id comes last."""
        fields_by_setting = {
            "text": self.texts if self.kind == "text" and not self.chat else (),
            "arrays": self.arrays,
            "label": (self.label,) if self.label else (),
            "numeric": self.numeric,
            "categorical": self.categorical,
            "categorical_lists": self.categorical_lists,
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
        settings = self.dump(*type(self).model_fields.keys() - LISTING_SETTINGS)
        if self.columns and self.keeps_other_fields:
            settings["table_keeps_fields"] = True  # Results were once stored under these settings without the fields.
        if "html" in settings:
            # Without the defaults, so that a release with more settings for pages leaves these results fresh.
            settings["html"] = self.html.model_dump(mode="json", exclude_defaults=True)
        return settings

    @model_validator(mode="after")
    def _check_kind_of_row(self) -> Self:
        kinds_asked_for = [self.text, self.chat, self.arrays, self.columns, self.format == "criteo"]
        if sum(1 for kind in kinds_asked_for if kind) > 1:
            raise RecipeError("choose one of: text; chat; arrays; label, numeric and categorical; format: criteo.")
        if self.columns == (self.label,):
            raise RecipeError("a table needs at least one column under numeric, categorical or categorical_lists.")
        for name in ("decimal", "missing"):
            if getattr(self, name) and not self.columns:
                raise RecipeError("this is for a table's label, numeric and categorical columns. Remove it.", name)
        if self.media and self.kind != "text":
            raise RecipeError("media go with text, and these rows have none. Remove it.", "media")
        if self.html != HtmlConfig() and (self.kind != "text" or self.format not in (None, *PAGE_FORMATS)):
            raise RecipeError(
                "this is for the text of HTML and WARC files, which this source does not read. Remove it.", "html"
            )
        for names in (self.columns, self.arrays, self.text, self.header):
            if repeated := [name for name in names if names.count(name) > 1]:
                raise RecipeError(f'the column "{repeated[0]}" is named twice. Name it once.')
        return self

    @model_validator(mode="after")
    def _check_path_fields(self) -> Self:
        if self.path_fields and self.format == "criteo":
            raise RecipeError("the rows of Criteo's format have no further fields. Remove it.", "path_fields")
        keeps_all_fields = self.keep_fields is None and not self.columns
        for name in self.path_fields:
            if not keeps_all_fields and name not in (*self.named, *(self.keep_fields or ())):
                raise RecipeError(f'the field "{name}" would not be kept. Add it to keep_fields.', "path_fields", name)
        return self

    @model_validator(mode="after")
    def _check_lists(self) -> Self:
        if self.separator and not self.categorical_lists:
            raise RecipeError("this is for the columns under categorical_lists. For CSV, set delimiter.", "separator")
        for name in self.separator if isinstance(self.separator, dict) else ():
            if name not in self.categorical_lists:
                message = unknown_name_message("column under categorical_lists", name, self.categorical_lists)
                raise RecipeError(message, "separator", name)
        if self.id in self.categorical_lists:
            raise RecipeError("an id is a single value, and this column holds lists. Name another.", "id")
        column_by_array: dict[str, str] = {}
        for name in self.categorical_lists:
            for array in (list_array_name(name), f"{list_array_name(name)}_lengths"):
                if column_by_array.setdefault(array, name) != name:
                    cause = f'"{column_by_array[array]}" and "{name}" would both give the array {array}.'
                    raise RecipeError(f"{cause} Rename one in the files.", "categorical_lists")
        return self
