"""Gives parsed records the columns that later stages expect, whatever format they came from.

A row's *identity* is its id, or else its content. The hash of the identity is the column `_draw`, which decides the
row's split, so that equal rows fall in the same split. A record that is rejected here is set aside, with the reason.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
import polars_hash
import pyarrow as pa
import xxhash

from dj_assets.columnar import arrays
from dj_assets.io.conversations.reading import read_conversation
from dj_assets.io.conversations.values import BadConversation
from dj_assets.io.nested_fields import rows_that_may_have
from dj_assets.io.notices import Notice, NoticeKind
from dj_assets.io.records import ParsedRecords
from dj_assets.recipe import SourceConfig
from dj_assets.rows.joined_texts import join_texts
from dj_assets.rows.keys import escape_key
from dj_assets.rows.schema import list_array_name
from dj_assets.stages.ingest.table_lists import read_lists, reject_bad_lists
from dj_assets.stages.ingest.table_values import read_numbers, unify_category

MAX_ID_BYTES = 4096
FEW_ROWS = 100
"""Python hashes this many rows in less time than it takes to call Polars."""

# Columns that are being built are kept among the records' own, so that rejecting a record removes it from them too.
# The NUL sets their names apart from any field that a recipe names.
TEXT = "\0text"
TEXTS = "\0texts"
CHAT = "\0chat"
CHAT_IDENTITY = "\0chat identity"
MEDIA = "\0media"


class _Content(NamedTuple):
    columns: dict[str, pa.Array]
    identity: pl.Series
    """Each row's content as one value."""


def convert_to_rows(records: ParsedRecords, source: SourceConfig) -> None:
    """Replace the records' columns with those of rows, and reject the records that cannot become one.

    The rows get `_key` here only if the source has ids.
    """
    if source.id:
        _reject_bad_ids(records, source.id)
    columns, identity = _build_content(records, source)
    if source.keeps_other_fields and records.other_fields is not None:
        columns["_fields"] = records.other_fields
    elif source.keeps_other_fields and source.kind == "table":  # This file has none of the fields, and others may.
        columns["_fields"] = _empty_objects(records.count)
    if source.id:
        identity = pl.Series(records.columns[source.id].cast(pa.large_string()))
        columns["_key"] = arrays.to_array(escape_key(identity))
    columns["_draw"] = _hash_identities(identity)
    records.columns = columns
    records.other_fields = None


def _hash_identities(identity: pl.Series) -> pa.Array:
    if 0 < len(identity) <= FEW_ROWS and not identity.has_nulls():
        hashes = [xxhash.xxh3_64_intdigest(value) for value in arrays.value_views(arrays.to_array(identity))]
        return arrays.from_numpy(np.array(hashes, np.uint64))
    return arrays.to_array(arrays.evaluate(_draw_expression(), identity.alias("identity")))


@cache
def _draw_expression() -> pl.Expr:
    return polars_hash.col("identity").nchash.xxh3_64()


def _build_content(records: ParsedRecords, source: SourceConfig) -> _Content:
    if source.format == "criteo":
        return _criteo_content(records)
    if source.kind == "table":
        return _table_content(records, source)
    if source.arrays or any(pa.types.is_nested(column.type) for column in records.columns.values()):
        return _array_content(records, source)
    return _text_content(records, source)


def _reject_bad_ids(records: ParsedRecords, id_field: str) -> None:
    _reject_nulls(records, id_field, id_field)
    sizes = arrays.lengths(records.columns[id_field].cast(pa.large_string()))
    records.reject((sizes == 0) | (sizes > MAX_ID_BYTES), f'"{id_field}" is empty or over {MAX_ID_BYTES} bytes')


def _reject_nulls(records: ParsedRecords, column: str, field: str) -> None:
    """Reject the records that have a null in `column`, for lacking `field`."""
    if records.columns[column].null_count:
        is_null = pl.Series(records.columns[column]).is_null().to_numpy()
        records.reject(is_null, f'no field "{field}"', missing_field=field)


def _text_content(records: ParsedRecords, source: SourceConfig) -> _Content:
    """Build the columns of documents and conversations."""
    if source.chat:
        records.columns[TEXT] = pa.nulls(records.count, pa.large_string())
    elif len(source.texts) == 1:
        records.columns[TEXT] = records.columns[source.text_field]
    else:
        joined, lengths = join_texts([pl.Series(records.columns[name]) for name in source.texts])
        records.columns[TEXT] = arrays.to_array(joined)
        records.columns[TEXTS] = arrays.to_array(lengths)
    records.columns[CHAT] = arrays.empty_values(records.count, pa.large_string())
    if records.other_fields is None:
        records.other_fields = _empty_objects(records.count)
    if records.columns[TEXT].null_count and not source.text:
        _read_conversations(records, records.other_fields, takes_prompts=source.chat == "prompts")
        if not source.chat:
            _give_media_an_empty_text(records, source)
    _reject_nulls(records, TEXT, "messages" if source.chat else source.text_field)

    identity = pl.Series(records.columns[TEXT])
    if CHAT_IDENTITY in records.columns:
        identity = pl.Series(records.columns[CHAT_IDENTITY]).fill_null(identity)
    if source.media and MEDIA not in records.columns:
        # A row without a text is known by its other fields, which name its media.
        identity = pl.Series(records.other_fields).zip_with(identity == "", identity)
    if MEDIA in records.columns:
        media = records.columns[MEDIA]
        # A row without a text is known by its media, or all images without a caption would fall in one split.
        text_bytes = identity.cast(pl.Binary)
        identity = (text_bytes + pl.Series(media)).zip_with(identity == "", text_bytes)
    else:
        media = arrays.empty_values(records.count, arrays.BINARY)
    columns = {"text": records.columns[TEXT], "_chat": records.columns[CHAT], "_media": media}
    if TEXTS in records.columns:
        columns["_texts"] = records.columns[TEXTS]
    return _Content(columns, identity)


