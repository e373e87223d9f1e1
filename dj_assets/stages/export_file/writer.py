"""Rows as the source had them, with nothing of ours added: JSON Lines, a JSON array, or Parquet."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from dj_assets.columnar import arrays
from dj_assets.engine.file_order import in_file_order
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import Step
from dj_assets.engine.task import TaskContext
from dj_assets.rows.serialize import as_json, has_pairs, with_chat_in_fields


def write_drafts(task: TaskContext, step: Step, suffix: str) -> list[Path]:
    """Each holds as many rows as fit in `export.shard_size` as JSON Lines, and always one."""
    text = step.recipe_file.recipe.source(step.name).text_field

    def read(piece: Piece) -> Iterator[pl.DataFrame]:
        return map(arrays.to_frame, task.read(task.context.results.require(step.upstream, piece).table()))

    def encode(rows: pl.DataFrame) -> pl.Series:
        if "text" not in rows.columns:
            raise step.recipe_file.error(
                "these rows are arrays. Use export.formats.", "datasets", step.name, "export", "file"
            )
        if has_pairs(rows.columns):
            return as_json(rows.select("query", "response", "_fields")) + "\n"
        fields = with_chat_in_fields(rows)["_fields"]
        lines = as_json(rows.select(pl.col("text").alias(text), fields))
        return (fields.zip_with(rows["_chat"] != "", lines) if "_chat" in rows.columns else lines) + "\n"

    lines = task.compute.map(encode, in_file_order(task.context.sources, step.name, read))
    drafts = _cut(task, lines, step.dataset.export.shard_size or 2**62)
    if suffix == ".json":
        return [_as_array(draft, task.draft()) for draft in drafts]
    if suffix == ".parquet":
        try:
            return _as_parquet(task, drafts, text)
        except pl.exceptions.PolarsError as error:
            cause = str(error).partition("\n")[0][:200]
            message = (
                f"a field has values that Parquet cannot be given, such as NaN or mixed types ({cause}). Use .jsonl."
            )
            raise step.recipe_file.error(message, "datasets", step.name, "export", "file") from None
    return drafts


def _cut(task: TaskContext, chunks: Iterable[pl.Series], limit: int) -> list[Path]:
    drafts = [task.draft()]
    file = task.enter_context(drafts[-1].open("wb"))
    for lines in chunks:
        rest = lines.rechunk().to_arrow()
        while len(rest):
            bounds = arrays.offsets(rest)
            fit = max(int(np.searchsorted(bounds, bounds[0] + limit - file.tell(), "right")) - 1, int(not file.tell()))
            file.write(arrays.content(rest[:fit]).data)
            if len(rest := rest[fit:]):
                file.close()
                drafts.append(task.draft())
                file = task.enter_context(drafts[-1].open("wb"))
    file.close()
    return drafts


def _as_array(lines: Path, array: Path) -> Path:
    with lines.open("rb") as source, array.open("wb") as target:
        target.write(b"[")
        left = lines.stat().st_size - 1
        while left > 0:
            left -= len(block := source.read(min(left, 1 << 20)))
            target.write(block.replace(b"\n", b",\n"))
        target.write(b"]\n")
    lines.unlink()
    return array


def _as_parquet(task: TaskContext, drafts: list[Path], text: str) -> list[Path]:
    files = [task.draft() for _ in drafts]
    if not drafts[0].stat().st_size:
        pl.DataFrame(schema={text: pl.String}).write_parquet(files[0])
        return files
    # Opened here, because Polars would read brackets in a path as a pattern.
    schemas = []
    for draft in drafts:
        with draft.open("rb") as lines:
            schemas.append(pl.DataFrame(schema=pl.scan_ndjson(lines, infer_schema_length=None).collect_schema()))
    schema = {name: _portable(kind) for name, kind in pl.concat(schemas, how="diagonal_relaxed").schema.items()}
    for draft, file in zip(drafts, files, strict=True):
        with draft.open("rb") as lines:
            pl.scan_ndjson(lines, schema=schema).sink_parquet(file)
    return files


def _portable(kind: Any) -> Any:
    """Other readers know no integer past 64 bits, and Parquet no struct without fields. Text holds both."""
    if isinstance(kind, pl.Struct) and kind.fields:
        return pl.Struct({field.name: _portable(field.dtype) for field in kind.fields})
    if isinstance(kind, pl.List):
        return pl.List(_portable(kind.inner))
    return pl.String if isinstance(kind, pl.Struct | pl.Int128 | pl.UInt128) else kind
