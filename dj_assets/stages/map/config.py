"""The settings of a `map` step: one of the built-in maps, or a user's function."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, ValidationInfo, model_validator

from dj_assets.fields.names import NewField
from dj_assets.fields.templates import Template, template_fields
from dj_assets.functions.config import UserFunction, user_function
from dj_assets.importing import is_import_path
from dj_assets.recipe.named_settings import NamedSettings, parse_named
from dj_assets.settings import RecipeError, Settings, unknown_name_message
from dj_assets.values import StringList, Text

RESULTS_OF_RULES = ("str", "bool", "int", "float")


class FieldEdit(NamedSettings):
    """The base of the maps that change a row's fields, and keep its key. `fields` may be written by itself."""

    fields: Any

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        is_long_form = isinstance(data, dict) and list(data) == ["fields"] and isinstance(data["fields"], dict | list)
        return data if is_long_form else {"fields": data}

    @property
    def reads(self) -> list[str]:
        return list(self.fields)

    @property
    def writes(self) -> list[str]:
        return []

    @property
    def removes(self) -> list[str]:
        return []


class Rename(FieldEdit):
    """Give fields other names, as in `rename: {meta.url: url}`. A field that has the new name already is replaced."""

    name = "rename"
    short_form = dict[Text, Text]

    fields: Annotated[dict[Text, NewField], Field(min_length=1)]
    """This maps each old name to its new one. It may be written by itself."""

    @property
    def writes(self) -> list[str]:
        return list(self.fields.values())

    @property
    def removes(self) -> list[str]:
        return list(self.fields)

    @model_validator(mode="after")
    def _check_new_names_differ(self) -> Self:
        for old, new in self.fields.items():
            if self.writes.count(new) > 1:
                raise RecipeError(f'two fields would be called "{new}". Choose another name for one.', old)
        return self


class Nest(FieldEdit):
    """Move fields into an object, as in `nest: {into: scores, fields: {quality: quality_score}}`."""

    name = "nest"

    into: NewField
    """This field is the object. If a row has it already, its other members stay."""
    fields: Annotated[dict[NewField, Text], Field(min_length=1)]
    """This maps each new member's name to the field that is moved there."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        return data

    @property
    def reads(self) -> list[str]:
        return list(self.fields.values())

    @property
    def writes(self) -> list[str]:
        return [self.into]

    @property
    def removes(self) -> list[str]:
        return self.reads


class Drop(FieldEdit):
    """Remove fields, as in `drop: [html, meta.headers]`."""

    name = "drop"
    short_form = StringList

    fields: Annotated[StringList, Field(min_length=1)]
    """These fields are removed. The list may be written by itself."""

    @property
    def removes(self) -> list[str]:
        return list(self.fields)


class FillTemplates(FieldEdit):
    """Set fields, or the text, from other fields, as in `template: {text: "{title}: {text}"}`."""

    name = "template"
    short_form = dict[Text, str]

    fields: Annotated[dict[NewField, Template], Field(min_length=1)]
    """This maps each field to its template, and may be written by itself. A field that a row lacks counts as empty,
    and `{{` and `}}` stand for braces."""

    @property
    def reads(self) -> list[str]:
        return [name for template in self.fields.values() for name in template_fields(template)]

    @property
    def writes(self) -> list[str]:
        return list(self.fields)


class Chunk(NamedSettings):
    """Split each document into rows of a bounded size: between paragraphs, or else lines, sentences or words.

    Give either `max_chars`, or `max_tokens` and `tokenizer`.
    """

    name = "chunk"

    max_chars: PositiveInt | None = None
    """A chunk has at most this many characters."""
    max_tokens: PositiveInt | None = None
    """A chunk has at most this many tokens, not counting any that the tokenizer adds at its ends."""
    tokenizer: Text | None = None
    """This names the tokenizer that counts the tokens, by its name on the Hugging Face hub or by its path."""
    overlap: NonNegativeInt = 0
    """A chunk repeats up to this many characters or tokens from the end of the one before."""
    markdown: bool = False
    """Read the text as Markdown, and prefer to split it before a heading."""

    @property
    def capacity(self) -> int:
        return self.max_chars or self.max_tokens or 0

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if bool(self.max_chars) == bool(self.max_tokens):
            raise RecipeError("give either max_chars or max_tokens, as chunk: {max_chars: 2000}")
        if bool(self.max_tokens) != bool(self.tokenizer):
            raise RecipeError("max_tokens and tokenizer go together. Give both, or max_chars alone.")
        if self.overlap >= self.capacity:
            raise RecipeError("this leaves no room for new text. Make it smaller than a chunk.", "overlap")
        return self


MapConfig = FieldEdit | Chunk | UserFunction
MAPS = {kind.name: kind for kind in (Chunk, Drop, Nest, Rename, FillTemplates)}


def _parse_map(entry: Any, info: ValidationInfo) -> Settings:
    def find_class(name: str) -> type[Settings]:
        if is_import_path(name):
            folder = (info.context or {}).get("folder", Path.cwd())
            return _row_function(name, folder, entry[name] if isinstance(entry, dict) else None)
        if name not in MAPS:
            raise RecipeError(f"{unknown_name_message('map', name, MAPS)} For your own, write module:function.")
        return MAPS[name]

    return parse_named(entry, "chunk: {max_chars: 2000}", find_class)


def _row_function(name: str, folder: Path, settings: Any) -> type[UserFunction]:
    function = user_function(name, folder, settings, inputs=("row", "frame"))
    if function.returns in RESULTS_OF_RULES:
        raise RecipeError(
            f"{name} returns {function.returns}, and a map returns a row, a list of rows or None."
            " To keep its value as a field, use annotate. To clean or drop rows by it, use filter."
        )
    return function


MapSetting = Annotated[MapConfig | None, BeforeValidator(_parse_map)]
