"""Makes a categorical vocabulary's files: a value's id is its line, counted from zero."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import PurePath
from typing import Any

import polars as pl

from dj_assets.columnar import arrays
from dj_assets.columnar.spill import SpillBuffer
from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.coding import coding_for
from dj_assets.stages.vocabulary.counting import COMBINE_BYTES, SLICE_ROWS, read_counts, totals
from dj_assets.stages.vocabulary.files import DESCRIPTION, VocabularyFiles, column_file, description_bytes
from dj_assets.stages.vocabulary.lookup import Lookup, read_lines
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.blobs import BlobWriter, put_work_blob
from dj_assets.store.records import Result
from dj_resources.errors import UserError

Column = dict[str, Any]


def build(task: TaskContext, spec: VocabularySpec, summaries: Sequence[Result], kept: VocabularyFiles | None) -> None:
    """Ids go by count, descending, and then by the value's text, descending, as in tensorflow-transform."""
    coding, settings, width = coding_for(spec.modulus), spec.config, len(spec.columns)
    share = (0.75 if kept else 1) / min(task.compute.workers, width)
    if kept:
        check_fits(spec, kept.description(), "keep_ids", "Undo the change, or run once without keep_ids.", strict=True)
        known = Lookup(task, kept, task.memory // 4)

    def candidates(index: int) -> Iterator[pl.DataFrame]:
        for chunk in totals(task, shelf.take(index), share * 0.6):
            chunk = chunk.filter(chunk["count"] >= settings.min_count)
            chunk = pl.DataFrame({"count": chunk["count"], "order": coding.order(chunk["key"])})
            if kept:
                codes = coding.codes_of_lines(coding.lines(chunk["order"])).to_numpy()
                chunk = chunk.filter(known.find(codes[:, None], index)[:, 0] < 0)
            yield chunk

    def write_column(index: int) -> Column:
        old = kept.description()["columns"][index] if kept else None
        room = None if settings.max_size is None else settings.max_size - (old["values"] if old else 0)
        ranked = task.sort(candidates(index), ["count", "order"], share * 0.4, descending=True)
        lines = (coding.lines(part["order"]) for chunk in ranked for part in chunk.iter_slices(SLICE_ROWS))
        with BlobWriter(task.output) as file:
            if kept:
                _copy_lines(kept, column_file(index), file)
            added = _append(file, lines, room, old)
            blob = task.result.files[column_file(index)] = file.finish()
        grown = old and old | {"values": old["values"] + added, "size": old["size"] + added}
        return (grown or _new(spec, index, added)) | {"xxh3_128": PurePath(blob.path).name}

    with SpillBuffer(task.output.scratch(), min(task.memory // 8, COMBINE_BYTES)) as shelf:
        hands = [summaries[worker :: task.compute.workers] for worker in range(task.compute.workers)]
        task.compute.share_out(lambda hand: _deal(read_counts(task, hand), coding.first_keys(width), shelf), hands)
        _describe(task, spec.modulus, task.compute.share_out(write_column, range(width)))


def _deal(counts: Iterable[pl.DataFrame], first_keys: pl.Series, shelf: SpillBuffer) -> None:
    """Makes a pile for each column from frames that are in order of key. Small ones are joined on the way."""
    held: list[list[pl.DataFrame]] = [[] for _ in first_keys]
    size = 0.0
    for frame in chain(counts, [None]):
        if frame is not None:
            starts = [*frame["key"].search_sorted(first_keys, "left"), frame.height]
            for parts, (start, end) in zip(held, pairwise(starts), strict=True):
                parts.append(frame.slice(start, end - start))
            size += frame.estimated_size()
        if size > COMBINE_BYTES or (size and frame is None):
            for column, parts in enumerate(held):
                shelf.put(column, pl.concat(parts).rechunk())
                parts.clear()
            size = 0


def _copy_lines(source: VocabularyFiles, name: str, file: BlobWriter) -> None:
    """Ends with a newline even if the source does not, so that more can be added."""
    last = b"\n"
    with source.open(name) as original:
        while block := original.read(1 << 20):
            file.write(last := block)
    if not last.endswith(b"\n"):
        file.write(b"\n")


def _append(file: BlobWriter, lines: Iterable[pl.Series], room: int | None, old: Column | None) -> int:
    added = 0
    for chunk in lines:
        chunk = chunk if room is None else chunk.head(max(room - added, 0))
        if len(chunk) and not added and old:
            file.write(_placeholders(old))
        file.write(arrays.content((chunk + "\n").rechunk().to_arrow()))
        added += len(chunk)
    return added


def _placeholders(column: Column) -> bytes:
    """Reserved ids follow a first vocabulary's last line. Before it grows, they get lines that no value can spell."""
    reserved = {name: column[name] for name in ("unknown", "missing") if column[name] not in (None, -1)}
    are_last = column["size"] - 1 in reserved.values()
    return "".join(f"\\?{name}\n" for name in reserved if are_last).encode()


def _new(spec: VocabularySpec, index: int, values: int) -> Column:
    has_unknown, has_missing = spec.config.unknown == "next", coding_for(spec.modulus).has_missing
    return {
        "name": spec.columns[index],
        "file": column_file(index),
        "values": values,
        "unknown": values if has_unknown else -1,
        "missing": values + has_unknown if has_missing else None,
        "size": values + has_unknown + has_missing,
    }


def _describe(task: TaskContext, modulus: int | None, columns: list[Column]) -> None:
    if (largest := max(column["size"] for column in columns)) >= 2**31:
        raise UserError(f"a column has {largest:,} ids, and ids are 32-bit. Set min_count or max_size.")
    task.result.rows = sum(column["size"] for column in columns)
    description = {"kind": "categorical", "modulus": modulus, "columns": columns}
    task.result.files[DESCRIPTION] = put_work_blob(task.output, description_bytes(description))


def adopt(task: TaskContext, spec: VocabularySpec, frozen: VocabularyFiles) -> None:
    """Takes a published vocabulary, or the bare files that tensorflow-transform writes."""
    description = frozen.description() if DESCRIPTION in frozen.paths else None
    if description:
        check_fits(spec, description, "from", "Name another.")
    columns = []
    for index in range(len(spec.columns)):
        if (name := column_file(index)) not in frozen.paths:
            raise spec.error(f"{frozen.folder.locate(name)} is missing. Every column needs its file.", "from")
        with BlobWriter(task.output) as file:
            _copy_lines(frozen, name, file)
            blob = task.result.files[name] = file.finish()
        column = (
            description["columns"][index] if description else _new(spec, index, sum(map(len, read_lines(frozen, name))))
        )
        if column.setdefault("xxh3_128", PurePath(blob.path).name) != PurePath(blob.path).name:
            raise spec.error(f"{frozen.folder.locate(name)} was edited. Restore it, or delete {DESCRIPTION}.", "from")
        columns.append(column)
    _describe(task, description["modulus"] if description else spec.modulus, columns)


def check_fits(
    spec: VocabularySpec, description: dict[str, Any], setting: str, advice: str, strict: bool = False
) -> None:
    """The columns must be the same. So must the modulus and `unknown`, where the recipe gives them or if strict."""
    columns = description.get("columns", [])
    given = {"modulus", "unknown"} if strict else spec.config.model_fields_set
    theirs = {
        "columns": tuple(column["name"] for column in columns),
        "modulus": description.get("modulus"),
        "unknown": -1 if columns and columns[0]["unknown"] == -1 else "next",
    }
    ours = {"columns": spec.columns, "modulus": spec.modulus, "unknown": spec.config.unknown}
    for name in theirs:
        if (name == "columns" or name in given) and theirs[name] != ours[name]:
            raise spec.error(
                f"that vocabulary has {name} {theirs[name]}, and this recipe {ours[name]}. {advice}", setting
            )
