"""Finds the places in a row that hold media or name a media file.

A *reference* is one such place. It is *required* if `source.media` names its field, or if it is a path under one of
Data-Juicer's fields: a row is then set aside if the file cannot be read. Any other reference is *inferred* from the
usual layouts (LLaVA, imagefolder, Hugging Face's `{bytes, path}`, OpenAI's content parts and img2dataset), and a row
is kept without it.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.io.field_names import DATA_JUICER_MEDIA_FIELDS, FILE_NAME_FIELDS, USUAL_MEDIA_FIELDS
from dj_assets.io.nested_fields import rows_that_may_have
from dj_assets.io.notices import Notice, NoticeKind
from dj_assets.io.records import ParsedRecords
from dj_assets.recipe import SourceConfig
from dj_assets.rows.chats import Chat
from dj_assets.rows.media import EXTENSIONS_BY_KIND, media_kind_of

DATA_URL = re.compile(r"data:(?:image|audio|video)/[^,]*;base64,")
_IMAGE_IN_BASE64 = r"(?:iVBORw0KGgo|\\?/9j\\?/|R0lGOD|UklGR)"
ENCODED_IMAGE = re.compile(_IMAGE_IN_BASE64 + "[A-Za-z0-9+/]{60,}=*")
"""A PNG, JPEG, GIF or WebP file in base64, which is also what a binary column of Parquet becomes."""
MEDIA_PART_TYPE = re.compile("(?:input_)?(?:image|audio|video)(?:_url)?")
PART_KEYS = ("url", "path", "data", "base64")
"""The keys under which a content part, or the object in it, has its media, besides the name of the part's type."""
CHAT_FIELD = "messages"
IMG2DATASET_FIELDS = {"key", "url", "status"}
IMG2DATASET_ENDINGS = ("jpg", "png", "webp")
FEW_BYTES = 4096
"""Python searches this many bytes in less time than it takes to call Polars."""

_EXTENSION = "|".join(extension for extensions in EXTENSIONS_BY_KIND.values() for extension in extensions)
_MEDIA_PATH = rf'[^"]*\.(?:{_EXTENSION})(?:\?[^"]*)?'
MAY_HAVE_REFERENCE = "(?i)" + "|".join(
    [
        f'"(?-i:{_IMAGE_IN_BASE64})',
        rf'"(?:{"|".join(USUAL_MEDIA_FIELDS)})"\s*:[\s\[]*(?:"[^"]|\{{)',
        rf'file_?names?"\s*:[\s\[]*"{_MEDIA_PATH}"',
        r'"bytes"\s*:\s*(?:"|null)',
        r'"data:(?:image|audio|video)\\?/',
        r'"status"\s*:\s*"(?:success|failed_to_\w+)"',
    ]
)
"""Matches the JSON of all fields in which `find_references` finds an inferred reference, and of some others."""
MAY_HAVE_MEDIA_PART = rf'"type":"{MEDIA_PART_TYPE.pattern}"|"images":\['
ENDS_LIKE_MEDIA = rf'(?i)\.(?:{_EXTENSION})["?]'
FIELD_WITH_MEDIA_PATH = rf'(?i)"(?<field>[^"]+)"\s*:[\s\[]*"(?<value>{_MEDIA_PATH})"'


class Reference(NamedTuple):
    field: str
    """The field of the row that it is in."""
    container: Any
    """The dictionary or list that holds the value, under `key`."""
    key: Any
    is_required: bool
    is_named: bool = False
    """Whether `source.media` names the field."""
    file_name: str = ""
    """For bytes in Hugging Face's `{bytes, path}`, the path that came with them."""

    @property
    def value(self) -> Any:
        return self.container[self.key]

    @property
    def is_in_chat(self) -> bool:
        return self.field == CHAT_FIELD and not self.is_named


def rows_with_references(records: ParsedRecords, source: SourceConfig) -> set[int]:
    """Return the positions of the rows that may have a reference. This is a quick search of their JSON as text."""
    if "_media" not in records.columns or source.media == ():
        return set()
    fields = records.columns["_fields"]
    positions = rows_that_may_have(fields, source.media) if source.media else _rows_matching(fields, MAY_HAVE_REFERENCE)
    if arrays.lengths(records.columns["_chat"]).any():
        positions += _rows_matching(records.columns["_chat"], MAY_HAVE_MEDIA_PART)
    return set(positions)


def _rows_matching(texts: pa.Array, pattern: str) -> list[int]:
    """Return the positions of the texts with a match. Most batches have none, which one search of them all shows."""
    data = arrays.value_bytes(texts)
    if len(data) <= FEW_BYTES:
        content = data.tobytes()
        # The two libraries agree on what a pattern matches in ASCII.
        if content.isascii() and not re.search(pattern.encode(), content):
            return []
    # The second value is empty. It is there because Polars copies the only value of a column.
    joined = arrays.binary_from_buffer(np.array([0, len(data), len(data)]), data, pa.large_string())
    if not pl.Series(joined).str.contains(pattern).any():
        return []
    return pl.Series(texts).str.contains(pattern).arg_true().to_list()


def notice_other_paths(records: ParsedRecords, source: SourceConfig) -> None:
    """Add a notice for each field of an unusual name that has what look like media files, in rows without media."""
    if "_media" not in records.columns or source.media is not None or arrays.lengths(records.columns["_media"]).all():
        return
    fields = records.columns["_fields"]
    positions = np.array(_rows_matching(fields, ENDS_LIKE_MEDIA), np.int64)
    if len(positions) == 0:
        return
    without_media = positions[arrays.lengths(records.columns["_media"])[positions] == 0]
    candidates = pl.DataFrame({"line": records.record_lines, "json": pl.Series(fields)})[without_media]
    found = candidates.select("line", pl.col("json").str.extract_groups(FIELD_WITH_MEDIA_PATH).struct.unnest())
    by_field = found.drop_nulls().group_by("field").agg(pl.first("line"), pl.first("value"), pl.len())
    for field, line, value, count in by_field.iter_rows():
        records.notices.append(Notice(line, NoticeKind.LOOKS_LIKE_MEDIA, field, value, count))


