"""The accuracy and the speed of `dedup: semantic`. Run as: NAME FOLDER"""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from dj_assets.stages.dedup.config import DEFAULT_EMBEDDERS
from dj_assets.stages.dedup.semantic import search
from dj_assets.stages.dedup.semantic.cells import NO_CELL
from dj_assets.stages.dedup.semantic.vectors import decode_vectors, encode_vector
from dj_resources.compute import Compute, let_waiting_threads_sleep
from dj_resources.models.embedding import TextEmbedder
from dj_tests.benchmarks.images import compare_with_bare_loop
from dj_tests.benchmarks.measuring import NO_DAGSTER, run_again, verdict
from dj_tests.benchmarks.memory import COMPUTE, TARGET_MB
from dj_tests.embeddings import SMALL_MODEL, embedding_with
from dj_tests.pages import real_pages
from dj_tests.project import Project

ROWS = 100_000
THRESHOLDS = (0.95, 0.9, 0.85, 0.8)
SAME_MEANING = 4
"""People gave this score of 5 to sentences that differ only in unimportant details."""
EMBEDDINGS_FILE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "dj-assets", "sentences.npy")


def scored_pairs(split):
    with Path(os.environ["DJ_TEST_DATA"], f"pairs/stsb-en-{split}.csv").open(newline="") as file:
        return [(first, second, float(score)) for first, second, score in csv.reader(file)]


def on_sts_pairs(folder):
    """Each pair is a group of its own, so its second sentence is dropped if it matches the first."""
    pairs = scored_pairs("dev")
    project = Project(folder)
    project.write("data/a.jsonl", [{"text": text, "pair": n} for n, pair in enumerate(pairs) for text in pair[:2]])
    same = {number for number, (_, _, score) in enumerate(pairs) if score >= SAME_MEANING}
    print(f"  {len(pairs):,} pairs, of which {len(same)} have a score of {SAME_MEANING} or more")
    for model in (DEFAULT_EMBEDDERS["text"], SMALL_MODEL):
        for threshold in THRESHOLDS:
            project.dataset(dedup={"semantic": {"model": model, "per": "pair", "threshold": threshold}}, shards=False)
            project.build()
            dropped = {row["pair"] for row in project.show("--rejected")}
            right = len(dropped & same)
            unlike = sum(pairs[number][2] < 3 for number in dropped)
            figures = f"precision {right / len(dropped):.2f}, recall {right / len(same):.2f}"
            print(f"  {model} at {threshold}: {figures}; {unlike} of {len(dropped)} are scored below 3", flush=True)


def beside_bare_loop(folder):
    Project(folder).write("data/rows.jsonl", [{"text": text} for text in _sentences()[:15_000]])
    compare_with_bare_loop(folder, "text", SMALL_MODEL, {"dedup": {"semantic": {"model": SMALL_MODEL}}})


def _sentences():
    """Distinct texts: all the sentences of STS, and then the shortest sentences and clauses of the real pages."""
    from_pairs = {text for split in ("dev", "train") for pair in scored_pairs(split) for text in pair[:2]}
    from_pages = {text.strip() for page in real_pages() for text in re.split(r"(?<=[.!?,;:]) |\n", page)} - from_pairs
    long_enough = [text for text in from_pages if text.isascii() and len(text) >= 20]
    return [*sorted(from_pairs), *sorted(long_enough, key=lambda text: (len(text), text))][:ROWS]


def _embeddings():
    """They take minutes, and so are kept for the next time, as the peers' environments are."""
    if not EMBEDDINGS_FILE.exists():
        model = TextEmbedder(SMALL_MODEL, None, 512, Compute())
        sentences = _sentences()
        parts = [model.embed(sentences[start : start + 4096]) for start in range(0, ROWS, 4096)]
        EMBEDDINGS_FILE.parent.mkdir(parents=True, exist_ok=True)
        np.save(EMBEDDINGS_FILE, np.random.default_rng(1).permutation([each for part in parts for each in part]))
    return np.load(EMBEDDINGS_FILE)


