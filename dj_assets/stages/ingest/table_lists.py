"""Reads a table's columns in which each row has a list of categories, such as a film's genres.

A *cell* is one row's value in such a column. It is a list in the file's own types, a *literal* (the text of a list, as
JSON, Python and NumPy write it), a *bare list* (whose items need no quotes, as in `[a, b]` or PostgreSQL's `{a,b}`), or
text with a separator between its items. Each cell is read by itself, so that no result depends on which other rows are
in its batch or its file.
"""

import json
import re

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.io.notices import NoticeKind
from dj_assets.io.records import IS_NESTED_SUFFIX, ParsedRecords
from dj_assets.recipe import SourceConfig
from dj_assets.rows.schema import WHOLE_NUMBER_WITH_FRACTION
from dj_assets.stages.ingest.table_values import BOOLEAN_SPELLINGS, MAX_VALUE_CHARS_SHOWN, is_typed_number, notice_first

NULL_LITERALS = ("null", "NULL", "None", "nan", "NaN")
QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
NUMBER = r"-?[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?"
ITEM = "|".join([QUOTED, NUMBER, "true", "false", "True", "False", *NULL_LITERALS])
LIST_LITERAL = rf"\[\s*(?:(?:{ITEM})(?:(?:\s*,\s*(?:{ITEM}))*|(?:\s+(?:{ITEM}))*)\s*)?\]"
TUPLE_LITERAL = rf"\((?:(?:{QUOTED}),\s*)+(?:{QUOTED})?\)"
LITERAL = rf"^(?:{LIST_LITERAL}|{TUPLE_LITERAL})$"
BARE_ITEM = rf"""\s*(?:(?:{QUOTED})\s*|[^\s,'"\[\]{{}}][^,"\[\]{{}}]*)?"""
BARE_LIST = rf"^(?:\[{BARE_ITEM}(?:,{BARE_ITEM})*\]|\{{{BARE_ITEM}(?:,{BARE_ITEM})*\}})$"
ITEM_AND_COMMA = rf"\s*(?:(?:{QUOTED})\s*|[^,]*),"
SHORTENED_ARRAY = rf"^\[\s*(?:(?:{ITEM}),?\s+)+\.\.\.,?\s"
"""Matches what NumPy writes for an array of over 1,000 items."""
NESTED = r"""(?s)^(?:[\[{]\s*(?:['"\[{]|np\.\w+\(|array\().*|\[\([^()]*,.*\))[\]}]$"""
"""Matches a cell that, unless it is a literal or a list of quoted items, has objects, lists or tuples in it."""
PYTHON_OBJECTS = r"^\[(?:np\.\w+\(|array\(|\([^()]*,)"
"""Matches a list of tuples or of NumPy's objects, which would otherwise pass for a bare list."""
PYTHON_STRING = r"""(?:[^\\]|\\(?:[\\'"nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4}))*"""
"""Matches what is between the quotes of a string, if it has only the escapes that Python's `repr` writes."""
USUAL_SEPARATORS = r"[|,;]"


def reject_bad_lists(records: ParsedRecords, source: SourceConfig) -> None:
    """Reject the records that have an object, lists within a list, or a literal that cannot be read."""
    for name in source.categorical_lists:
        if not pa.types.is_large_string(records.columns[name].type):
            continue
        cells = pl.Series(records.columns[name]).fill_null("").str.strip_chars()
        is_nested = pl.repeat(False, len(cells), eager=True)
        if name + IS_NESTED_SUFFIX in records.columns:
            is_nested = pl.Series(records.columns[name + IS_NESTED_SUFFIX])
        is_text_bad = _is_unreadable_text(cells, source.separator_of(name)) & ~cells.is_in(source.missing)
        is_bad = (is_nested & ~cells.str.contains(LITERAL)) | is_text_bad
        reason_by_index = {}
        for index in is_bad.arg_true().to_list():
            reason_by_index[index] = _why_not_a_list(name, cells[index], is_nested[index])
        records.reject_each(reason_by_index)


