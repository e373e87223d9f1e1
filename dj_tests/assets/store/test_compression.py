"""`.work` is about as large as a source of text, however many times the steps store that text."""

import pytest

from dj_assets.stages.ingest import step as ingest
from dj_tests.pages import real_pages


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def pages(project, real_data):
    project.write("data/a.jsonl", [{"text": text} for text in real_pages()[:500]])
    return project


@pytest.mark.parametrize(
    ("stages", "most"),
    [
        ({"filter": ["normalize_whitespace", {"length": {"min_chars": 200}}], "dedup": "near"}, 1.0),
        ({"dedup": "lines"}, 1.0),
        ({"dedup": "near"}, 1.1),
    ],
)
def test_the_store_is_no_larger_than_the_source(pages, stages, most):
    pages.dataset(**stages)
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
