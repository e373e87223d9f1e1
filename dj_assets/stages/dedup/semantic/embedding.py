"""Gives each row of a batch a vector, and asks the model only about content that the piece's cache lacks.

A row's signature has the hash of its `content`, its vector as `value`, and its `group`. Only rows of one group match.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import xxhash

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.content_cache import ContentCache
from dj_assets.fields.reading import read_field
from dj_assets.media.files import BrokenMedia, MediaFile, files_by_row
from dj_assets.rows.chats import decode_chat, exchanges_transcript
from dj_assets.rows.schema import RowSchema
from dj_assets.stages.dedup.config import Semantic
from dj_assets.stages.dedup.hashing import hash_groups
from dj_assets.stages.dedup.semantic.vectors import encode_vector
from dj_assets.stages.dedup.signatures import has_value, hash_media, without_ignored
from dj_assets.stages.dedup.summarizing import Summary
from dj_resources.compute import Compute


class RowEmbedder:
    """`load_model` gives a `TextEmbedder` or an `ImageEmbedder`. It is not called if there is nothing new to embed."""

    def __init__(
        self, config: Semantic, schema: RowSchema, cache: ContentCache, load_model: Callable[[], Any], compute: Compute
    ) -> None:
        self._config = config
        self._schema = schema
        self._cache = cache
        self._load_model = load_model
        self._compute = compute

    def summarize(self, batch: pa.RecordBatch) -> Summary:
        problems: dict[int, str] = {}
        if self._config.of == "text":
            texts = self._texts(batch)
            keys = [xxhash.xxh3_128_digest(text.encode()) if text else b"" for text in texts]
            vectors = self._vectors(keys, lambda rows: self._load_model().embed([texts[row] for row in rows]))
        else:
            files = files_by_row(batch, "image", self._config.parts)
            keys = [xxhash.xxh3_128_digest(b"".join(file.digest for file in each)) if each else b"" for each in files]
            problem_by_key: dict[bytes, str] = {}
            vectors = self._vectors(keys, lambda rows: self._embed_images(rows, files, keys, problem_by_key))
            problems = {row: problem_by_key[key] for row, key in enumerate(keys) if key in problem_by_key}
        columns = {
            "content": arrays.from_bytes(keys),
            "value": arrays.from_bytes(vectors),
            "group": arrays.from_numpy(self._groups(batch)),
        }
        has_vector = arrays.lengths(columns["value"]) > 0
        unknown_count = sum(map(bool, keys)) - int(has_vector.sum()) - len(problems)
        return Summary.of(batch, columns, has_vector, problems)._replace(unknown_to_model=unknown_count)

    def _texts(self, batch: pa.RecordBatch) -> list[str]:
        """Return what is embedded of each row, which is empty if it has nothing to compare.

        A conversation is taken without its system prompt and tools, which may well fill all that the model reads.
        """
        config = self._config
        if config.field:
            texts = read_field(batch, config.field, self._schema).fill_null("")
        else:
            texts = pl.Series(batch["text"])
            if arrays.has_content(batch, "_chat"):
                pairs = zip(texts, batch["_chat"].to_pylist(), strict=True)
                texts = pl.Series([exchanges_transcript(decode_chat(chat)) if chat else text for text, chat in pairs])
        texts = without_ignored(config, texts)
        return texts.set(~has_value(texts), "").to_list()

    def _groups(self, batch: pa.RecordBatch) -> NumpyArray:
        config = self._config
        groups = hash_groups(batch, config.per, self._schema)[:, 0] if config.per else np.zeros(len(batch), np.int64)
        if config.of == "text" and not config.field and arrays.has_content(batch, "_media"):
            groups = groups ^ hash_media(batch["_media"])  # One caption under two images makes no duplicate.
        return groups

    def _vectors(self, keys: list[bytes], embed: Callable[[list[int]], Sequence[NumpyArray | None]]) -> list[bytes]:
        """Return each row's vector, or nothing. `embed` is given the positions of the rows that are new."""
        row_by_key = {key: row for row, key in enumerate(keys) if key}
        vector_by_key = {key: vector for key in row_by_key if (vector := self._cache.get(key))}
        new_rows = [row for key, row in row_by_key.items() if key not in vector_by_key]
        if new_rows:
            for row, embedding in zip(new_rows, embed(new_rows), strict=True):
                if embedding is not None:
                    vector_by_key[keys[row]] = encode_vector(embedding)
                    self._cache.put(keys[row], vector_by_key[keys[row]])
        return [vector_by_key.get(key, b"") for key in keys]

    def _embed_images(
        self, rows: list[int], files: list[list[MediaFile]], keys: list[bytes], problem_by_key: dict[bytes, str]
    ) -> list[NumpyArray | None]:
        """Return the mean direction of each row's images. A row with one that cannot be read gets a problem instead."""
        from dj_assets.media.images import ImageReader

        model = self._load_model()
        reader = ImageReader(self._compute)
        images = [(row, file) for row in rows for file in files[row]]
        problem_by_image: dict[int, str] = {}

        def load(number: int) -> Any:
            try:
                return reader.for_model(images[number][1], model.short_side)
            except BrokenMedia as error:
                problem_by_image[number] = str(error)
                return None

        sums: dict[int, NumpyArray] = {}
        for number, ((row, _), embedding) in enumerate(zip(images, model.run(load, len(images)), strict=True)):
            if embedding is None:
                problem_by_key.setdefault(keys[row], problem_by_image[number])
            else:
                sums[row] = sums.get(row, 0) + embedding / (np.linalg.norm(embedding) or 1)
        return [None if keys[row] in problem_by_key else sums[row] for row in rows]
