"""A Word file gives the text that Word shows."""

import io

import docx
import pytest
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from dj_tests.assets.stages.test_documents import ARTICLE
from dj_tests.assets.stages.test_formats import rows_of

NAMESPACES = nsdecls("w", "m", "r") + ' xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'


def tag(name, *children):
    return f"<{name}>{''.join(children)}</{name}>"


def run(text, properties=""):
    return tag("w:r", tag("w:rPr", properties), f'<w:t xml:space="preserve">{text}</w:t>')


def paragraph(*children):
    return tag("w:p", *children)


def control(*children):
    return tag("w:sdt", tag("w:sdtPr"), tag("w:sdtContent", *children))


def row(*texts, properties=""):
    return tag("w:tr", tag("w:trPr", properties), *(tag("w:tc", paragraph(run(text))) for text in texts))


def math(name, text):
    return tag(name, tag("m:r", tag("m:t", text)))


def word_file(body, footnotes=""):
    document = docx.Document()
    for element in list(parse_xml(f"<w:body {NAMESPACES}>{body}</w:body>")):
        document.element.body.insert(-1, element)
    if footnotes:
        content = f"<w:footnotes {NAMESPACES}>{footnotes}</w:footnotes>".encode()
        part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, content, document.part.package)
        document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    document.save(out := io.BytesIO())
    return out.getvalue()


TEXT_BOX = tag("w:txbxContent", paragraph(run("Boxed")))
CASES = {
    "The fee is not refundable.": paragraph(
        run("The fee is "), tag("w:ins", run("not ")), tag("w:del", run("fully ")), run("refundable.")
    ),
    "Second first": paragraph(tag("w:moveFrom", run("first")), run("Second "), tag("w:moveTo", run("first"))),
    "One sentence.": paragraph(tag("w:pPr", tag("w:rPr", "<w:del/>")), run("One ")) + paragraph(run("sentence.")),
    "Chosen\nin Lyon, table 2": control(paragraph(run("Chosen")))
    + paragraph(control(run("in ")), tag("w:smartTag", run("Lyon")), run(", table "), tag("w:fldSimple", run("2"))),
    "See 4": paragraph(
        run("See "), tag("w:r", tag("w:instrText", "PAGEREF x")), tag("w:hyperlink", tag("w:ins", run("4")))
    ),
    "Shown too": paragraph(run("Shown "), run("hidden", "<w:vanish/>"), run("too", '<w:vanish w:val="0"/>')),
    "a\tb\ne\tf": tag("w:tbl", row("a", "b"), row("c", "d", properties="<w:del/>"), control(row("e", "f"))),
    "Beside\nBoxed": paragraph(
        run("Beside"), tag("w:r", tag("mc:AlternateContent", tag("mc:Choice", TEXT_BOX), tag("mc:Fallback", TEXT_BOX)))
    ),
    "Take (1)/(2)x^(3)": paragraph(
        run("Take "),
        tag(
            "m:oMath",
            tag("m:f", math("m:num", "1"), math("m:den", "2")),
            tag("m:sSup", math("m:e", "x"), math("m:sup", "3")),
        ),
    ),
}


@pytest.mark.parametrize("text", CASES)
def test_the_text_is_what_word_shows(project, text):
    assert rows_of(project, "a.docx", word_file(CASES[text]))[0]["text"] == text


def test_footnotes_follow_the_body(project):
    separator = tag("w:footnote", paragraph(tag("w:r", "<w:separator/>")))
    note = tag("w:footnote", paragraph(run(" Unless "), tag("w:ins", run("agreed."))))
    content = word_file(paragraph(run("No refunds.")), separator + note)
    assert rows_of(project, "a.docx", content)[0]["text"] == "No refunds.\nUnless agreed."


def test_an_inserted_file_is_warned_of(project):
    rows_of(project, "a.docx", word_file(paragraph(run("Cover")) + '<w:altChunk r:id="x"/>'))
    assert "data/a.docx has another document inserted in it" in project.warnings()[0]


def test_a_web_page_loses_its_deleted_text_too(project):
    page = f"<html><body><article><p>{ARTICLE}It is <ins>not </ins><del>fully </del>free.</p></article></body></html>"
    assert rows_of(project, "a.html", page)[0]["text"].endswith("It is not free.")
