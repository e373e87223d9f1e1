"""Reads the files outside the recipe that a blend's members name: datasets, metadatasets and lists of exclusions.

A member is one of the things that a blend mixes. A prepared dataset is one that the data loader Energon can open, and a
metadataset is Energon's YAML file for a mixture. The members of a metadataset are read as if the recipe had them. An
`Address` is a path or a URL.
"""

from dataclasses import dataclass

from dj_assets.energon.address import Address
from dj_assets.energon.meta_files import META_FOLDER
from dj_assets.energon.metadataset_reader import read_metadataset
from dj_assets.energon.prepared import PreparedDataset, read_prepared
from dj_assets.engine.context import StepContext
from dj_assets.recipe import Member
from dj_assets.recipe.member_settings import Aux
from dj_assets.settings import KeyPath, RecipeError, unknown_name_message
from dj_assets.store.pointer import pointer_path
from dj_resources.errors import UserError
from dj_resources.storage import is_url


def is_metadataset(member: Member) -> bool:
    return member.path is not None and member.path.endswith((".yaml", ".yml"))


@dataclass(frozen=True)
class MemberLocation:
    """Where a member is written: in the recipe, or in a metadataset that the recipe leads to.

    This decides where the member's relative paths start, and which line its errors name.
    """

    context: StepContext
    place: KeyPath
    """The keys that lead to the member in the recipe, or to the outermost metadataset if it is inside one."""
    metadatasets: tuple[Address, ...] = ()
    """The metadatasets that lead from the recipe to the member, outermost first. The last one has the member."""

    @classmethod
    def of_split(cls, context: StepContext, blend: str, split: str) -> "MemberLocation":
        return cls(context, ("blends", blend, split))

    def child(self, *keys: str | int) -> "MemberLocation":
        """Return the location of something that is written under this member."""
        return self if self.metadatasets else MemberLocation(self.context, (*self.place, *keys))

    def error(self, message: str, *keys: str | int) -> UserError:
        """Return an error that names a line of the recipe. `keys` lead from the member to the setting."""
        if self.metadatasets:
            message = f"in {self.metadatasets[-1].location}: {message}"
        return self.context.recipe_file.error(message, *self.child(*keys).place)

    def resolve(self, path: str) -> Address:
        """Return the address that a path means when it is written here."""
        if self.metadatasets:
            return self.metadatasets[-1] / ".." / path
        location = self.context.recipe_file.locate(path).rstrip("/")
        return Address(location, is_relative=_is_relative(path) and _is_relative(self.context.recipe.output))

    def resolve_aux(self, aux: Aux) -> Address | None:
        """Return the address of an auxiliary dataset or folder, or None if it is one of the recipe's datasets."""
        # In a metadataset, a bare name is a relative path too.
        path = aux.path or aux.fs_path or (aux.dataset if self.metadatasets else None)
        return self.resolve(path) if path else None

    def open_metadataset(self, member: Member, split: str) -> tuple["MemberLocation", Member]:
        """Read the metadataset that the member names. Return the location of one of its splits, and that split."""
        address = self.resolve(str(member.path))
        self._refuse_own_output(address)
        if any(address.location == outer.location for outer in self.metadatasets):
            raise self.error(f"{address.location} is made from itself. Remove one of the references.")
        storage = self.context.storage
        try:
            splits = self.context.memoize(("metadataset", address), lambda: read_metadataset(address, storage))
        except RecipeError as mistake:
            raise self.error(str(mistake), "path") from None
        if split not in splits:
            message = unknown_name_message(f"split of {member.path}", split, splits)
            raise self.error(f"{message} Set split_part to use it.")
        return MemberLocation(self.context, self.place, (*self.metadatasets, address)), splits[split]

    def _refuse_own_output(self, address: Address) -> None:
        recipe = self.context.recipe
        for name in (*recipe.datasets, *recipe.blends):
            if address.location == self.context.output.locate(pointer_path(name)):
                message = f"this recipe writes that file, so it may be out of date. Write dataset: {name}"
                raise self.error(message, "path")

    def read_dataset(self, member: Member, address: Address) -> PreparedDataset:
        """Read the dataset at an address, with the member's `split_config` and `dataset_config` in place of its own."""
        config = self._dataset_config_address(member, address)
        try:
            return self.context.memoize(
                ("prepared", address, member.split_config, config),
                lambda: read_prepared(address, self.context.storage, member.split_config, config),
            )
        except RecipeError as mistake:
            raise self.error(str(mistake)) from None

    def _dataset_config_address(self, member: Member, dataset: Address) -> Address | None:
        if not member.dataset_config:
            return None
        # Energon always looks for this file in the dataset. The recipe does so only for a bare name beside `path`.
        if member.path and (self.metadatasets or "/" not in member.dataset_config):
            return dataset / META_FOLDER / member.dataset_config
        return self.resolve(member.dataset_config)

    def read_excluded_names(self, member: Member) -> list[str]:
        """Return the ids, keys and shards that the member excludes, from both `exclude.names` and `exclude.file`."""
        if member.exclude is None:
            return []
        names = list(member.exclude.names)
        if member.exclude.file:
            lines = self._read_text(member.exclude.file, "exclude", "file").split("\n")
            names += filter(None, map(str.strip, lines))
        return names

    def _read_text(self, path: str, *keys: str) -> str:
        address = self.resolve(path)
        content = self.context.memoize(("file", address), lambda: address.read(self.context.storage))
        if content is None:
            message = f"there is no file {address.location}. Relative paths start at the recipe's folder."
            raise self.error(message, *keys)
        try:
            return content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise self.error(f"{address.location} is not UTF-8 text. Save it as that.", *keys) from None


def _is_relative(path: str) -> bool:
    return not (is_url(path) or path.startswith(("/", "~")))
