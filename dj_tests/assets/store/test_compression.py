"""`.work` is about as large as a source of text, however many times the steps store that text."""

import shutil

import pytest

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


def test_compression_changes_no_result(pages):
    pages.dataset(**CLEANING)
    pages.build()
    published, texts = pages.published(), pages.texts()

    pages.dataset(**CLEANING, compute={"compress": True})
    assert pages.computed() == {}
    shutil.rmtree(pages.out)
    pages.build()
    assert pages.published() == published and pages.texts() == texts
