"""Describes all that a blend reads from outside the recipe, so that the blend is made again when any of it changes.

That includes the datasets and the metadatasets (YAML files of mixtures) that other tools have prepared for the data
loader Energon. The description goes into the blend's fingerprint, the hash that its result is stored under. Any change
to the description's form makes users' published blends stale.
"""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import xxhash

from dj_assets.blends.external import MemberLocation, is_metadataset
from dj_assets.blends.member_text import member_text
from dj_assets.energon.address import Address
from dj_assets.energon.prepared import MISSING_INDEX_ADVICE, read_config
from dj_assets.recipe import Member
from dj_assets.recipe.member_settings import Aux
from dj_assets.settings import RecipeError


def external_state(location: MemberLocation, member: Member, outer_split: str) -> Iterator[Any]:
    """Yield one JSON value for each thing that this member, or a member under it, reads from outside the recipe.

    Shards are not opened, so a change to one is noticed only if the dataset is prepared again.
    """
    split = member.split_part or outer_split
    if member.exclude:
        yield xxhash.xxh3_128_hexdigest("\n".join(location.read_excluded_names(member)).encode())
    for key, aux in member.aux.items():
        if address := location.resolve_aux(aux):
            _require_aux(location.child("aux", key), aux, address)
            yield _path_from_output(location, address)

    if is_metadataset(member):
        inner_location, inner_member = location.open_metadataset(member, split)
        yield [member.path, member_text(inner_member)]
        yield from external_state(inner_location, inner_member, split)
    elif member.path:
        yield _dataset_state(location, member, location.resolve(member.path))
    elif member.dataset_config:
        yield _dataset_config_state(location, location.resolve(member.dataset_config))

    for keys, child in member.members():
        yield from external_state(location.child(*keys), child, split)


def _require_aux(location: MemberLocation, aux: Aux, address: Address) -> None:
    """Raise an error if Energon could not read files from an auxiliary dataset or folder."""
    if aux.fs_path:
        # An absolute path may exist only on the trainer's machine.
        if address.is_relative and not os.path.isdir(address.location):
            raise location.error(f"there is no folder {address.location}. Check the name, or make it.")
    elif not location.read_dataset(Member(path=address.location), address).has_index:
        raise location.error(f"{address.location} has no index. {MISSING_INDEX_ADVICE}")


def _dataset_state(location: MemberLocation, member: Member, address: Address) -> list[Any]:
    dataset = location.read_dataset(member, address)
    path = _path_from_output(location, dataset.address)
    shards = [list(dataset.counts.items()), dataset.splits, sorted(dataset.excluded)]
    return [path, shards, repr(dataset.config), _as_hex(dataset.code), dataset.uuid]


def _dataset_config_state(location: MemberLocation, address: Address) -> list[Any]:
    try:
        config, code = read_config(address, location.context.storage)
    except RecipeError as mistake:
        raise location.error(str(mistake), "dataset_config") from None
    return [repr(config), _as_hex(code)]


def _path_from_output(location: MemberLocation, address: Address) -> str:
    return address.path_from(Address(location.context.output.location, is_relative=True))


def _as_hex(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: content.hex() for name, content in files.items()}
