"""Decides whether a dataset's versions get `index.sqlite`, the file that says where the sample with a given key is.

Energon's loader reads samples in order without it. It is needed only in these cases:

- Energon reads an `aux` dataset by key, and gives a cooker its own dataset in the same way if it has `need_primary`.
- A join matches keys, and `exclude` names them.
- A `subset` is measured in tokens or bytes by adding up the sizes of its samples.
"""

from collections.abc import Iterator

from dj_assets.recipe.blend import Member
from dj_assets.recipe.recipe import Recipe


def writes_index(recipe: Recipe, dataset: str) -> bool:
    """Return the dataset's `shards.index`, with `auto` decided."""
    shards = recipe.shards(dataset)
    if shards.index != "auto":
        return shards.index
    if shards.crude:  # The cooker is in the trainer's code, so its needs cannot be seen.
        return True
    for blend in recipe.blends.values():
        for split, member in blend.splits.items():
            if dataset in _indexed_datasets(recipe, member, split, is_subset=False, is_measured=False):
                return True
    return False


def _indexed_datasets(recipe: Recipe, member: Member, split: str, is_subset: bool, is_measured: bool) -> Iterator[str]:
    """Yield the datasets whose index this member needs, or one under it.

    `is_subset` and `is_measured` say whether a blend around it has a subset, and whether one goes by tokens or bytes.
    """
    split = member.split_part or split
    is_subset = is_subset or member.subset is not None
    is_measured = is_measured or member.unit != "samples"
    yield from (aux.dataset for aux in member.aux.values() if aux.dataset)
    yield from (side.dataset for side in member.join.values() if side.dataset)

    inner_members = [inner for _, inner in member.members()]
    if member.dataset in recipe.blends:
        inner_members = [recipe.blends[member.dataset].splits[split]]
    elif member.dataset:
        may_be_crude = member.dataset_config is not None
        if member.exclude or may_be_crude or (is_subset and is_measured):
            yield member.dataset
    for inner in inner_members:
        yield from _indexed_datasets(recipe, inner, split, is_subset, is_measured)