def _embedded_project(folder, embeddings, count, **settings):
    """Row n gets embedding n. Past their end they come again, with other signs, which keeps their cosines."""
    signs = np.random.default_rng(2).choice([-1, 1], (count // len(embeddings) + 1, embeddings.shape[1]))

    def embed(text):
        repeat, number = divmod(int(text), len(embeddings))
        return embeddings[number] * signs[repeat]

    project = Project(folder)
    for start in range(0, count, 50_000):
        project.write(f"data/{start}.jsonl", [{"text": str(n)} for n in range(start, min(start + 50_000, count))])
    project.dataset({"path": "data", "pack_under": 1}, **_settings(0.99))
    with embedding_with(embed):
        project.build()
    return project


def _settings(threshold):
    return {"dedup": {"semantic": {"model": SMALL_MODEL, "threshold": threshold}}, "shards": False}


def against_exact_search(folder):
    """A pair is found if its rows share a cell. The rows that a run drops are compared with an exact search's too."""
    embeddings = _embeddings()
    vectors = decode_vectors(list(map(encode_vector, embeddings)))
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    found = []
    for start in range(0, len(units), 1000):
        cosines = units[start : start + 1000] @ units[: start + 1000].T
        later, earlier = np.nonzero(cosines >= min(THRESHOLDS))
        found.append(np.column_stack([later + start, earlier, cosines[later, earlier]])[earlier < later + start])
    pairs = np.concatenate(found)

    graphs = []
    cells_class = search.Cells
    with mock.patch.object(search, "Cells", lambda centres: graphs.append(cells_class(centres)) or graphs[-1]):
        project = _embedded_project(folder, embeddings, len(embeddings))
    signs = np.random.default_rng(2).choice([-1, 1], embeddings.shape[1]).astype(np.float32)
    cells = graphs[-1].of(vectors * signs)
    for threshold in THRESHOLDS:
        later, earlier = pairs[pairs[:, 2] >= threshold, :2].astype(int).T
        share_cell = (cells[later, :, None] == cells[earlier, None, :]) & (cells[later, :, None] != NO_CELL)
        label = f"at {threshold}, of {len(later):,} pairs in {len(units):,} rows, % found"
        verdict(label, 100 * share_cell.any(axis=(1, 2)).mean(), at_least=95)

        exactly_dropped = set()
        for row, other in zip(later.tolist(), earlier.tolist(), strict=True):
            if other not in exactly_dropped:
                exactly_dropped.add(row)
        project.dataset({"path": "data", "pack_under": 1}, **_settings(threshold))
        project.build()
        dropped = set(map(int, project.texts("--rejected")))
        print(f"    it drops {len(dropped):,} rows, and {len(dropped & exactly_dropped):,} of {len(exactly_dropped):,}")


def embed_as_many_as_named(folder):
    _embedded_project(folder, _embeddings(), int(folder.name))


def at_ten_times_the_rows(folder):
    """A new threshold, which searches again and embeds nothing."""
    timings = []
    for count in (ROWS // 10, ROWS, 10 * ROWS):
        project = Project(folder / str(count))
        # In a process of its own: a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, "-m", __spec__.name, "embed_as_many_as_named", project.folder], check=True)
        project.dataset({"path": "data", "pack_under": 1}, COMPUTE, **_settings(0.9))
        timings.append(run_again(project.folder, flags=NO_DAGSTER))
        print(f"  {count:,} rows: {timings[-1]}", flush=True)
    verdict("100,000 rows, times the time of 10,000", timings[1].seconds / timings[0].seconds, at_most=20)
    verdict("1,000,000 rows, times the time of 100,000", timings[2].seconds / timings[1].seconds, at_most=20)
    verdict("peak in MB", timings[2].peak * 1000, at_most=TARGET_MB)


if __name__ == "__main__":
    let_waiting_threads_sleep()
    globals()[sys.argv[1]](Path(sys.argv[2]))