def _is_bare_list(cells: pl.Series) -> pl.Series:
    return cells.str.contains(BARE_LIST) & ~cells.str.contains(f"{LITERAL}|{SHORTENED_ARRAY}|{PYTHON_OBJECTS}")


def _is_unreadable_text(cells: pl.Series, separator: str | None) -> pl.Series:
    """Return which cells are meant as the text of a list or an object, and cannot be read as a list."""
    is_meant_as_list = cells.str.contains(f"{SHORTENED_ARRAY}|{NESTED}")
    if separator is None:
        is_meant_as_list |= cells.str.starts_with("[")
    return is_meant_as_list & ~cells.str.contains(LITERAL) & ~_is_bare_list(cells)


def _why_not_a_list(name: str, cell: str, is_nested: bool) -> str:
    has_cell = f'"{name}" has {cell[:MAX_VALUE_CHARS_SHOWN]}'
    if re.match(SHORTENED_ARRAY, cell):
        return f"{has_cell}, an array that NumPy has shortened (write the file as Parquet, or its arrays as lists)"
    if is_nested or re.match(NESTED, cell):
        return f"{has_cell}, which is not a list of single values"
    return f"{has_cell}, which is not a list of single values (for plain text, set source.separator)"


def read_lists(records: ParsedRecords, name: str, source: SourceConfig) -> pa.Array:
    """Return a column as lists of strings. A missing list is empty, and a missing item is the empty string."""
    column = records.columns[name]
    if pa.types.is_large_list(column.type):
        lengths, items = _flatten(pl.Series(column))
        items = _numbers_as_text(items) if items.dtype.is_float() else items.fill_null("")
    elif pa.types.is_floating(column.type):
        items = _numbers_as_text(pl.Series(column))
        is_present = (items != "") & ~items.is_in(source.missing)
        lengths = is_present.to_numpy().astype(np.int64)
        items = items.filter(is_present)
    else:
        lengths, items = _read_cells(records, name, source)
    if source.missing:
        items = items.set(items.is_in(source.missing), "")
    _notice_booleans(records, name, lengths, items)
    offsets = arrays.from_numpy(arrays.offsets_from_lengths(lengths))
    return pa.LargeListArray.from_arrays(offsets, arrays.to_array(items))


def _notice_booleans(records: ParsedRecords, name: str, lengths: arrays.NumpyArray, items: pl.Series) -> None:
    for kind, spellings in BOOLEAN_SPELLINGS.items():
        is_boolean = items.is_in(spellings)
        if is_boolean.any():
            rows = np.repeat(np.arange(records.count), lengths)[is_boolean.to_numpy()]
            records.notice(np.isin(np.arange(records.count), rows), kind, name, example=items.filter(is_boolean)[0])


def _flatten(lists: pl.Series) -> tuple[arrays.NumpyArray, pl.Series]:
    """Return the length of each list, which is 0 for a null, and all their items."""
    lengths = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
    return lengths, pl.Series(arrays.to_array(lists).flatten())


def _numbers_as_text(numbers: pl.Series) -> pl.Series:
    return _without_zero_fraction(numbers.fill_nan(None).cast(pl.String).fill_null(""))


def _without_zero_fraction(items: pl.Series) -> pl.Series:
    if not items.str.contains(".0", literal=True).any():
        return items
    return items.str.replace(WHOLE_NUMBER_WITH_FRACTION, "${1}")


