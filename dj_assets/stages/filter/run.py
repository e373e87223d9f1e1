"""Takes one piece, a part that the source is cut into, through all of a dataset's cleaners and filters.

The piece's rows are read once. The cleaners and filters come grouped into passes, each of which stores a table: the
cleaned rows, or a filter's measurements, called signals. A table that an earlier run stored is read beside the rows,
and not computed again. A row that a filter drops is set aside in the table `rejects`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from dj_assets.engine.image_cache import ImageCache
from dj_assets.engine.rejects import RejectWriter
from dj_assets.engine.task import TaskContext
from dj_assets.rows.schema import RowSchema
from dj_assets.stages.filter.batch import filter_batch
from dj_assets.stages.filter.passes import CleaningPass, MeasuringPass, Pass
from dj_assets.store.records import Table
from dj_assets.store.tables import EditWriter, RowCursor, SubsetWriter, TableWriter

BatchWithStored = tuple[pa.RecordBatch, list[pa.RecordBatch | None]]
"""A batch of rows, and the same rows of each pass's stored table. A pass that has no stored table has None."""


def run_rules(
    task: TaskContext,
    passes: Sequence[Pass],
    input_rows: Table,
    batches: Iterable[pa.RecordBatch],
    schema: RowSchema,
    image_cache: ImageCache,
) -> None:
    """Write the kept rows, the rejects and the counts of a piece. `batches` has the rows of `input_rows`."""
    if not input_rows.rows:
        return
    tables = [rule_pass.load(task.output, input_rows) for rule_pass in passes]
    cleaned_writers: dict[int, EditWriter] = {}
    signal_writers: dict[int, TableWriter] = {}
    for pass_index, rule_pass in enumerate(passes):
        if tables[pass_index] is not None and not _may_measure_more(rule_pass):
            continue
        if isinstance(rule_pass, CleaningPass):
            cleaned_writers[pass_index] = task.enter_context(EditWriter(task.output))
        else:
            signal_writers[pass_index] = task.enter_context(TableWriter(task.output))

    kept_writer = SubsetWriter(task.output)
    reject_writer = RejectWriter(task, input_rows)
    counts = Counter[str]()
    work = _with_stored_tables(task, batches, tables)
    for filtered in task.map(lambda batch: filter_batch(passes, *batch, schema, image_cache), work):
        for pass_index, cleaned_writer in cleaned_writers.items():
            cleaned_writer.add_edits(filtered.edits[pass_index], filtered.pass_tables[pass_index])
        for pass_index, writer in signal_writers.items():
            writer.write(filtered.pass_tables[pass_index])
        kept_writer.write(filtered.rows, filtered.is_kept)
        reject_writer.write(filtered.input_rows, ~filtered.is_kept, filtered.rejects_in_order())
        counts += filtered.counts
    reject_writer.finish()
    image_cache.save()

    new_tables = {pass_index: writer.finish() for pass_index, writer in signal_writers.items()}
    new_tables |= {pass_index: writer.finish_over(input_rows) for pass_index, writer in cleaned_writers.items()}

    # The kept rows are stored as a subset of the last cleaned table, so that they are not copied.
    cleaned_rows = input_rows
    for pass_index, rule_pass in enumerate(passes):
        table = tables[pass_index]
        if pass_index in new_tables:
            table = new_tables[pass_index]
            rule_pass.save(task.output, input_rows, table)
        if isinstance(rule_pass, CleaningPass):
            assert table is not None
            cleaned_rows = table
    task.result.tables["rows"] = kept_writer.finish(cleaned_rows)
    task.result.facts = counts


def _may_measure_more(rule_pass: Pass) -> bool:
    """Return whether a pass may add to its stored table.

    A costly filter skips the rows that are dropped before it, so its stored signals may lack rows that reach it.
    """
    return isinstance(rule_pass, MeasuringPass) and rule_pass.filter.as_filter.costly


def _with_stored_tables(
    task: TaskContext, batches: Iterable[pa.RecordBatch], tables: Sequence[Table | None]
) -> Iterator[BatchWithStored]:
    cursors = [RowCursor(task.read(table)) if table else None for table in tables]
    for batch in batches:
        yield batch, [cursor.take(len(batch)) if cursor else None for cursor in cursors]
