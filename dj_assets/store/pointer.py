"""The pointer to a published version: `<name>.yaml` at the top of the output folder.

A *version* is one complete, unchanging state of a dataset or blend. The pointer is what a training job opens with
Megatron-Energon, the data loader. It is a *metadataset*, Energon's YAML file that lists datasets by split. Its first
line is a comment that names the version's folder.
"""

import re

from dj_resources.storage import Folder

VERSION_LINE = re.compile(rb"# version: ((?:datasets|blends)/\w+/\w+)")


def pointer_path(name: str) -> str:
    return f"{name}.yaml"


def pointer_text(version: str, metadataset: str) -> str:
    """Return a pointer's content, given the version's folder and the metadataset's YAML."""
    return f"# version: {version}\n{metadataset}"


def published_version(output: Folder, name: str) -> str | None:
    """Return the folder of the published version, relative to the output, or None if there is none."""
    match = VERSION_LINE.match(output.read(pointer_path(name)) or b"")
    return match[1].decode() if match else None
