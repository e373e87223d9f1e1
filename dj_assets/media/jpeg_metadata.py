"""Removes a JPEG's metadata without decoding it, so that its pixels stay exactly as they were."""

import re

MARKER = re.compile(rb"\xff([^\x00\xff])")
START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"
START_OF_SCAN = 0xDA
METADATA_MARKERS = frozenset([*range(0xE0, 0xF0), 0xFE])
"""Those of the segments for applications, and of comments."""
NEEDED_SEGMENTS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
"""How those of them begin that say what the colours mean."""


def without_metadata(jpeg: bytes) -> bytes:
    """What follows the image goes too. A phone puts previews there, which have metadata of their own."""
    kept = [START_OF_IMAGE]
    position = len(START_OF_IMAGE)
    while (marker := MARKER.search(jpeg, position)) and marker[1][0] != START_OF_SCAN:
        length_end = marker.end() + 2
        position = marker.end() + max(int.from_bytes(jpeg[marker.end() : length_end]), 2)
        if marker[1][0] not in METADATA_MARKERS or jpeg.startswith(NEEDED_SEGMENTS, length_end):
            kept.append(jpeg[marker.start() : position])
    scans, end, _ = jpeg[position:].partition(END_OF_IMAGE)
    return b"".join([*kept, scans, end])
