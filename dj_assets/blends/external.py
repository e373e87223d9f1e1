"""What a blend reads besides the recipe's own datasets: other people's datasets and metadatasets, and lists."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import xxhash
import yaml
from pydantic import ValidationError

from dj_assets.energon.prepared import META, Address, PreparedDataset, read_config, read_prepared
from dj_assets.engine.context import StepContext
from dj_assets.recipe import Member
from dj_assets.recipe.blend import THEIRS
from dj_assets.recipe.document import Document
from dj_assets.recipe.member_settings import Aux
from dj_assets.settings import Mistake, Place, unknown_name_message
from dj_assets.store.pointer import pointer_path
from dj_resources.errors import UserError
from dj_resources.storage import is_url


@dataclass(frozen=True)
class Site:
    """Where a member is written: in the recipe, or in a metadataset that the recipe names at `place`."""

    context: StepContext
    place: Place
    files: tuple[Address, ...] = ()
    """The metadatasets on the way, outermost first."""

    def under(self, *step: str | int) -> "Site":
        return self if self.files else Site(self.context, (*self.place, *step))

    def error(self, message: str, *at: str | int) -> UserError:
        inside = f"in {self.files[-1].location}: " if self.files else ""
        return self.context.recipe_file.error(inside + message, *self.under(*at).place)

    def address(self, path: str) -> Address:
        if self.files:
            return self.files[-1] / ".." / path
        file = self.context.recipe_file
        is_relative = not any(is_url(each) or each.startswith(("/", "~")) for each in (path, file.recipe.output))
        return Address(file.locate(path).rstrip("/"), is_relative)

    def enter(self, member: Member, split: str) -> tuple["Site", Member]:
        """A split of the metadataset that a member names."""
        address = self.address(str(member.path))
        for name in (*self.context.recipe.datasets, *self.context.recipe.blends):
            if address.location == self.context.output.locate(pointer_path(name)):
                raise self.error(
                    f"this recipe writes that file, so it may be out of date. Write dataset: {name}", "path"
                )
        if address.location in (file.location for file in self.files):
            raise self.error(f"{address.location} is made from itself. Remove one of the references.")
        try:
            splits = self.context.memoize(("metadataset", address), lambda: _read_metadataset(self.context, address))
        except Mistake as mistake:
            raise self.error(str(mistake), "path") from None
        if split not in splits:
            raise self.error(
                unknown_name_message(f"split of {member.path}", split, splits) + " Set split_part to use it."
            )
        return Site(self.context, self.place, (*self.files, address)), splits[split]

    def prepared(self, member: Member, address: Address) -> PreparedDataset:
        config = None
        if member.dataset_config:
            is_theirs = member.path and (self.files or "/" not in member.dataset_config)
            config = address / META / member.dataset_config if is_theirs else self.address(member.dataset_config)
        key = ("prepared", address, member.split_config, config)
        try:
            return self.context.memoize(
                key, lambda: read_prepared(address, self.context.storage, member.split_config, config)
            )
        except Mistake as mistake:
            raise self.error(str(mistake)) from None

    def text(self, path: str, *at: str) -> str:
        address = self.address(path)
        content = self.context.memoize(("file", address), lambda: address.read(self.context.storage))
        if content is None:
            raise self.error(f"there is no file {address.location}. Relative paths start at the recipe's folder.", *at)
        try:
            return content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise self.error(f"{address.location} is not UTF-8 text. Save it as that.", *at) from None

    def to_exclude(self, member: Member) -> list[str]:
        if member.exclude is None:
            return []
        lines = self.text(member.exclude.file, "exclude", "file").split("\n") if member.exclude.file else ()
        return [*member.exclude.names, *filter(None, map(str.strip, lines))]

    def aux(self, aux: Aux) -> Address | None:
        """None for one of the recipe's datasets."""
        path = aux.path or aux.fs_path or (aux.dataset if self.files else None)
        return self.address(path) if path else None


