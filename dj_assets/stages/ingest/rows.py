"""Gives parsed records the columns that later stages expect, whatever format they came from."""

import numpy as np
import polars as pl
import polars_hash
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.io.nested_fields import rows_with
from dj_assets.io.records import Parsed
from dj_assets.recipe import SourceConfig
from dj_assets.rows.keys import escape_key
from dj_assets.stages.ingest.conversations import Malformed, read_conversation

MAX_ID_BYTES = 4096
TEXT, CHAT, MEDIA = "\0text", "\0chat", "\0media"
"""Columns in the making, under names that no field of a recipe has."""


def to_rows(parsed: Parsed, source: SourceConfig) -> None:
    """Sets aside the records that lack something. Adds `_draw`, and `_key` where the source has ids."""
    if source.id:
        _require(parsed, source.id)
        size = arrays.lengths(parsed.columns[source.id].cast(pa.large_string()))
        parsed.set_aside((size == 0) | (size > MAX_ID_BYTES), f'"{source.id}" is empty or over {MAX_ID_BYTES} bytes')
    if source.format == "criteo":
        rows = {name: parsed.columns[name] for name in ("label", "dense", "sparse")}
        matrices = [arrays.to_numpy(rows[name]).view(np.uint8) for name in ("dense", "sparse")]
        identity = pl.Series(arrays.row_bytes(np.hstack(matrices)))
    elif source.kind == "table":
        rows, identity = _table(parsed, source)
    elif any(pa.types.is_nested(column.type) for column in parsed.columns.values()):
        rows, identity = _arrays(parsed, source)
    else:
        rows, identity = _texts(parsed, source)
    if source.kind != "table" and parsed.fields is not None:
        rows["_fields"] = parsed.fields
    if source.id:
        identity = pl.Series(parsed.columns[source.id].cast(pa.large_string()))
        rows["_key"] = arrays.to_array(escape_key(identity))
    draw = identity.to_frame("identity").select(polars_hash.col("identity").nchash.xxh3_64()).to_series()
    parsed.columns, parsed.fields = rows | {"_draw": arrays.to_array(draw)}, None


def _require(parsed: Parsed, name: str, field: str | None = None) -> None:
    if parsed.columns[name].null_count:
        parsed.set_aside(
            pl.Series(parsed.columns[name]).is_null().to_numpy(), f'no field "{field or name}"', field or name
        )


def _texts(parsed: Parsed, source: SourceConfig) -> tuple[dict[str, pa.Array], pl.Series]:
    count, texts = len(parsed.line), [parsed.columns[name] for name in source.texts if not source.chat]
    if len(texts) > 1:
        parts = [pl.col(str(number)) for number in range(len(texts))]
        joined = pl.concat_str([part.replace("", None) for part in parts], separator="\n\n", ignore_nulls=True)
        frame = pl.DataFrame({str(number): pl.Series(text) for number, text in enumerate(texts)})
        texts = [arrays.to_array(frame.select(pl.when(pl.coalesce(parts).is_not_null()).then(joined)).to_series())]
    parsed.columns[TEXT] = texts[0] if texts else pa.nulls(count, pa.large_string())
    parsed.columns[CHAT] = arrays.empties(count, pa.large_string())
    if parsed.fields is None:
        parsed.fields = arrays.strings(np.arange(count + 1) * 2, b"{}" * count)
    if parsed.columns[TEXT].null_count and not source.text:
        _conversations(parsed, parsed.fields)
        _let_media_lack_text(parsed, source)
    _require(parsed, TEXT, "messages" if source.chat else source.text_field)
    media = parsed.columns.get(MEDIA) or arrays.empties(len(parsed.line), arrays.BINARY)
    identity = pl.Series(parsed.columns[TEXT])
    if MEDIA in parsed.columns:  # Images without a caption would all fall in one split.
        identity = (identity.cast(pl.Binary) + pl.Series(media)).zip_with(identity == "", identity.cast(pl.Binary))
    return {"text": parsed.columns[TEXT], "_chat": parsed.columns[CHAT], "_media": media}, identity