def _empty_objects(count: int) -> pa.Array:
    empty = b"{}"
    return arrays.strings_from_buffer(np.arange(count + 1) * len(empty), empty * count)


def _read_conversations(records: ParsedRecords, other_fields: pa.Array, takes_prompts: bool) -> None:
    """Try to read each record that has no text as a conversation."""
    texts = records.columns[TEXT].to_pylist()
    chats = [""] * records.count
    identities: list[str | None] = [None] * records.count
    fields = other_fields.to_pylist()
    reason_by_index = {}
    for index, text in enumerate(texts):
        if text is not None:
            continue
        try:
            conversation = read_conversation(fields[index], is_padded=records.is_padded, takes_prompts=takes_prompts)
        except BadConversation as error:
            reason_by_index[index] = str(error)
            continue
        if conversation is None:
            continue
        texts[index], chats[index], fields[index], identities[index], unknown_role, had_lone_surrogate = conversation
        line = int(records.record_lines[index])
        if unknown_role:
            records.notices.append(Notice(line, NoticeKind.UNKNOWN_ROLE, example=unknown_role))
        if had_lone_surrogate:
            records.notices.append(Notice(line, NoticeKind.LONE_SURROGATE))
    records.columns[TEXT] = _string_array(texts)
    records.columns[CHAT] = _string_array(chats)
    records.columns[CHAT_IDENTITY] = _string_array(identities)
    records.other_fields = _string_array(fields)
    records.reject_each(reason_by_index)


def _string_array(values: Sequence[str | None]) -> pa.Array:
    return arrays.to_array(pl.Series(values, dtype=pl.String))


def _give_media_an_empty_text(records: ParsedRecords, source: SourceConfig) -> None:
    """Let a record lack a text if it embeds media, or has a field that `source.media` names.

    One of the default media fields is not enough: such a record more likely has its text under another name.
    """
    has_media = np.zeros(records.count, bool)
    if MEDIA in records.columns:
        has_media = arrays.lengths(records.columns[MEDIA]) > 0
    has_media[rows_that_may_have(records.other_fields, source.media or ())] = True
    if has_media.any():
        texts = pl.Series(records.columns[TEXT])
        records.columns[TEXT] = arrays.to_array(texts.fill_null("").zip_with(pl.Series(has_media), texts))


def _array_content(records: ParsedRecords, source: SourceConfig) -> _Content:
    """Build the columns of rows that are lists of numbers, such as tokens. The first list is the identity."""
    names = [name for name in records.columns if name != source.id]
    if records.count == 0:
        return _Content({}, pl.Series([], dtype=pl.Binary))
    for name in names:
        _reject_nulls(records, name, name)
        if records.columns[name].flatten().null_count:
            has_null = pl.Series(records.columns[name]).cast(pl.List(pl.Float64)).list.contains(None)
            records.reject(has_null.to_numpy(), f'"{name}" has a null in it')
    offsets, values = arrays.offsets_and_values(records.columns[names[0]])
    identity = pl.Series(arrays.binary_from_buffer(offsets * values.itemsize, values))
    return _Content({name: records.columns[name] for name in names}, identity)


def _criteo_content(records: ParsedRecords) -> _Content:
    """Take the columns of Criteo's click logs, which their reader has built. The features are the identity."""
    columns = {name: records.columns[name] for name in ("label", "dense", "sparse")}
    features = [arrays.to_numpy(columns[name]).view(np.uint64) for name in ("dense", "sparse")]
    return _Content(columns, pl.Series(arrays.row_bytes(np.hstack(features))))


def _table_content(records: ParsedRecords, source: SourceConfig) -> _Content:
    """Build a table's `label`, `dense` (its numeric columns), `sparse` (its categorical columns) and its lists."""
    reject_bad_lists(records, source)
    numbers = read_numbers(records, source)
    with np.errstate(over="ignore"):  # `read_numbers` has added a notice of such labels.
        columns = {"label": arrays.from_numpy(numbers[:, 0].astype(np.float32))}
    if source.numeric:
        columns["dense"] = arrays.from_numpy(numbers[:, 1:])
    identity = pl.Series(arrays.row_bytes(numbers))
    if source.categorical:
        columns["sparse"], category_bytes = _categories(records, source)
        identity += category_bytes
    for name in source.categorical_lists:
        lists = read_lists(records, name, source)
        columns[list_array_name(name)] = lists
        identity += ("\0" + pl.Series(lists).list.join("\x1f")).cast(pl.Binary)
    return _Content(columns, identity)


def _categories(records: ParsedRecords, source: SourceConfig) -> tuple[pa.Array, pl.Series]:
    """Return the column `sparse`, and what the categories add to each row's identity."""
    # An empty string is a missing category, and so is NaN, which is how pandas writes one.
    written = pl.DataFrame({name: pl.Series(records.columns[name]) for name in source.categorical})
    written = written.fill_nan(None).cast(pl.String).fill_null("")
    categories = [unify_category(records, column, source) for column in written.get_columns()]
    row_major_order = np.arange(records.count * written.width).reshape(written.width, records.count).T.ravel()
    flat_categories = pl.concat(categories).gather(row_major_order).to_arrow()
    sparse = pa.FixedSizeListArray.from_arrays(flat_categories, written.width)

    # The identity has the categories as they are written, so that rows stay in the splits that earlier releases chose.
    return sparse, written.select(pl.concat_str(pl.all(), separator="\0").cast(pl.Binary)).to_series()
