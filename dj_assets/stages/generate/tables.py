"""Turns stored replies into the tables `rows` and `rejects`. A new row has all that its parent had."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.derived_rows import DerivedRowWriter
from dj_assets.engine.task import TaskContext
from dj_assets.fields.editing import set_fields, to_json
from dj_assets.rows.chats import encode_chat
from dj_assets.rows.joined_texts import as_one_text
from dj_assets.rows.schema import CHAT_FIELDS, PAIR_COLUMNS
from dj_assets.rows.serialize import PAIR_TEXT, rename_clashing_fields
from dj_assets.stages.generate.conversations import assistant_turn
from dj_assets.stages.generate.facts import CHILD_SUFFIX, CUT_OFF, PARENT_FIELD, GenerateFacts
from dj_assets.stages.generate.generator import Outcome, RowGenerator
from dj_assets.stages.generate.prompts import RowPrompt
from dj_assets.store.records import Table

REPLIES_AT_ONCE = 512
"""Replies can be far larger than their rows, so a batch is worked on in slices of about this many."""
MADE_SCHEMA = {"parent": pl.Int64, "suffix": pl.String, "content": pl.String, "_chat": pl.String}
"""`parent` is an index into the batch. `content` is a text, or the JSON of a field."""
REJECT_SCHEMA = {"parent": pl.Int64, "suffix": pl.String, "_reason": pl.String, "_reply": pl.String}

Record = tuple[int, str, str, str]


class GeneratedRowWriter:
    """Writes the result of one piece, whose replies have all come."""

    def __init__(self, task: TaskContext, generator: RowGenerator, parent_table: Table) -> None:
        self._rows = DerivedRowWriter(task, parent_table)
        self._rejects = DerivedRowWriter(task, parent_table, "rejects")
        self._generator = generator
        self._config = generator.config
        self._facts = GenerateFacts(usable=0, unusable=0, cut_off=0)
        task.result.facts = self._facts

    def write(self, batches: Iterable[pa.RecordBatch]) -> None:
        slice_rows = max(REPLIES_AT_ONCE // self._config.samples, 1)
        for batch in batches:
            for start in range(0, batch.num_rows, slice_rows):
                self._write_slice(batch.slice(start, slice_rows))
        self._rows.finish()
        self._rejects.finish()

    def _write_slice(self, parents: pa.RecordBatch) -> None:
        self._rows.start_batch(parents)
        self._rejects.start_batch(parents)
        made: list[Record] = []
        rejects: list[Record] = []
        is_column = self._config.into in parents.schema.names
        for parent, prompt in enumerate(self._generator.prompts.build(parents)):
            if prompt.reject_reason:
                rejects.append((parent, "", prompt.reject_reason, ""))
            for sample, request in enumerate(prompt.requests):
                outcome = self._generator.stored_outcome(request)
                self._count(outcome)
                suffix = f"{CHILD_SUFFIX}{sample}" if self._config.makes_children else ""
                if not outcome.values:
                    raw_reply = outcome.reply.text.encode(errors="replace").decode()
                    rejects.append((parent, suffix, outcome.fault or "the reply's list is empty", raw_reply))
                for item, value in enumerate(outcome.values):
                    item_suffix = f"{suffix}-{item}" if self._config.explode else suffix
                    made.append((parent, item_suffix, *self._encode(value, prompt, outcome, is_column)))
        if made:
            self._write_rows(parents, pl.DataFrame(made, MADE_SCHEMA, orient="row"))
        if rejects:
            frame = pl.DataFrame(rejects, REJECT_SCHEMA, orient="row")
            columns = frame.select("_reason", "_reply").with_columns(**self._identifying_columns(parents, frame))
            self._rejects.write(parents, frame["parent"], columns)

    def _count(self, outcome: Outcome) -> None:
        self._facts["unusable" if outcome.fault else "usable"] += 1
        if outcome.fault == CUT_OFF:
            self._facts["cut_off"] += 1

    def _encode(self, value: Any, prompt: RowPrompt, outcome: Outcome, is_column: bool) -> tuple[str, str]:
        """Return a new row's `content` and `_chat`."""
        as_json = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        as_text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if not self._config.adds_turn:
            return as_text if is_column else as_json, ""
        assert prompt.chat is not None
        turn = assistant_turn(as_text, outcome.reasoning, outcome.reply)
        return encode_chat(replace(prompt.chat, messages=[*prompt.chat.messages, turn]))

    def _identifying_columns(self, parents: pa.RecordBatch, made: pl.DataFrame) -> dict[str, pl.Series]:
        if not self._config.makes_children:
            return {}
        parent_keys = pl.Series(parents["_key"]).gather(made["parent"])
        columns = {"_key": parent_keys + made["suffix"]}
        if "_document" not in parents.schema.names:
            columns["_document"] = parent_keys
        return columns

    def _write_rows(self, parents: pa.RecordBatch, made: pl.DataFrame) -> None:
        def of_parents(name: str) -> pl.Series:
            return pl.Series(name, parents[name]).gather(made["parent"])

        into = self._config.into
        columns = self._identifying_columns(parents, made)
        fields = of_parents("_fields")
        new_fields = {}
        if into in ("text", "messages"):
            columns |= {"text": made["content"], "_chat": made["_chat"]}
            if "_texts" in parents.schema.names:
                columns["_texts"] = as_one_text(of_parents("_texts"), of_parents("text"), made["content"])
            if self._config.adds_turn:
                fields = rename_clashing_fields(fields, sorted(CHAT_FIELDS))
            if "_passage" in parents.schema.names:
                new_fields["_passage"] = to_json(of_parents("_passage"))
                parents = _pairs_as_documents(parents)
        elif into in parents.schema.names:
            pairs = pl.DataFrame([of_parents("query"), of_parents("response")]).with_columns(
                made["content"].alias(into)
            )
            columns |= {into: pairs[into], "text": pairs.select(PAIR_TEXT).to_series()}
        else:
            new_fields[into] = made["content"]
        if self._config.makes_children:
            new_fields[PARENT_FIELD] = to_json(of_parents("_key"))
        columns["_fields"] = set_fields(fields, new_fields) if new_fields else fields
        self._rows.write(parents, made["parent"], pl.DataFrame(columns))


def _pairs_as_documents(pairs: pa.RecordBatch) -> pa.RecordBatch:
    """Return QA pairs with the columns that documents and conversations have."""
    no_media = pl.repeat(b"", pairs.num_rows, dtype=pl.Binary, eager=True)
    return arrays.with_columns(pairs.drop_columns(sorted(PAIR_COLUMNS)), _media=arrays.to_array(no_media))