def is_metadataset(member: Member) -> bool:
    return bool(member.path and member.path.endswith((".yaml", ".yml")))


def _read_metadataset(context: StepContext, address: Address) -> dict[str, Member]:
    content, document = address.read(context.storage), Document()
    if content is None:
        raise Mistake(f"there is no file {address.location}. Relative paths start at the recipe's folder.")
    place: Place = ()
    try:
        data = document.parse(content.replace(b"${", b"$${"))
        if not isinstance(data, dict) or not isinstance(data.get("splits"), dict):
            raise Mistake("it has no splits, so it is not a metadataset. Name one, or a prepared folder.")
        splits = {}
        for split, member in data["splits"].items():
            place = ("splits", split)
            splits[split] = Member.model_validate(_without_nulls(_in_second_form(member)), context=THEIRS)
            for at, inner, _ in splits[split].walk(place, split):
                if inner.dataset:
                    raise Mistake(f"Energon knows a member by its path. Write path: {inner.dataset}", *at)
        return splits
    except yaml.YAMLError as error:
        raise Mistake(f"{address.location} is not valid YAML: {' '.join(str(error).split())}") from None
    except Mistake as mistake:
        raise Mistake(f"{address.location}:{document.line(mistake.at)}: {mistake}") from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        place = (*place, *first["loc"], *getattr(cause, "at", ()))
        message = cause or f"{place[-1]}: {first['msg']}"
        raise Mistake(f"{address.location}:{document.line(place)}: {message}") from None


def _in_second_form(split: Any) -> Any:
    """The first Metadataset calls a blend `datasets`, and has one `subflavor`."""
    if not isinstance(split, dict) or not isinstance(members := split.pop("datasets", None), list):
        return split
    for member in members:
        if isinstance(member, dict) and (flavor := member.pop("subflavor", None)):
            member["subflavors"] = {"__subflavor__": flavor} | (member.get("subflavors") or {})
    return split | {"blend": members}


def _without_nulls(value: Any) -> Any:
    """To Energon a null setting is an absent one, but for the multiplier."""
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    if not isinstance(value, dict):
        return value
    own = {key: item for key, item in value.items() if item is not None or key == "shuffle_over_epochs_multiplier"}
    return {key: item if key == "subflavors" else _without_nulls(item) for key, item in own.items()}


def outside_state(site: Site, member: Member, split: str) -> Iterator[Any]:
    """All that a member reads from outside the recipe, as JSON. Shards are not opened, so they are not covered."""
    context, split = site.context, member.split_part or split
    output = Address(context.output.location, True)
    if member.exclude:
        yield xxhash.xxh3_128_hexdigest("\n".join(site.to_exclude(member)).encode())
    for key, aux in member.aux.items():
        if address := site.aux(aux):
            if not aux.fs_path and site.under("aux", key).prepared(Member(path=address.location), address).uuid is None:
                raise site.error(f"{address.location} has no index. Run `energon prepare` on it.", "aux", key)
            if aux.fs_path and address.is_relative and not os.path.isdir(address.location):
                raise site.error(f"there is no folder {address.location}. Check the name, or make it.", "aux", key)
            yield address.seen_from(output)
    if is_metadataset(member):
        inside, found = site.enter(member, split)
        yield [member.path, repr(found)]
        yield from outside_state(inside, found, split)
    elif member.path:
        data = site.prepared(member, site.address(member.path))
        code = {setting: text.hex() for setting, text in data.code.items()}
        listed = [list(data.counts.items()), data.splits, sorted(data.excluded)]
        yield [data.address.seen_from(output), listed, repr(data.config), code, data.uuid]
    elif member.dataset_config:
        try:
            config, code_files = read_config(site.address(member.dataset_config), context.storage)
        except Mistake as mistake:
            raise site.error(str(mistake), "dataset_config") from None
        yield [repr(config), {setting: text.hex() for setting, text in code_files.items()}]
    for step, inner in member.members():
        yield from outside_state(site.under(*step), inner, split)
