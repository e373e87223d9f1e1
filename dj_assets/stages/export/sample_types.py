"""Tells Energon what a sample is, with its own types alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

ENERGON = "megatron.energon"
LOADER = """import torch

PARTS = {parts!r}


def sample_loader(raw):
    return {{"sequence": [torch.tensor(raw[part]) for part in PARTS]}}
"""


def sample_type_files(pieces: Sequence[Mapping[str, Any]], crude: bool) -> dict[str, str]:
    """The files of `.nv-meta` that say how samples load, from the facts that the shards step left for each piece.

    Energon has no type for named arrays, and its `info` and `lint` refuse crude samples. So arrays load as the one type
    that is a list of tensors, with their names in the subflavors.
    """
    if crude:
        return {"dataset.yaml": yaml.safe_dump({"__module__": ENERGON, "__class__": "CrudeWebdataset"})}
    parts = pieces[0]["parts"] if pieces else ["txt"]
    if "txt" in parts:
        text = {"sample_type": {"__module__": ENERGON, "__class__": "TextSample"}, "field_map": {"text": "txt"}}
        return {"dataset.yaml": yaml.safe_dump(text)}
    arrays = [part for part in parts if part.endswith(".npy")]
    config = {
        "sample_type": {"__module__": ENERGON, "__class__": "InterleavedSample"},
        "sample_loader": "sample_loader.py:sample_loader",
        "part_filter": arrays,
        "subflavors": {"arrays": [part.removesuffix(".npy") for part in arrays]},
    }
    return {"dataset.yaml": yaml.safe_dump(config), "sample_loader.py": LOADER.format(parts=arrays)}
