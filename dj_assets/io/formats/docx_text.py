"""Gets the text that Word shows for a document, with its tracked changes accepted.

python-docx reads only the runs of text that lie directly in a paragraph. Word also puts them inside insertions, content
controls, fields, equations and text boxes, so this module goes through a paragraph's XML itself.
"""

from collections.abc import Iterator
from typing import Any

from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsmap, qn
from lxml import etree

NAMESPACES = nsmap | {"mc": "http://schemas.openxmlformats.org/markup-compatibility/2006"}
IS_ON = '[not(@w:val="0" or @w:val="false" or @w:val="off")]'
NOT_SHOWN = (
    ".//w:del[not(parent::w:rPr)]",
    ".//w:moveFrom[not(parent::w:rPr)]",
    ".//w:tr[w:trPr/w:del]",
    f".//w:r[w:rPr/w:vanish{IS_ON}]",
    ".//w:rt",  # The pronunciation that is printed above a word.
    ".//mc:Fallback",  # A second copy of a text box, for old programs.
)
"""The XPaths of deleted, hidden and repeated text."""
WRAPPERS = ("w:sdt", "w:sdtContent", "w:customXml")
"""The elements that may lie around whole paragraphs, tables, rows or cells."""
CHARACTER_TAGS = {qn(tag) for tag in ("w:br", "w:cr", "w:noBreakHyphen", "w:ptab", "w:tab")}
"""The elements for which python-docx gives a character as their `str`."""
PROPERTY_TAGS = {qn(tag) for tag in ("w:pPr", "w:rPr", "w:sdtPr")}
EQUATION_TEMPLATES = {
    qn("m:num"): "({})/",
    qn("m:den"): "({})",
    qn("m:sup"): "^({})",
    qn("m:sub"): "_({})",
    qn("m:rad"): "√({})",
    qn("m:d"): "({})",
}
"""How the parts of an equation are written on one line. Without them, the fraction 1/2 would read as 12."""


def document_text(document: Any) -> str:
    """Return a document's body and then its footnotes and endnotes. Headers, footers and comments are left out."""
    _accept_changes(document.element.body)
    blocks = [_text_of_blocks(document, "\n")]
    for relationship in document.part.rels.values():
        if relationship.reltype in (RELATIONSHIP_TYPE.FOOTNOTES, RELATIONSHIP_TYPE.ENDNOTES):
            notes = parse_xml(relationship.target_part.blob)
            _accept_changes(notes)
            paragraphs = _select(notes, ".//w:p[not(ancestor::w:p)]")
            blocks += filter(None, (_inline_text(paragraph).strip() for paragraph in paragraphs))
    return "\n".join(blocks)


def has_inserted_document(document: Any) -> bool:
    """Return whether the body holds another file, such as HTML, which Word converts only when it opens it."""
    return bool(_select(document.element.body, ".//w:altChunk"))


def _select(element: Any, path: str) -> list[Any]:
    return list(etree.XPath(path, namespaces=NAMESPACES)(element))


def _accept_changes(root: Any) -> None:
    for element in _select(root, " | ".join(NOT_SHOWN)):
        element.getparent().remove(element)
    etree.strip_tags(root, *map(qn, WRAPPERS))


def _text_of_blocks(container: Any, separator: str) -> str:
    """Return the paragraphs and table rows of a document or a cell, with `separator` between them."""
    return "".join(_blocks_with_separators(container, separator)).removesuffix(separator)


def _blocks_with_separators(container: Any, separator: str) -> Iterator[str]:
    for block in container.iter_inner_content():
        if hasattr(block, "rows"):
            for row in block.rows:
                cells = dict.fromkeys(row.cells)  # A merged cell is given once for each column that it covers.
                yield "\t".join(_text_of_blocks(cell, " ") for cell in cells) + separator
        else:
            paragraph = block._element  # python-docx documents no other way to a paragraph's XML.
            break_is_deleted = _select(paragraph, "w:pPr/w:rPr/w:del | w:pPr/w:rPr/w:moveFrom")
            yield _inline_text(paragraph) + ("" if break_is_deleted else separator)


def _inline_text(element: Any) -> str:
    tag = element.tag
    if tag in (qn("w:t"), qn("m:t")):
        return element.text or ""
    if tag in CHARACTER_TAGS:
        return str(element)
    if tag == qn("w:sym"):
        return chr(int(element.get(qn("w:char")), 16))
    if tag == qn("m:naryPr"):  # A sum, a product or, if no sign is given, an integral.
        return "".join(_select(element, "m:chr/@m:val")) or "∫"
    if tag == qn("w:txbxContent"):
        lines = map(_inline_text, _select(element, "w:p | w:tbl//w:p"))
        return "".join(f"\n{line}" for line in lines) + "\n"
    text = "".join(_inline_text(child) for child in element if child.tag not in PROPERTY_TAGS)
    if text and tag in EQUATION_TEMPLATES:
        return EQUATION_TEMPLATES[tag].format(text)
    return text
