"""Tells Energon what a sample is, with its own types alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from dj_assets.natural_order import natural_order
from dj_assets.rows.media import ENDINGS, kind_of

ENERGON = "megatron.energon"
LOADER = """import torch

PARTS = {parts!r}


def sample_loader(raw):
    return {{"sequence": [torch.tensor(raw[part]) for part in PARTS]}}
"""
MEDIA_LOADER = """PARTS = {parts!r}


def sample_loader(raw):
    image, audio, video = ([raw[part] for part in PARTS[kind] if part in raw] for kind in ("image", "audio", "video"))
    return dict({sample})
"""
PAIR = 'context=raw["json"]["query"], answers=[raw["json"]["response"]]'
ASKED = {
    "image chat": ("VQASample", f"image=image[0], {PAIR}"),
    "video chat": ("VidQASample", f"video=video[0], {PAIR}"),
    "video": ("VidQASample", 'video=video[0], context=raw["txt"]'),
}
MIXED = "SimilarityInterleavedSample", 'images=image, texts=[raw["txt"]], audio=audio, video=video'


def sample_type_files(pieces: Sequence[Mapping[str, Any]], crude: bool) -> dict[str, str]:
    """The files of `.nv-meta` that say how samples load, from the facts that the shards step left for each piece.

    Energon has no type for named arrays, and its `info` and `lint` refuse crude samples. So arrays load as the one type
    that is a list of tensors, with their names in the subflavors.
    """
    if crude:
        return {"dataset.yaml": yaml.safe_dump({"__module__": ENERGON, "__class__": "CrudeWebdataset"})}
    parts = pieces[0]["parts"] if pieces else ["txt"]
    if "txt" in parts:
        forms = {form for piece in pieces for form in piece.get("forms", ["text"])}
        return _documents(
            forms, sorted({name for piece in pieces for name in piece.get("media", ())}, key=natural_order)
        )
    arrays = [part for part in parts if part.endswith(".npy")]
    subflavors = {"arrays": [part.removesuffix(".npy") for part in arrays]}
    return _loaded("InterleavedSample", arrays, LOADER.format(parts=arrays), subflavors=subflavors)


def _documents(forms: set[str], media: Sequence[str]) -> dict[str, str]:
    """The narrowest type that every sample fits."""
    by_kind = {kind: [name for name in media if kind_of(name) == kind] for kind in ENDINGS}
    image = ",".join(by_kind["image"])
    if forms <= {"text"}:
        return _mapped("TextSample", text="txt")
    if forms == {"class"}:
        return _mapped("ImageClassificationSample", image=image, label="cls")
    if forms <= {"image", "class"}:
        return _mapped("ImageSample", image=image)
    if forms <= {"image", "class", "caption"}:
        return _mapped("CaptioningSample", image=image, caption="txt")
    kind, sample = ASKED.get(next(iter(forms)), MIXED) if len(forms) == 1 else MIXED
    parts = ["txt", "json", *filter(kind_of, media)]
    return _loaded(kind, parts, MEDIA_LOADER.format(parts=by_kind, sample=sample))


def _mapped(kind: str, **fields: str) -> dict[str, str]:
    config = {"sample_type": {"__module__": ENERGON, "__class__": kind}, "field_map": fields}
    return {"dataset.yaml": yaml.safe_dump(config)}


def _loaded(kind: str, parts: list[str], loader: str, **more: Any) -> dict[str, str]:
    config = {"sample_type": {"__module__": ENERGON, "__class__": kind}, "part_filter": parts, **more}
    config["sample_loader"] = "sample_loader.py:sample_loader"
    return {"dataset.yaml": yaml.safe_dump(config), "sample_loader.py": loader}
