"""Splits documents into chunks, with the library semantic-text-splitter."""

from functools import partial

import polars as pl
import pyarrow as pa
from semantic_text_splitter import MarkdownSplitter, TextSplitter
from tokenizers import Tokenizer

from dj_assets.columnar import arrays
from dj_assets.engine.long_texts import with_room_for_texts
from dj_assets.engine.pieces import Piece
from dj_assets.engine.row_locations import locate_in_batch
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.rows.chats import first_dialogue
from dj_assets.stages.map.children import ChildWriter
from dj_assets.stages.map.config import Chunk

Splitter = TextSplitter | MarkdownSplitter


def make_splitter(config: Chunk, tokenizer: Tokenizer | None) -> Splitter:
    splitter_class = MarkdownSplitter if config.markdown else TextSplitter
    if tokenizer is None:
        return splitter_class(config.capacity, config.overlap)
    return splitter_class.from_huggingface_tokenizer_str(tokenizer.to_str(), config.capacity, config.overlap)


def write_chunks(task: TaskContext, step: PieceStep, piece: Piece, splitter: Splitter) -> None:
    def only_documents(batch: pa.RecordBatch) -> pa.RecordBatch:
        index = first_dialogue(batch)
        if index is not None:
            location = locate_in_batch(task.context, step, piece, batch, index)
            cause = f"{location} is a conversation or a QA pair, which cannot be split."
            raise step.error(f"{cause} Put such rows in a dataset of their own.", *step.place)
        return batch

    writer = ChildWriter(task, task.context.results.require(step.upstream, piece).table())
    batches = with_room_for_texts(task, step.text_batches(task, piece), piece, "chunk")
    for batch, chunks in task.map(partial(_split_batch, splitter), map(only_documents, batches)):
        writer.start_batch(batch)
        writer.write(batch, chunks)
    writer.finish()


def split_rows(splitter: Splitter, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return a copy of each row for each of its chunks, with that as its text."""
    _, chunks = _split_batch(splitter, batch)
    copies = batch.take(arrays.from_numpy(chunks["parent"].to_numpy()))
    return arrays.with_columns(copies, text=arrays.to_array(chunks["text"]))


def _split_batch(splitter: Splitter, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pl.DataFrame]:
    """Return the batch with its chunks. A text with nothing but white space is one chunk, so that no row is lost."""
    texts = batch["text"].to_pylist()
    chunks = [splitter.chunks(text) or [text] for text in texts]
    frame = pl.DataFrame({"text": chunks}, schema={"text": pl.List(pl.String)}).with_row_index("parent")
    return batch, frame.with_columns(number=pl.int_ranges(pl.col("text").list.len())).explode("text", "number")