def _read_cells(records: ParsedRecords, name: str, source: SourceConfig) -> tuple[arrays.NumpyArray, pl.Series]:
    """Read a column of text. Return the length of each row's list, and all their items."""
    cells = pl.Series(records.columns[name]).str.strip_chars()
    cells = cells.set(cells.is_in(["", *source.missing]).fill_null(False), None)
    is_literal = cells.str.contains(LITERAL).fill_null(False)
    is_bare = _is_bare_list(cells).fill_null(False)
    separator = source.separator_of(name)
    cells = cells.str.slice(1).str.head(-1).str.strip_chars().zip_with(is_bare, cells)
    is_comma_list = is_bare & ~_needs_separator(cells, separator).fill_null(False)
    plain_cells = cells.set(is_literal | is_comma_list, None)
    if separator is None:
        is_uncut = is_comma_list & ~cells.str.contains('[,"]')
        uncut_cells = cells.zip_with(is_uncut.fill_null(False), plain_cells)
        has_separator = uncut_cells.str.contains(USUAL_SEPARATORS)
        notice_first(records, has_separator, NoticeKind.LIST_NOT_SPLIT, name, uncut_cells)
        split_cells = plain_cells.str.extract_all(r"(?s).+")  # The whole cell is the only item.
    elif separator == " ":
        split_cells = plain_cells.str.extract_all(r"\S+")
    else:
        split_cells = plain_cells.str.split(separator)
    lists = cells.set(~is_literal, None).str.extract_all(ITEM).zip_with(is_literal, split_cells)
    if is_comma_list.any():
        lists = _cut_at_commas(cells.set(~is_comma_list, None)).zip_with(is_comma_list, lists)
    lengths, items = _flatten(lists)

    items = items.str.strip_chars()
    in_literal = pl.Series(np.repeat((is_literal | is_comma_list).to_numpy(), lengths))
    is_quoted = in_literal & (items.str.starts_with('"') | items.str.starts_with("'"))
    if items.str.ends_with(".").any():  # NumPy writes the float 7 as `7.`.
        items = items.str.replace(r"^(-?[0-9]+)\.$", "${1}").zip_with(in_literal, items)
    may_be_number = (is_literal | is_bare | is_typed_number(records, name) | (not records.has_types)).to_numpy()
    items = _without_zero_fraction(items).zip_with(pl.Series(np.repeat(may_be_number, lengths)), items)
    items = items.set(in_literal & items.is_in(NULL_LITERALS), "")
    if is_quoted.any():
        items = items.scatter(is_quoted.arg_true(), _unquote(items.filter(is_quoted)))
    return lengths, items


def _needs_separator(contents: pl.Series, separator: str | None) -> pl.Series:
    """Return which bare lists are cut at the recipe's separator, and not at commas, given what is in their brackets."""
    if separator is None or separator.strip() == ",":
        return pl.repeat(False, len(contents), eager=True)
    has_other_syntax = contents.str.contains("""^['"]|,""" if separator == " " else """(?:^|,)\\s*['"]""")
    return contents.str.contains(separator, literal=True) & ~has_other_syntax


def _cut_at_commas(contents: pl.Series) -> pl.Series:
    """Return the items of bare lists, given what is in their brackets. A comma in quotes is part of its item."""
    with_commas = (contents.replace("", None) + ",").str.extract_all(ITEM_AND_COMMA)
    return with_commas.list.eval(pl.element().str.strip_suffix(","))


def _unquote(items: pl.Series) -> pl.Series:
    """Return the text of each quoted item. Only the distinct items that have an escape are decoded in Python."""
    texts = items.str.slice(1).str.head(-1)
    has_escape = items.str.contains("\\", literal=True)
    if not has_escape.any():
        return texts
    escaped = items.filter(has_escape)
    distinct = escaped.unique()
    decoded = escaped.replace_strict(distinct, pl.Series([_decode(item) for item in distinct], dtype=pl.String))
    return texts.scatter(has_escape.arg_true(), decoded)


def _decode(literal: str) -> str:
    """Decode a string as JSON or else as Python. If it is neither, its backslashes are ordinary text."""
    try:
        text: str = json.loads(literal, strict=False)
    except ValueError:
        text = _decode_python(literal)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _decode_python(literal: str) -> str:
    inner = literal[1:-1]
    if not re.fullmatch(PYTHON_STRING, inner):
        return inner
    return inner.encode("latin-1", "backslashreplace").decode("unicode_escape")
