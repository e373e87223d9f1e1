"""The input of the benchmarks that count pieces: small files, each a piece of its own, with some near duplicates."""

import json
import os
import random

DOCUMENTS_PER_FILE = 4
WORDS_PER_DOCUMENT = 80
DUPLICATE_EVERY = 10
"""One file in so many starts with a near duplicate of a document in the file before it."""


def sizes(*default):
    """The numbers of pieces to try. `DJ_BENCH_PIECES=100,500` chooses others."""
    chosen = os.environ.get("DJ_BENCH_PIECES")
    return [int(count) for count in chosen.split(",")] if chosen else list(default)


def recipe(source, **settings):
    """Near dedup and no index. `DJ_BENCH_SETTINGS='{"partitions": 16}'` replaces the recipe's top-level keys."""
    dataset = {"source": {"path": source, "pack_under": 0}, "dedup": "near", "shards": {"index": False}}
    chosen = json.loads(os.environ.get("DJ_BENCH_SETTINGS", "{}"))
    return json.dumps({"datasets": {"data": dataset}} | settings | chosen)


def _document(file_number, line):
    words = random.Random(f"{file_number}/{line}").choices(range(50_000), k=WORDS_PER_DOCUMENT)
    return " ".join(f"w{word}" for word in words)


def file_name(number):
    return f"{number:06}.jsonl"


def file_content(number):
    texts = [_document(number, line) for line in range(DOCUMENTS_PER_FILE)]
    if number > 0 and number % DUPLICATE_EVERY == 0:
        texts[0] = _document(number - 1, 1) + " again"
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


def distinct_documents(files):
    """How many documents dedup should keep of the first so many files."""
    return files * DOCUMENTS_PER_FILE - (files - 1) // DUPLICATE_EVERY
