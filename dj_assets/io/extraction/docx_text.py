"""Gets the text that Word shows for a document, with its tracked changes accepted.

python-docx reads only the runs of text that lie directly in a paragraph. Word also puts them inside insertions, content
controls, fields, equations and text boxes, so this module goes through a paragraph's XML itself.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsmap, qn
from lxml import etree

from dj_assets.io.extraction.docx_symbols import SYMBOL_TO_UNICODE

NAMESPACES = nsmap | {"mc": "http://schemas.openxmlformats.org/markup-compatibility/2006"}
IS_ON = '[not(@w:val="0" or @w:val="false" or @w:val="off")]'
NOT_SHOWN = (
    ".//w:del[not(parent::w:rPr)]",
    ".//w:moveFrom[not(parent::w:rPr)]",
    ".//w:tr[w:trPr/w:del]",
    f".//w:r[w:rPr/w:vanish{IS_ON}]",
    f".//w:sdt[w:sdtPr/w:showingPlcHdr{IS_ON}]//*[self::w:r or self::m:r]",  # The prompt of an unfilled field.
    ".//w:rt",  # The pronunciation that is printed above a word.
    ".//mc:Fallback",  # A second copy of a text box, for old programs.
)
"""The XPaths of deleted, hidden and repeated text."""
WRAPPERS = ("w:sdt", "w:sdtContent", "w:customXml", "w:ins", "w:moveTo", "w:hyperlink")
"""The elements that may lie around runs, or around whole paragraphs, tables, rows or cells."""
CHARACTER_TAGS = {qn(tag) for tag in ("w:br", "w:cr", "w:noBreakHyphen", "w:ptab", "w:tab")}
"""The elements for which python-docx gives a character as their `str`."""
PROPERTY_TAGS = {qn(tag) for tag in ("w:pPr", "w:rPr", "w:sdtPr")}
EQUATION_NAMESPACE = qn("m:")
EQUATION_TEMPLATES = {
    qn("m:num"): "({})/",
    qn("m:den"): "({})",
    qn("m:sup"): "^({})",
    qn("m:sub"): "_({})",
}
"""How the parts of an equation are written on one line. Without them, the fraction 1/2 would read as 12."""
SCRIPT_PATH = f"{qn('w:rPr')}/{qn('w:vertAlign')}"
FONTS_PATH = f"{qn('w:rPr')}/{qn('w:rFonts')}"
PLAIN_SUPERSCRIPT = re.compile(r"st|nd|rd|th|er|re|ère|ème|TM|[ºª]|[^\w+−-]*", re.IGNORECASE)
"""Matches the ending of an ordinal, or signs such as ® and †, which mean the same when they are not raised."""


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
        text = element.text or ""
        return text.translate(SYMBOL_TO_UNICODE) if _is_in_symbol_font(element.getparent()) else text
    if tag in CHARACTER_TAGS:
        return str(element)
    if tag == qn("w:sym"):
        character = chr(int(element.get(qn("w:char")), 16))
        return character.translate(SYMBOL_TO_UNICODE) if element.get(qn("w:font")) == "Symbol" else character
    if tag == qn("w:txbxContent"):
        lines = map(_inline_text, _select(element, "w:p | w:tbl//w:p"))
        return "".join(f"\n{line}" for line in lines) + "\n"
    if str(tag).startswith(EQUATION_NAMESPACE):
        return _equation_text(element)
    return _text_of_children(element)


def _text_of_children(element: Any) -> str:
    parts = [(_script_of(child), _inline_text(child)) for child in element if child.tag not in PROPERTY_TAGS]
    text = ""
    # Word cuts runs anywhere, so one exponent may consist of several.
    for script, group in groupby(filter(itemgetter(1), parts), itemgetter(0)):
        text += _mark_script("".join(part for _, part in group), script, follows_digit=text[-1:].isdigit())
    return text


def _script_of(element: Any) -> str:
    """Return `superscript`, `subscript` or `baseline`."""
    alignment = element.find(SCRIPT_PATH)
    return "baseline" if alignment is None else str(alignment.get(qn("w:val")))


def _mark_script(text: str, script: str, follows_digit: bool) -> str:
    """Mark raised or lowered text as in an equation, unless it reads well without, as `1st` and `H2O` do."""
    core = text.strip()
    if script == "superscript" and not PLAIN_SUPERSCRIPT.fullmatch(core):
        return text.replace(core, f"^({core})", 1)
    if script == "subscript" and core and (follows_digit or not core.isdigit()):
        return text.replace(core, f"_({core})", 1)
    return text


def _is_in_symbol_font(run: Any) -> bool:
    fonts = run.find(FONTS_PATH)
    return fonts is not None and fonts.get(qn("w:ascii")) == "Symbol"


def _equation_text(element: Any) -> str:
    """Write a part of an equation on one line. A sign that the file leaves out is Word's default for it."""
    match etree.QName(element).localname:
        case "rad":
            degree = _joined(element, "m:deg")
            return (f"root({degree})" if degree else "√") + f"({_joined(element, 'm:e')})"
        case "d":
            content = _joined(element, "m:e", _sign(element, "sepChr", "|"))
            return _sign(element, "begChr", "(") + content + _sign(element, "endChr", ")")
        case "m":
            rows = _joined(element, "m:mr", "; ")
            has_brackets = _select(element, "parent::m:e[count(m:*[not(self::m:ctrlPr)]) = 1]/parent::m:d")
            return rows if has_brackets else f"[{rows}]"
        case "mr":
            return _joined(element, "m:e", ", ")
        case "eqArr":
            return _joined(element, "m:e", "; ")
        case "f" if _sign(element, "type", "bar") == "noBar":  # As in a binomial coefficient.
            return _joined(element, "m:num/*") + "¦" + _joined(element, "m:den/*")
        case "nary":
            return _sign(element, "chr", "∫") + _text_of_children(element)
        case "func":
            argument = _joined(element, "m:e")
            return _joined(element, "m:fName") + (argument if argument.startswith("(") else f" {argument}")
        case "limLow":
            return f"{_joined(element, 'm:e')}_({_joined(element, 'm:lim')})"
        case "limUpp":
            return f"{_joined(element, 'm:e')}^({_joined(element, 'm:lim')})"
        case "acc":
            return _joined(element, "m:e") + _sign(element, "chr", "\N{COMBINING CIRCUMFLEX ACCENT}")
        case "bar":
            is_above = _sign(element, "pos", "bot") == "top"
            return ("overline" if is_above else "underline") + f"({_joined(element, 'm:e')})"
    text = _text_of_children(element)
    return EQUATION_TEMPLATES.get(element.tag, "{}").format(text) if text else ""


def _joined(element: Any, path: str, separator: str = "") -> str:
    return separator.join(map(_inline_text, _select(element, path)))


def _sign(element: Any, name: str, default: str) -> str:
    """Return one of the properties of a part of an equation, such as its opening bracket."""
    values = _select(element, f"m:{etree.QName(element).localname}Pr/m:{name}/@m:val")
    return str(values[0]) if values else default
