"""The pointer to a published version: `<name>.yaml` at the top of the output folder.

It is the Energon metadataset that a training job opens. Its first line is a comment that names the version's folder.
"""

import re

from dj_resources.storage import Folder

VERSION_LINE = re.compile(rb"# version: ((?:datasets|blends)/\w+/\w+)")


def pointer_path(name: str) -> str:
    return f"{name}.yaml"


def pointer_text(version: str, metadataset: str) -> str:
    return f"# version: {version}\n{metadataset}"


def published_version(output: Folder, name: str) -> str | None:
    """Return the folder of the published version, relative to the output, or None if there is none."""
    match = VERSION_LINE.match(output.read(pointer_path(name)) or b"")
    return match[1].decode() if match else None
