"""What ingest notes beside the rows of each piece, a part that the source is cut into."""

from typing import NotRequired

from typing_extensions import TypedDict

from dj_assets.engine.origins import OriginFacts


class NoticeTotal(TypedDict):
    """The notices of one kind and subject, as `dj_assets.io.notices` defines those, with where the first one was."""

    kind: str
    subject: str
    records: int
    file: str
    place: str
    example: str


class IngestFacts(OriginFacts):
    fields: list[str]
    """The fields that the source's settings name and that some row has."""
    formats: dict[str, str]
    """One file's name for each format that was read. Under `media` is an image, audio or video file, if any was met."""
    reasons: dict[str, int]
    """The commonest reason for setting a row aside, with its count."""
    notices: NotRequired[list[NoticeTotal]]
    libraries: NotRequired[dict[str, str]]
    """The version of each optional library that extracted text. With another version, the piece is read again."""