def _let_media_lack_text(parsed: Parsed, source: SourceConfig) -> None:
    """Where they are in a tar, or the recipe names them. Otherwise a text under another name is likelier."""
    has_media = (
        arrays.lengths(parsed.columns[MEDIA]) > 0 if MEDIA in parsed.columns else np.zeros(len(parsed.line), bool)
    )
    has_media[rows_with(parsed.fields, source.media or ())] = True
    if has_media.any() and not source.chat:
        texts = pl.Series(parsed.columns[TEXT])
        parsed.columns[TEXT] = arrays.to_array(texts.fill_null("").zip_with(pl.Series(has_media), texts))


def _conversations(parsed: Parsed, fields: pa.Array) -> None:
    """A row without a text may be one."""
    texts, chats, others, faults = parsed.columns[TEXT].to_pylist(), [""] * len(fields), fields.to_pylist(), {}
    for row in (row for row, text in enumerate(texts) if text is None):
        try:
            if found := read_conversation(others[row]):
                texts[row], chats[row], others[row] = found
        except Malformed as error:
            faults[row] = str(error)
    made = (arrays.to_array(pl.Series(values, dtype=pl.String)) for values in (texts, chats, others))
    parsed.columns[TEXT], parsed.columns[CHAT], parsed.fields = made
    parsed.set_aside_each(faults)


def _arrays(parsed: Parsed, source: SourceConfig) -> tuple[dict[str, pa.Array], pl.Series]:
    names = [name for name in parsed.columns if name != source.id]
    for name in names:
        _require(parsed, name)
        if parsed.columns[name].flatten().null_count:
            holes = pl.Series(parsed.columns[name]).cast(pl.List(pl.Float64)).list.contains(None)
            parsed.set_aside(holes.to_numpy(), f'"{name}" has a null in it')
    bounds, values = arrays.as_lists(parsed.columns[names[0]])
    return {name: parsed.columns[name] for name in names}, pl.Series(arrays.binary(bounds * values.itemsize, values))


def _table(parsed: Parsed, source: SourceConfig) -> tuple[dict[str, pa.Array], pl.Series]:
    numeric = [name for name in source.columns if name not in source.categorical]
    for name in numeric:
        given = pl.Series(parsed.columns[name])
        if given.dtype == pl.String:
            given = given.str.strip_chars().replace({"": None, "true": "1", "false": "0"})
        number = given.cast(pl.Float64, strict=False)
        parsed.columns[f"{name}\0number"] = number.to_arrow()  # Beside the original, which may be the id.
        parsed.set_aside((number.is_null() & given.is_not_null()).to_numpy(), f'"{name}" is not a number')
    count = len(parsed.line)
    numbers = np.full((count, 1 + len(source.numeric)), np.nan)
    for index, name in enumerate(numeric, start=0 if source.label else 1):
        numbers[:, index] = pl.Series(parsed.columns[f"{name}\0number"]).fill_null(np.nan).to_numpy()
    # An empty string is a missing value, and so is NaN, which is how pandas writes one.
    values = {name: pl.Series(parsed.columns[name]) for name in source.categorical}
    categories = pl.DataFrame(values).fill_nan(None).cast(pl.String).fill_null("")
    by_row = np.arange(count * categories.width).reshape(categories.width, count).T.ravel()
    flat = pl.concat(categories.get_columns()).gather(by_row).to_arrow()
    rows = {"label": arrays.from_numpy(numbers[:, 0].astype(np.float32))}
    if source.numeric:
        rows["dense"] = arrays.from_numpy(numbers[:, 1:])
    rows["sparse"] = pa.FixedSizeListArray.from_arrays(flat, categories.width)
    joined = categories.select(pl.concat_str(pl.all(), separator="\0").cast(pl.Binary)).to_series()
    return rows, pl.Series(arrays.row_bytes(numbers)) + joined
