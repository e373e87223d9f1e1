"""What goes into the extraction of a text, and what comes out."""

from typing import Literal, NamedTuple

NO_MAIN_TEXT = "the page has no main text"


class Document(NamedTuple):
    kind: Literal["html", "response", "pdf", "docx"]
    """A `response` is an HTTP response in a web archive, with its headers."""
    content: bytes
    label: str
    """The name of its file in errors."""
    record: int | None = None
    """Its number in a web archive, counted from one."""
    url: str | None = None


class Extracted(NamedTuple):
    """A document's text, or the reason why it has none."""

    text: str = ""
    reason: str = ""
    is_error: bool = False
    """Whether the reason is a sign of damage."""
    has_embedded_document: bool = False
    """Whether the document holds another, whose text is left out."""


def text_or_reason(text: str | None, reason_if_blank: str) -> Extracted:
    if not text or text.isspace():
        return Extracted(reason=reason_if_blank)
    return Extracted(text)
