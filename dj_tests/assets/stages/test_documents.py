"""Web archives, pages, PDF and Word."""

import gzip
import io
import sys

import docx
import pytest
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from dj_assets.stages.ingest import step
from dj_resources.errors import UserError

ARTICLE = "The café by the river opens at six, and the baker has been at work for three hours by then. " * 4
PAGE = f'<html><body><nav><a href="/">Home</a></nav><article><p>{ARTICLE}</p></article></body></html>'


def archive(*records):
    writer = WARCWriter(out := io.BytesIO(), gzip=True)
    for number, (kind, body, *http) in enumerate(records):
        headers = StatusAndHeaders(http[0], http[1], protocol="HTTP/1.1") if http else None
        url = f"https://example.org/{number}"
        writer.write_record(writer.create_warc_record(url, kind, io.BytesIO(body), len(body), http_headers=headers))
    return out.getvalue()


def pdf(*pages):
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    objects.append("<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>")
    for n, text in enumerate(pages):
        drawn = f"BT /F 12 Tf 9 9 Td ({text}) Tj ET"
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Resources<</Font<</F 3 0 R>>>>/Contents {5 + 2 * n} 0 R>>"
        )
        objects.append(f"<</Length {len(drawn)}>>\nstream\n{drawn}\nendstream")
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for n, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{n} 0 obj\n{content}\nendobj\n"
    return f"{body}{table}trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF"


def build(project, **files):
    for name, content in files.items():
        project.write("data/" + name.replace("_", "."), content)
    project.dataset()
    project.build()


def test_a_crawl_gives_its_pages_and_accounts_for_the_other_responses(project):
    html = [("Content-Type", "text/html; charset=windows-1252"), ("Content-Encoding", "gzip")]
    page = ("response", gzip.compress(PAGE.encode("cp1252")), "200 OK", html)
    others = [("response", b"", "301 Moved", [])] * 11 + [("response", b"x", "200 OK", [("Content-Type", "image/png")])]
    build(project, a_warc_gz=archive(("metadata", b"a: b"), page, ("conversion", "déjà".encode()), *others))
    assert [(row["_line"], row["url"][-1], row["text"]) for row in project.show()] == [
        (2, "1", ARTICLE.strip()),
        (3, "2", "déjà"),
    ]
    reasons = [row["_reason"] for row in project.show("--rejected")]
    assert reasons == ["the response has the status 301"] * 11 + ["the response is image/png"]


def test_a_wet_file_cut_short_anywhere_fails(project):
    first = gzip.decompress(archive(("conversion", b"one")))
    for kept in range(3, len(first) - 3, 23):
        with pytest.raises(UserError, match=r"a.wet: the archive is cut short or damaged, at record 2"):
            build(project, a_wet=first + first[:kept])


def test_pages_pdfs_and_word_files_are_told_by_their_content(project):
    word = docx.Document()
    word.add_paragraph("Before")
    for cell, text in zip(word.add_table(1, 2).rows[0].cells, "ab", strict=True):
        cell.text = text
    word.add_paragraph("After")
    word.save(saved := io.BytesIO())
    build(project, a=PAGE, b_txt=pdf("One", "Two"), c_doc=saved.getvalue(), d_pdf=pdf(""))
    assert project.texts() == [ARTICLE.strip(), "One\n\nTwo", "Before\na\tb\nAfter"]
    assert "no text layer" in project.show("--rejected")[0]["_reason"]
    with pytest.raises(UserError, match=r"e.pdf:1: the PDF is damaged"):
        build(project, e_pdf=pdf("One")[:200])


def test_a_missing_extra_is_named_and_another_version_reads_again(project, monkeypatch):
    build(project, a_pdf=pdf("One"))
    assert project.computed() == {}
    monkeypatch.setattr(step, "_installed_version", lambda package: "99")
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(UserError, match=r"a.pdf: reading this needs pypdf. Install dj-assets with its \[pdf\] extra"):
        project.build()
