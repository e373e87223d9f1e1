"""Applies `resize_images` to a batch of rows."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.filters.images import ResizeImages
from dj_assets.media.files import BrokenMedia, MediaFile, files_by_row
from dj_assets.rows.media import PLACEHOLDER_START, has_inferred_mark, pack_parts, placeholder_for, unpack_parts

if TYPE_CHECKING:
    from dj_assets.media.images import ImageReader

EXTENSION_BY_FORMAT = {"jpeg": "jpg", "png": "png", "webp": "webp"}
EMBEDDED_PART = re.compile(rf'(?P<data_url>data:[^\s",]*;base64,)?{PLACEHOLDER_START}(?P<name>[^>"]+)>')
"""Matches what stands in a row's JSON for a file that was embedded there."""


def resize_images(rule: ResizeImages, rows: pa.RecordBatch, reader: "ImageReader") -> pa.RecordBatch:
    """Return the rows with their images converted. One that cannot be read stays, since its row is set aside."""
    if not arrays.has_content(rows, "_media"):
        return rows
    packed_rows = []
    new_names_by_row: dict[int, dict[str, str]] = {}
    files_of_rows = files_by_row(rows, rule.kind, rule.parts)
    for row, (packed, files) in enumerate(zip(arrays.value_views(rows["_media"]), files_of_rows, strict=True)):
        parts = unpack_parts(packed)
        new_names: dict[str, str] = {}
        for file in files:
            try:
                parts[file.name] = memoryview(reader.convert(file, rule.conversion) or file.content)
            except BrokenMedia:
                continue
            if rule.format:
                new_names[file.name] = _new_name(file, rule.format, {*parts, *new_names.values()})
        renamed = {new_names.get(name, name): bytes(content) for name, content in parts.items()}
        packed_rows.append(pack_parts(renamed, has_inferred_mark(packed)))
        if new_names:
            new_names_by_row[row] = new_names

    columns = {"_media": arrays.from_bytes(packed_rows)}
    if rule.format:
        for name in ("_fields", "_chat"):
            columns[name] = _with_new_placeholders(rows[name], new_names_by_row, rule.format)
    return arrays.with_columns(rows, **columns)


def _new_name(file: MediaFile, image_format: str, taken: set[str]) -> str:
    """Loaders decode a part by its extension. Of `jpg` and `png` that both become JPEG, the second is `png.jpg`."""
    extension = EXTENSION_BY_FORMAT[image_format]
    stem, dot, _ = file.name.rpartition(".")
    name = stem + dot + extension
    return name if name == file.name or name not in taken else f"{file.name}.{extension}"


def _with_new_placeholders(
    column: pa.Array, new_names_by_row: Mapping[int, Mapping[str, str]], image_format: str
) -> pa.Array:
    texts = pl.Series(column).to_list()
    for row, new_names in new_names_by_row.items():
        texts[row] = _rename_placeholders(texts[row], new_names, image_format)
    return arrays.to_array(pl.Series(texts, dtype=pl.String))


def _rename_placeholders(text: str, new_names: Mapping[str, str], image_format: str) -> str:
    def rename(match: re.Match[str]) -> str:
        if match["name"] not in new_names:
            return match[0]
        data_url = f"data:image/{image_format};base64," if match["data_url"] else ""
        return data_url + placeholder_for(new_names[match["name"]])

    return EMBEDDED_PART.sub(rename, text)
