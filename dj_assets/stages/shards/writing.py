"""Writes the rows of one piece, a part that the source is cut into, to its shards in a single pass.

The rows are shuffled and sorted into groups if the settings say so. They are then shared out between the splits, made
into samples, encoded as tar members, and written. The shards do not depend on where the batches happen to end.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.rebatch import in_multiples
from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.rows.chats import decode_chat
from dj_assets.rows.layout import describe_layout, without_kept_columns
from dj_assets.rows.media import CHAT_FORMS, has_required_media, sample_form, unpack_parts
from dj_assets.rows.schema import RowSchema
from dj_assets.rows.splits import Splitter
from dj_assets.stages.shards import tar
from dj_assets.stages.shards.grouping import Group, in_groups
from dj_assets.stages.shards.ordering import shuffle
from dj_assets.stages.shards.packing import pack_sequences
from dj_assets.stages.shards.samples import array_names, block_samples, row_samples
from dj_assets.stages.shards.spec import ShardsSpec
from dj_assets.stages.shards.split_writer import SplitWriter

SplitBatch = tuple[str, pa.RecordBatch]
"""The name of a split, and some of its rows."""
CountsBySplit = dict[str, Counter[str]]

MIN_SAMPLE_BYTES = 2 * tar.BLOCK
"""The bytes that the shortest sample takes in a tar: a header, and one block of content."""


def write_shards(
    task: TaskContext,
    spec: ShardsSpec,
    piece: Piece,
    schema: RowSchema,
    batches: Iterable[pa.RecordBatch],
    splitter: Splitter,
) -> None:
    """Write the shards for one piece's rows, and give the task's result their `ShardFacts`."""
    writer = PieceWriter(task, spec, schema, splitter)
    as_published = partial(without_kept_columns, schema=schema)
    if spec.config.group_by:
        for group, group_batches in in_groups(task, spec, piece, schema, batches):
            writer.write(map(as_published, group_batches), group)
    elif spec.config.shuffle_seed is not None:
        writer.write(shuffle(task, map(as_published, batches), spec.config.shuffle_seed))
    else:
        writer.write(map(as_published, batches))
    writer.finish()


class PieceWriter:
    """Writes one piece, and on the way gathers its `ShardFacts`: the list of shards, the counts and the layout."""

    def __init__(self, task: TaskContext, spec: ShardsSpec, schema: RowSchema, splitter: Splitter) -> None:
        self._task = task
        self._spec = spec
        self._schema = schema
        self._splitter = splitter
        self._counts_by_split: CountsBySplit = defaultdict(Counter)
        self._counts_by_group: dict[str, CountsBySplit] = {}
        self._facts = ShardFacts(shards=[], splits=self._counts_by_split)
        self._sample_forms: set[str] = set()
        self._media_part_names: set[str] = set()
        self._has_required_media = False
        self._has_many_turns = False

    def write(self, batches: Iterable[pa.RecordBatch], group: Group | None = None) -> None:
        """Write all rows of the piece, or of one of its groups, and close their shards."""
        counts_by_split: CountsBySplit = defaultdict(Counter)
        split_batches = self._cut_at_samples(self._split_and_count(batches, counts_by_split))
        writers: dict[str, SplitWriter] = {}
        for split, samples in self._task.map(self._encode, split_batches):
            if split not in writers:
                writers[split] = SplitWriter(self._task, self._spec, split, group)
            writers[split].write(samples)
            counts_by_split[split].update(samples=len(samples.keys), bytes=samples.content_bytes)
            self._facts["parts"] = samples.parts

        for split in sorted(writers):
            self._facts["shards"] += writers[split].finish()
        for split, counts in counts_by_split.items():
            self._counts_by_split[split].update(counts)
        if group:
            self._counts_by_group.setdefault(group.name, {}).update(counts_by_split)

    def finish(self) -> None:
        if self._counts_by_group:
            self._facts["groups"] = self._counts_by_group
        if self._media_part_names:
            self._facts["media"] = sorted(self._media_part_names)
            self._facts["forms"] = sorted(self._sample_forms)
            if self._sample_forms & CHAT_FORMS:
                self._facts["has_many_turns"] = self._has_many_turns
            if not self._has_required_media:
                self._facts["has_inferred_media"] = True
        self._task.result.facts = self._facts
        self._task.result.rows = sum(counts["rows"] for counts in self._counts_by_split.values())

    def _split_and_count(
        self, batches: Iterable[pa.RecordBatch], counts_by_split: CountsBySplit
    ) -> Iterator[SplitBatch]:
        for batch in batches:
            if "layout" not in self._facts:
                self._spec.check_arrays(array_names(batch))
                self._facts["layout"] = describe_layout(batch.schema)
            if arrays.has_content(batch, "_media"):
                batch = self._admit_media(batch)
            for split, rows in self._splitter.split(batch):
                counts_by_split[split].update(self._count(rows))
                yield split, rows

    def _count(self, rows: pa.RecordBatch) -> dict[str, int]:
        counts = {"rows": rows.num_rows, "samples": 0}  # The samples may stay 0, if packing finds no tokens.
        if "tokens" in rows.schema.names:
            counts["tokens"] = len(rows["tokens"].flatten())
        return counts

    def _admit_media(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return the rows as they go into shards: without their media, if those were inferred and have no place."""
        if has_required_media(arrays.value_views(batch["_media"])):
            self._spec.check_media()
            self._has_required_media = True
        if not self._spec.joining_setting:
            return batch
        self._facts["omits_media"] = True
        return arrays.with_empty_values(batch, "_media")

    def _cut_at_samples(self, split_batches: Iterable[SplitBatch]) -> Iterator[SplitBatch]:
        """Yield batches that each hold the rows of whole samples, and are small enough to encode at once."""
        spec = self._spec
        split_batches = self._pack(split_batches)
        if spec.rows_per_sample:
            split_batches = in_multiples(split_batches, spec.rows_per_sample)
        # Headers and padding make a batch of short rows many times larger.
        max_samples = self._task.compute.batch_bytes // MIN_SAMPLE_BYTES
        max_rows = max_samples * (spec.rows_per_sample or 1)
        for split, batch in split_batches:
            for start in range(0, batch.num_rows, max_rows):
                yield split, batch.slice(start, max_rows)

    def _pack(self, split_batches: Iterable[SplitBatch]) -> Iterable[SplitBatch]:
        length = self._spec.config.pack
        return pack_sequences(split_batches, length) if length else split_batches

    def _encode(self, split_batch: SplitBatch) -> tuple[str, tar.Packed]:
        """Turn rows into a stretch of tar archive. Several threads call this at once."""
        split, batch = split_batch
        if self._spec.rows_per_sample:
            samples = block_samples(batch, self._schema, self._spec.rows_per_sample, lists_keys=self._spec.has_ids)
        else:
            samples = row_samples(batch, self._schema)
        packed = tar.pack(samples.keys, samples.parts)
        if not arrays.has_content(batch, "_media"):
            self._sample_forms.add("text")
            return split, packed

        media = [unpack_parts(value) for value in arrays.value_views(batch["_media"])]
        has_text = arrays.lengths(batch["text"]) > 0
        is_chat = arrays.lengths(batch["_chat"]) > 0
        self._sample_forms.update(map(sample_form, media, has_text, is_chat))
        self._media_part_names.update(*media)
        if not self._has_many_turns and any(map(_has_many_turns, batch["_chat"].to_pylist(), media)):
            self._has_many_turns = True
        return split, tar.with_media(packed, media)


def _has_many_turns(chat: str, media: Mapping[str, memoryview]) -> bool:
    """Return whether a row is a conversation about one image or video that is more than a question and its answer."""
    if not chat or sample_form(media, has_text=True, is_chat=True) not in CHAT_FORMS:
        return False
    roles = [message["role"] for message in decode_chat(chat).messages]
    return roles not in (["user", "assistant"], ["assistant"])
