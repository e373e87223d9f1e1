"""What ingest notes about each piece."""

from typing import NotRequired

from dj_assets.engine.origins import OriginFacts


class IngestFacts(OriginFacts):
    fields: list[str]
    """Those of the fields that the source's settings name which some row has."""
    formats: dict[str, str]
    """The name of one file of each format that was read. Media files that were passed over are under `media`."""
    reasons: dict[str, int]
    """The commonest reason for setting a row aside, with its count."""
    libraries: NotRequired[dict[str, str]]
    """The version of each optional library that extracted text. A new version makes the result stale."""
