"""The columns that stages pass to one another, and how a row looks from outside."""

import json
from collections.abc import Collection

import polars as pl

PAIR_TEXT = pl.concat_str(pl.lit("Question: "), "query", pl.lit("\nAnswer: "), "response")


def _turn(role: str, column: str) -> pl.Expr:
    return pl.struct(role=pl.lit(role), content=column)


def has_pairs(columns: Collection[str]) -> bool:
    return "_passage" in columns


def as_json(rows: pl.DataFrame, hidden: Collection[str] = ("_file", "_draw")) -> pl.Series:
    """Each row as a JSON object: the source's other fields as they came, and then ours."""
    rows = with_chat_in_fields(rows)
    ours = {name: pl.col(name) for name in rows.columns if name not in ("_fields", "_value", *hidden)}
    if has_pairs(rows.columns):
        ours["messages"] = pl.concat_list(_turn("user", "query"), _turn("assistant", "response")).alias("messages")
    encoded = rows.select(pl.struct(*ours.values()).struct.json_encode()).to_series()
    if "_value" in rows.columns:  # It is JSON already, being a number for one filter and a word for another.
        encoded, ours["_value"] = encoded.str.strip_suffix("}") + ',"_value":' + rows["_value"] + "}", pl.col("_value")
    if "_fields" not in rows.columns:
        return encoded
    return merge_json_objects(rename_clashing_fields(rows["_fields"], ours), encoded)


def merge_json_objects(first: pl.Series, second: pl.Series) -> pl.Series:
    """JSON objects with the members of both. The second of each pair has some."""
    joined = first.str.strip_suffix("}") + "," + second.str.strip_prefix("{")
    return second.zip_with(first == "{}", joined).rechunk()


def with_chat_in_fields(rows: pl.DataFrame) -> pl.DataFrame:
    """Without `_chat` and `_media`, which only the stages and the shards know."""
    if "_chat" in rows.columns and (is_chat := rows["_chat"] != "").any():
        rows = rows.with_columns(
            _fields=merge_json_objects(rows["_fields"], rows["_chat"]).zip_with(is_chat, rows["_fields"])
        )
    return rows[[name for name in rows.columns if name not in ("_chat", "_media")]]


def rename_clashing_fields(fields: pl.Series, ours: Collection[str]) -> pl.Series:
    """A source's field that has the name of one of ours is renamed `source.<name>`, so that neither is lost."""

    def rename(text: str) -> str:
        found = json.loads(text)
        if found.keys().isdisjoint(ours):
            return text
        return json.dumps({f"source.{name}" if name in ours else name: value for name, value in found.items()})

    suspects = fields.str.contains_any([f'"{name}"' for name in ours])
    if not suspects.any():
        return fields
    return fields.clone().scatter(suspects.arg_true(), list(map(rename, fields.filter(suspects))))