def find_references(row: dict[str, Any], chat: Chat, source: SourceConfig) -> Iterator[Reference]:
    """Yield the references in a row's other fields, and then those in its conversation."""
    if source.media:
        for field in source.media:
            container, key = _locate(row, field)
            yield from _references_at(field, container, key, is_named=True)
    else:
        for field in DATA_JUICER_MEDIA_FIELDS:
            for reference in _references_at(field, row, field):
                is_path = reference.key not in ("bytes", "path", "url") and _ends_like_media(reference.value)
                yield reference._replace(is_required=is_path)
        for field in row:
            if field not in (*DATA_JUICER_MEDIA_FIELDS, CHAT_FIELD):
                usual_references = list(filter(_is_usual_reference, _references_at(field, row, field)))
                yield from usual_references or _embedded_within(field, row, field)
    for message in [*chat.messages, *chat.rejected]:
        yield from _references_in_message(message)


def img2dataset_paths(row: dict[str, Any], file_name: str) -> list[str]:
    """Return where the image may be, for a row that is the JSON file which img2dataset writes beside each image."""
    if not row.keys() >= IMG2DATASET_FIELDS or posixpath.basename(file_name) != f"{row['key']}.json":
        return []
    return [f"{row['key']}.{ending}" for ending in IMG2DATASET_ENDINGS]


def is_failed_download(row: dict[str, Any]) -> bool:
    """Return whether a row is one that img2dataset keeps in its Parquet files for an image that it did not get."""
    lacks_image = any(ending in row and row[ending] is None for ending in IMG2DATASET_ENDINGS)
    return lacks_image and str(row.get("status")).startswith("failed_to_")


def _locate(row: dict[str, Any], dotted_path: str) -> tuple[dict[str, Any], str]:
    """Return the object that should have a field, and the field's key in it."""
    if dotted_path in row:
        return row, dotted_path
    *parents, key = dotted_path.split(".")
    container: Any = row
    for parent in parents:
        container = container.get(parent)
        if not isinstance(container, dict):
            return {}, key
    return container, key


def _references_at(field: str, container: dict[str, Any], key: str, is_named: bool = False) -> Iterator[Reference]:
    """Yield a reference for a value, or for each item if it is a list."""
    value = container.get(key)
    if not value:
        return
    places: list[tuple[Any, Any]] = [(container, key)]
    if isinstance(value, list):
        places = [(value, index) for index in range(len(value))]
    for parent, place in places:
        item = parent[place]
        if not isinstance(item, dict):
            reference = Reference(field, parent, place, is_required=is_named, is_named=is_named)
        elif item.get("bytes"):
            reference = Reference(
                field, item, "bytes", is_required=is_named, is_named=is_named, file_name=str(item.get("path") or "")
            )
        elif item.get("path") or (item.get("url") and not is_named):
            reference = Reference(
                field, item, "path" if item.get("path") else "url", is_required=is_named, is_named=is_named
            )
        else:
            continue
        if reference.value and (is_named or isinstance(reference.value, str)):
            yield reference


def _is_usual_reference(reference: Reference) -> bool:
    """Return whether a value is media by its own form, or by the name of its field."""
    name = reference.field.lower()
    if name in USUAL_MEDIA_FIELDS or DATA_URL.match(reference.value):
        return True
    if isinstance(reference.container, dict) and reference.container.keys() == {"bytes", "path"}:
        return reference.key == "bytes" or _ends_like_media(reference.value)
    return name.endswith(FILE_NAME_FIELDS) and _ends_like_media(reference.value)


def _embedded_within(field: str, container: Any, key: Any) -> Iterator[Reference]:
    """Yield a reference for each value, at any depth, that is plainly a media file in base64."""
    value = container[key]
    if isinstance(value, str):
        is_datasets_bytes = key == "bytes" and container.keys() == {"bytes", "path"}
        if is_datasets_bytes:
            yield Reference(field, container, key, is_required=False, file_name=str(container["path"] or ""))
        elif DATA_URL.match(value) or ENCODED_IMAGE.fullmatch(value):
            yield Reference(field, container, key, is_required=False)
    elif isinstance(value, dict | list):
        for inner_key in value if isinstance(value, dict) else range(len(value)):
            yield from _embedded_within(field, value, inner_key)


def _ends_like_media(value: str) -> bool:
    return "." in value and media_kind_of(value) is not None


def _references_in_message(message: dict[str, Any]) -> Iterator[Reference]:
    yield from _references_at(CHAT_FIELD, message, "images")  # This is Ollama's layout.
    content = message.get("content")
    for part in content if isinstance(content, list) else ():
        if not isinstance(part, dict) or not MEDIA_PART_TYPE.fullmatch(str(part.get("type"))):
            continue
        kind = part["type"].removeprefix("input_").removesuffix("_url")
        keys = (part["type"], kind, f"{kind}_url", "source", *PART_KEYS)
        key = next((key for key in keys if part.get(key)), None)
        if key is None:
            continue  # The part only marks where an image from the field `images` goes.
        inner = part[key]
        if isinstance(inner, dict) and not inner.get("bytes"):
            inner_key = next((key for key in PART_KEYS if inner.get(key)), "url")
            yield from _references_at(CHAT_FIELD, inner, inner_key)
        else:
            yield from _references_at(CHAT_FIELD, part, key)
