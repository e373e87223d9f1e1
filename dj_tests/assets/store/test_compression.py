"""`.work` is about as large as a source of text, however many times the steps store that text."""

import pytest

from dj_assets.stages.filter.report import stored_signals
from dj_assets.stages.ingest import step as ingest
from dj_tests.pages import real_pages


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def pages(project, real_data):
    project.write("data/a.jsonl", [{"text": text} for text in real_pages()[:500]])
    return project


CLEANING = {"filter": ["normalize_whitespace", "punctuation_normalization"], "dedup": "near"}


@pytest.mark.parametrize(
    ("stages", "compress", "most"), [(CLEANING, "auto", 1.15), ({"dedup": "lines"}, "auto", 1.3), (CLEANING, True, 0.6)]
)
def test_the_text_is_stored_once(pages, stages, compress, most):
    pages.dataset(**stages, compute={"compress": compress})
    pages.build()
    assert size_of(pages.out / ".work") <= most * size_of(pages.folder / "data")


def test_a_large_source_is_compressed_and_publishes_the_same(pages, monkeypatch):
    pages.dataset(dedup="exact")
    pages.build()
    plain, texts = pages.published(), pages.texts()

    monkeypatch.setattr(ingest, "MAX_UNCOMPRESSED_SOURCE_BYTES", 0)
    pages.out.rename(pages.folder / "plain")
    pages.build()
    assert pages.published() == plain and pages.texts() == texts
    assert size_of(pages.out / ".work") < 0.6 * size_of(pages.folder / "plain/.work")


SIGNAL_CALLED_TEXT = """
import polars as pl
from dj_assets.filters import BatchFilter

class Shouted(BatchFilter):
    def signals(self, docs):
        return {"text": docs.text.str.to_uppercase()}

    def checks(self):
        return {"text": pl.col("text") != ""}
"""


def test_the_report_reads_a_signal_called_text_in_small_batches(project, monkeypatch):
    batch_sizes = []
    read_batches = stored_signals.StoredSignals.batches

    def noting_sizes(signals):
        for batch in read_batches(signals):
            batch_sizes.append(batch.by_filter[0].estimated_size())
            yield batch

    monkeypatch.setattr(stored_signals.StoredSignals, "batches", noting_sizes)
    monkeypatch.setattr(stored_signals, "BATCH_BYTES", 50_000)
    project.write("shouting.py", SIGNAL_CALLED_TEXT)
    project.write("data/a.jsonl", [{"text": "the same " * 1000}] * 100)
    project.dataset(filter=["shouting:Shouted"])
    project.build()
    assert project.cli("report").code == 0
    assert max(batch_sizes) <= 50_000
