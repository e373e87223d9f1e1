"""Chooses the class that the data loader Energon loads a dataset's samples as, and makes the files that say so.

Only Energon's own classes are used, so a trainer needs no other package. A sample is made of parts, which are files in
a tar named `<key>.<part>`. Where each field of the class is one part, `dataset.yaml` has a `field_map`. Otherwise it
names a generated `sample_loader.py`.

A piece is one of the parts that a source is cut into, and its `ShardFacts` describe the shards made from it. A sample's
form is what it holds, such as `caption` or `image chat`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import yaml

from dj_assets.energon.meta_files import CONFIG_FILE
from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.energon.yaml_files import ENERGON_MODULE
from dj_assets.natural_order import natural_order
from dj_assets.rows.media import EXTENSIONS_BY_KIND, media_kind_of

ARRAY_LOADER = """import torch

PARTS = {parts!r}


def sample_loader(raw):
    return {{"sequence": [torch.tensor(raw[part]) for part in PARTS]}}
"""
MEDIA_LOADER = """PARTS = {parts!r}


def sample_loader(raw):
    image, audio, video = ([raw[part] for part in PARTS[kind] if part in raw] for kind in ("image", "audio", "video"))
    return dict({fields})
"""


class _MediaSample(NamedTuple):
    class_name: str
    fields: str
    """The keyword arguments that `MEDIA_LOADER` makes the sample from."""


QUESTION_AND_ANSWER = 'context=raw["json"]["query"], answers=[raw["json"]["response"]]'
MEDIA_SAMPLE_BY_FORM = {
    "image chat": _MediaSample("VQASample", f"image=image[0], {QUESTION_AND_ANSWER}"),
    "video chat": _MediaSample("VidQASample", f"video=video[0], {QUESTION_AND_ANSWER}"),
    "video": _MediaSample("VidQASample", 'video=video[0], context=raw["txt"]'),
}
ANY_MEDIA_SAMPLE = _MediaSample(
    "SimilarityInterleavedSample", 'images=image, texts=[raw["txt"]], audio=audio, video=video'
)


def sample_type_files(pieces: Sequence[ShardFacts], crude: bool) -> dict[str, str]:
    """Return the files of `.nv-meta` that say how samples load, given the facts of the pieces that have shards.

    With `crude`, Energon leaves the samples as dictionaries of their parts.
    """
    if crude:
        return {CONFIG_FILE: yaml.safe_dump(_energon_class("CrudeWebdataset"))}
    parts = common_parts(pieces)
    return _document_files(pieces) if "txt" in parts else _array_files(parts)


def common_parts(pieces: Sequence[ShardFacts]) -> list[str]:
    """Return the parts that every sample of these pieces has. A dataset without samples counts as text."""
    return pieces[0]["parts"] if pieces else ["txt"]


def _array_files(parts: Sequence[str]) -> dict[str, str]:
    """Energon has no class for named arrays, and its `info` and `lint` commands refuse crude samples.

    So arrays load as the one class that is a list of tensors, with their names in the subflavors.
    """
    array_parts = [part for part in parts if part.endswith(".npy")]
    subflavors = {"arrays": [part.removesuffix(".npy") for part in array_parts]}
    loader = ARRAY_LOADER.format(parts=array_parts)
    return _files_with_loader("InterleavedSample", array_parts, loader, subflavors=subflavors)


def _document_files(pieces: Sequence[ShardFacts]) -> dict[str, str]:
    """Choose the narrowest class that every sample fits, from the forms that `rows.media` gave the samples."""
    forms: set[str] = set()
    distinct_media_parts: set[str] = set()
    for piece in pieces:
        forms.update(piece.get("forms", ["text"]))
        distinct_media_parts.update(piece.get("media", []))
    media_parts = sorted(distinct_media_parts, key=natural_order)
    parts_by_kind = {}
    for kind in EXTENSIONS_BY_KIND:
        parts_by_kind[kind] = [part for part in media_parts if media_kind_of(part) == kind]

    any_image = ",".join(parts_by_kind["image"])  # Of the parts in such a list, Energon takes the first that exists.
    if forms <= {"text"}:
        return _files_with_field_map("TextSample", text="txt")
    if forms == {"class"}:
        return _files_with_field_map("ImageClassificationSample", image=any_image, label="cls")
    if forms <= {"image", "class"}:
        return _files_with_field_map("ImageSample", image=any_image)
    if forms <= {"image", "class", "caption"}:
        return _files_with_field_map("CaptioningSample", image=any_image, caption="txt")

    sample = ANY_MEDIA_SAMPLE
    if len(forms) == 1:
        [form] = forms
        sample = MEDIA_SAMPLE_BY_FORM.get(form, ANY_MEDIA_SAMPLE)
    loaded_parts = ["txt", "json", *filter(media_kind_of, media_parts)]
    loader = MEDIA_LOADER.format(parts=parts_by_kind, fields=sample.fields)
    return _files_with_loader(sample.class_name, loaded_parts, loader)


def _files_with_field_map(class_name: str, **field_map: str) -> dict[str, str]:
    return {CONFIG_FILE: yaml.safe_dump({"sample_type": _energon_class(class_name), "field_map": field_map})}


def _files_with_loader(class_name: str, parts: list[str], loader: str, **other_settings: Any) -> dict[str, str]:
    config = {
        "sample_type": _energon_class(class_name),
        "part_filter": parts,
        "sample_loader": "sample_loader.py:sample_loader",
        **other_settings,
    }
    return {CONFIG_FILE: yaml.safe_dump(config), "sample_loader.py": loader}


def _energon_class(name: str) -> dict[str, str]:
    return {"__module__": ENERGON_MODULE, "__class__": name}
