"""Documents that are extracted in worker processes give what they give in the main process."""

import io

import docx
import pytest
import trafilatura

from dj_assets.io.extraction import frames
from dj_assets.io.extraction.document import Document, Extracted
from dj_assets.io.options import HtmlOptions
from dj_assets.stages.ingest import extracting
from dj_resources.compute import available_cores
from dj_resources.errors import UserError
from dj_tests.assets.stages.test_documents import ARTICLE, PAGE, archive, pdf

pytestmark = pytest.mark.skipif(available_cores() < 2, reason="One core starts no processes.")

CRASHING_LIBRARY = """
import os, types

def PdfReader(file):
    if b"Fatal" in file.read():
        os._exit(3)
    return types.SimpleNamespace(pages=[])
"""


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(extracting, "LARGE_PIECE_BYTES", 0)


def response(number):
    if number % 7 == 0:
        return ("response", b"", "404 Not Found", [])
    if number % 11 == 0:
        return ("conversion", b"Text %d" % number)
    return ("response", PAGE.replace("six", str(number)).encode(), "200 OK", [("Content-Type", "text/html")])


def test_rows_rejects_and_lines_are_those_of_one_worker(project, eager, monkeypatch):
    word = docx.Document()
    word.add_paragraph("A letter")
    word.save(saved := io.BytesIO())
    project.write("data/a.warc.gz", archive(*map(response, range(1, 41))))
    project.write("data/b.docx", saved.getvalue())
    project.write("data/c.jsonl", [{"text": "A row"}])
    project.write("data/d.pdf", pdf("One")[:200])
    project.write("data/e.pdf", pdf("One", "Two"))
    project.write("data/f.html", PAGE)
    source = {"path": "data", "max_unreadable": 0.5}

    project.dataset(source)
    with monkeypatch.context() as patch:
        patch.setattr(frames, "extract", None)  # Only in the main process.
        project.build()
    texts = project.texts()
    assert texts[0] == ARTICLE.replace("six", "1").strip()
    assert texts[-4:] == ["A letter", "A row", "One\n\nTwo", ARTICLE.strip()]
    rejects = project.show("--rejected")
    assert [row["_line"] for row in rejects] == [7, 14, 21, 28, 35, 1]
    assert rejects[-1]["_reason"].startswith("the PDF is damaged")

    published = project.published()
    monkeypatch.setattr(extracting.ProcessExtractor, "_is_sent", lambda self, work: False)
    assert project.published_from_nothing() == published


def test_an_error_in_a_worker_names_the_file(project, eager):
    project.write("data/a.html", PAGE)
    project.dataset({"path": "data", "html": {"ignore": "//p[has-class('plug')]"}})
    with pytest.raises(UserError, match=r"a\.html: an expression in source\.html\.ignore fails"):
        project.build()


def test_a_document_that_crashes_its_worker_is_named(project, eager, monkeypatch):
    import pypdf  # noqa: F401 (only the workers are to get the library below)

    monkeypatch.syspath_prepend(project.write("library/pypdf.py", CRASHING_LIBRARY).parent)
    for number in range(30):
        project.write(f"data/{number}.pdf", pdf("Fatal" if number == 23 else "Harmless"))
    project.dataset()
    with pytest.raises(UserError, match=r"ran text extraction on \S*23\.pdf exited with the code 3"):
        project.build()


def test_lone_surrogates_survive_the_way_to_a_worker_and_back(monkeypatch):
    monkeypatch.setattr(frames, "extract", lambda document, options: Extracted(document.label, "\udc81", True))
    documents = frames.frame_of_documents([Document("pdf", b"", "a\udc80.pdf")])
    results = frames.extracted_from_frame(frames.extract_rows(documents, HtmlOptions()))
    assert results == [Extracted("a\udc80.pdf", "\udc81", True)]


def test_a_trial_extracts_few_more_pages_than_it_takes(project, monkeypatch):
    extract = trafilatura.extract
    calls = []
    monkeypatch.setattr(trafilatura, "extract", lambda *given, **named: calls.append(1) or extract(*given, **named))
    project.write("data/a.warc.gz", archive(*map(response, range(1, 201))))
    project.dataset(compute={"workers": 2})
    assert project.cli("run", "--limit", 11).code == 0
    assert 10 <= len(calls) < 40
    assert [row["_line"] for row in project.show("--trial", 11)] == [n for n in range(1, 13) if n != 7]
    assert [row["_line"] for row in project.show("--trial", 11, "--rejected")] == [7]


def test_importing_trafilatura_warns_of_nothing(project):
    said = project.shell("python", "-c", "import dj_assets.io.extraction.with_trafilatura")
    assert (said.code, said.err) == (0, "")
