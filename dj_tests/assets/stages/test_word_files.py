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


def signs(name, **values):
    return tag(name, *(f'<m:{key} m:val="{value}"/>' for key, value in values.items()))


def raised(text):
    return run(text, '<w:vertAlign w:val="superscript"/>')


def lowered(text):
    return run(text, '<w:vertAlign w:val="subscript"/>')


def symbol(code):
    return tag("w:r", f'<w:sym w:font="Symbol" w:char="{code}"/>')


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
    "10^(-6) on the 1st, Acme®": paragraph(
        run("10"), raised("-"), tag("w:ins", raised("6 ")), run("on the 1"), raised("st"), run(", Acme"), raised("®")
    ),
    "H2O, 101_(2)": paragraph(run("H"), lowered("2"), run("O, 101"), lowered("2")),
    "Noted.": paragraph(
        run("Noted."),
        tag("w:r", tag("w:rPr", '<w:vertAlign w:val="superscript"/>'), '<w:footnoteReference w:id="1"/>'),
    ),
    "≤5 μg ±Δ": paragraph(
        symbol("F0A3"), run("5 "), symbol("F06D"), run("g "), run("\uf0b1D", '<w:rFonts w:ascii="Symbol"/>')
    ),
    "Name: .": paragraph(
        run("Name: "),
        tag("w:sdt", tag("w:sdtPr", "<w:showingPlcHdr/>"), tag("w:sdtContent", run("Click or tap here"))),
        run("."),
    ),
}
MATRIX = tag("m:m", *(tag("m:mr", math("m:e", left), math("m:e", right)) for left, right in ("12", "34")))
EQUATIONS = {
    "root(3)(8)": tag("m:rad", math("m:deg", "3"), math("m:e", "8")),
    "√(8)": tag("m:rad", tag("m:deg"), math("m:e", "8")),
    "|-3|": tag("m:d", signs("m:dPr", begChr="|", endChr="|"), math("m:e", "-3")),
    "(1,2]": tag("m:d", signs("m:dPr", sepChr=",", endChr="]"), math("m:e", "1"), math("m:e", "2")),
    "[1, 2; 3, 4]": MATRIX,
    "(1, 2; 3, 4)": tag("m:d", tag("m:e", MATRIX)),
    "x=1; 2y=3": tag("m:eqArr", math("m:e", "x=1"), math("m:e", "2y=3")),
    "5¦2": tag("m:f", signs("m:fPr", type="noBar"), math("m:num", "5"), math("m:den", "2")),
    "∑_(i)x": tag("m:nary", signs("m:naryPr", chr="∑"), math("m:sub", "i"), tag("m:sup"), math("m:e", "x")),
    "lim_(n→0) 2n": tag(
        "m:func", tag("m:fName", tag("m:limLow", math("m:e", "lim"), math("m:lim", "n→0"))), math("m:e", "2n")
    ),
    "y\u0302": tag("m:acc", math("m:e", "y")),
    "overline(AB)": tag("m:bar", signs("m:barPr", pos="top"), math("m:e", "AB")),
}


@pytest.mark.parametrize("text", CASES)
def test_the_text_is_what_word_shows(project, text):
    assert rows_of(project, "a.docx", word_file(CASES[text]))[0]["text"] == text


def test_an_equation_keeps_its_meaning_on_one_line(project):
    body = "".join(paragraph(tag("m:oMath", equation)) for equation in EQUATIONS.values())
    assert rows_of(project, "a.docx", word_file(body))[0]["text"].split("\n") == list(EQUATIONS)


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
