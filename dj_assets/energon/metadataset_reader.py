"""Reads a metadataset that was written elsewhere: a YAML file that tells the data loader Energon which datasets to mix.

A recipe's blends use the same words as Energon's MetadatasetV2, so each split is read as a blend's `Member`.
"""

from typing import Any

import yaml
from pydantic import ValidationError

from dj_assets.energon.address import Address
from dj_assets.recipe import Member
from dj_assets.recipe.blend import EXTERNAL_FILE_CONTEXT
from dj_assets.recipe.document import YamlDocument
from dj_assets.settings import RecipeError
from dj_resources.storage import Storage


def read_metadataset(address: Address, storage: Storage) -> dict[str, Member]:
    """Return the member that each split is made of. A mistake raises a `RecipeError` that names the file and line."""
    content = address.read(storage)
    if content is None:
        raise RecipeError(f"there is no file {address.location}. Relative paths start at the recipe's folder.")
    document = YamlDocument()
    try:
        # Energon fills in no `${VARIABLES}`, so they are escaped from the recipe's parser, which would.
        parsed = document.parse(content.replace(b"${", b"$${"))
        if not isinstance(parsed, dict) or not isinstance(parsed.get("splits"), dict):
            raise RecipeError("it has no splits, so it is not a metadataset. Name one, or a prepared folder.")
        return {split: _read_split(split, settings) for split, settings in parsed["splits"].items()}
    except yaml.YAMLError as error:
        cause_on_one_line = " ".join(str(error).split())
        raise RecipeError(f"{address.location} is not valid YAML: {cause_on_one_line}") from None
    except RecipeError as mistake:
        raise RecipeError(f"{address.location}:{document.line(mistake.at)}: {mistake}") from None


def _read_split(split: str, settings: Any) -> Member:
    try:
        member = Member.model_validate(_drop_nulls(_upgrade_to_v2(settings)), context=EXTERNAL_FILE_CONTEXT)
    except ValidationError as error:
        raise _first_mistake(error, split) from None
    for place, nested_member, _ in member.walk(("splits", split), split):
        if nested_member.dataset:
            raise RecipeError(f"Energon knows a member by its path. Write path: {nested_member.dataset}", *place)
    return member


def _first_mistake(error: ValidationError, split: str) -> RecipeError:
    details = error.errors()[0]
    place = ("splits", split, *details["loc"])
    raised_by_validator = details.get("ctx", {}).get("error")
    if raised_by_validator:
        return RecipeError(str(raised_by_validator), *place, *getattr(raised_by_validator, "at", ()))
    return RecipeError(f"{place[-1]}: {details['msg']}", *place)


def _upgrade_to_v2(split: Any) -> Any:
    """Rewrite a split of Energon's first Metadataset, which calls a blend `datasets` and has a single `subflavor`."""
    if not isinstance(split, dict):
        return split
    members = split.pop("datasets", None)
    if not isinstance(members, list):
        return split
    for member in members:
        subflavor = member.pop("subflavor", None) if isinstance(member, dict) else None
        if subflavor:
            member["subflavors"] = {"__subflavor__": subflavor} | (member.get("subflavors") or {})
    return split | {"blend": members}


def _drop_nulls(value: Any) -> Any:
    """Remove the settings that are null, which Energon treats as absent.

    A null multiplier stays, because it turns shuffling off. So do nulls among the subflavors, which are plain data.
    """
    if isinstance(value, list):
        return [_drop_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    settings = {}
    for name, item in value.items():
        if item is not None or name == "shuffle_over_epochs_multiplier":
            settings[name] = item if name == "subflavors" else _drop_nulls(item)
    return settings
