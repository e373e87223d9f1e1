"""Finds the mistakes in a recipe's blends that show without any data. Publishing a blend finds the others.

A member is one of the things that a blend mixes: a dataset, a join or a nested blend. A place is the keys that lead to
a setting in the recipe, and gives an error its line. The first member of a join is called its primary.
"""

from collections.abc import Iterator

from dj_assets.recipe.blend import DATASET_SETTINGS, BlendExport, Member
from dj_assets.recipe.member_settings import Range
from dj_assets.recipe.recipe import Recipe
from dj_assets.settings import KeyPath, RecipeError, unknown_name_message

MIXED_MODES_MESSAGE = (
    "Energon cannot nest a blend by weights and one by repetitions (blend_epochized, or a budget) in one another."
    " Make them the same kind."
)
SHARE_DIGITS = 9
"""Two splits have the same share if it agrees in this many decimals."""


def unknown_names(recipe: Recipe) -> Iterator[RecipeError]:
    """Yield a mistake for each dataset or blend that a member names and the recipe lacks."""
    known_names = [*recipe.datasets, *recipe.blends]
    for place, member, _ in _all_members(recipe):
        if member.dataset and member.dataset not in known_names:
            message = unknown_name_message("dataset", member.dataset, known_names)
            if "/" in member.dataset:
                message += " For one that was prepared elsewhere, write path."
            yield RecipeError(message, *place, "dataset")
        for key, aux in member.aux.items():
            if aux.dataset and aux.dataset not in recipe.datasets:
                message = unknown_name_message("dataset", aux.dataset, recipe.datasets)
                yield RecipeError(f'{message} For a prepared folder, write "./{aux.dataset}".', *place, "aux", key)


def members_without_shards(recipe: Recipe) -> Iterator[RecipeError]:
    """Yield a mistake for each dataset with `shards: false` that a blend names. All names must exist."""
    for place, member, _ in _all_members(recipe):
        names_by_place = {(*place, "aux", key): aux.dataset for key, aux in member.aux.items()}
        for name_place, name in {place: member.dataset, **names_by_place}.items():
            if name in recipe.datasets and recipe.datasets[name].shards is None:
                message = f'a blend reads shards, and "{name}" has shards: false.'
                advice = "Remove that setting, or name a dataset that is made from it."
                yield RecipeError(f"{message} {advice}", *name_place)


def unknown_splits(recipe: Recipe) -> Iterator[RecipeError]:
    """Yield a mistake for each member that draws from a split which its dataset or blend lacks."""
    for place, member, split in _all_members(recipe):
        name = member.dataset
        if name is None:
            continue
        known_splits = recipe.blends[name].splits if name in recipe.blends else recipe.splits(name)
        if split not in known_splits:
            message = unknown_name_message(f'split of "{name}"', split, known_splits)
            yield RecipeError(f"{message} Set split_part to use it.", *place)


def incompatible_settings(recipe: Recipe) -> Iterator[RecipeError]:
    """Yield a mistake for each setting that cannot work with what it applies to. All names and splits must exist."""
    for name, blend in recipe.blends.items():
        for place, member, split in blend.walk(name):
            if member.dataset in recipe.datasets:
                yield from _dataset_mistakes(recipe, member, place)
            elif member.join:
                yield from _join_mistakes(recipe, member, place)
            elif not member.path:
                yield from _nesting_mistakes(recipe, member, place, split)
        yield from _export_mistakes(recipe, name)


def misplaced_dataset_settings(blend: Member, subset: Range | None, *place: str | int) -> Iterator[RecipeError]:
    """Yield a mistake for each setting that is for a single dataset, on a member that is a blend or a metadataset."""
    if subset and subset.is_absolute:
        message = "sample numbers are for one dataset or join, and this is a blend."
        yield RecipeError(f"{message} Write percentages, or move it inwards.", *place, "subset")
    for setting in DATASET_SETTINGS:
        if getattr(blend, setting):
            message = "this is for one dataset, and here is a blend or a metadataset."
            yield RecipeError(f"{message} Move it inwards.", *place, setting)


def has_one_row_per_sample(recipe: Recipe, dataset: str) -> bool:
    shards = recipe.shards(dataset)
    return not (shards.pack or shards.rows_per_sample or recipe.source(dataset).kind == "table")


def _all_members(recipe: Recipe) -> Iterator[tuple[KeyPath, Member, str]]:
    for name, blend in recipe.blends.items():
        yield from blend.walk(name)


def _missing_index(recipe: Recipe, dataset: str, *place: str | int) -> Iterator[RecipeError]:
    if not recipe.shards(dataset).index:
        yield RecipeError(
            f'this looks samples of "{dataset}" up by key. Remove its shards.index: false, or make that auto.', *place
        )


def _dataset_mistakes(recipe: Recipe, member: Member, place: KeyPath) -> Iterator[RecipeError]:
    name = member.dataset_or_path
    if member.group and not recipe.shards(name).group_by:
        yield RecipeError(f'"{name}" has no groups. Give it shards: {{group_by: <field>}}', *place, "group")
    if member.exclude:
        yield from _missing_index(recipe, name, *place, "exclude")
    may_be_crude = recipe.shards(name).crude or member.dataset_config
    if member.aux and not may_be_crude:
        yield RecipeError(f'Energon gives aux to a cooker. Set shards.crude: true in "{name}".', *place, "aux")
    for key, aux in member.aux.items():
        if aux.dataset:
            yield from _missing_index(recipe, aux.dataset, *place, "aux", key)


def _nesting_mistakes(recipe: Recipe, blend: Member, place: KeyPath, split: str) -> Iterator[RecipeError]:
    """`blend` lists members, or names another of the recipe's blends."""
    yield from misplaced_dataset_settings(blend, blend.subset.range if blend.subset else None, *place)
    for keys, member in blend.members():
        inner = _follow_blend_names(recipe, member, split)
        # Datasets and joins fit into both kinds of blend, and what a path holds is not known yet.
        is_blend = inner.kind in ("blend", "blend_epochized")
        if is_blend and inner.is_epochized != bool(blend.blend_epochized):
            yield RecipeError(MIXED_MODES_MESSAGE, *place, *keys)


def _follow_blend_names(recipe: Recipe, member: Member, split: str) -> Member:
    """Return the member itself, or if it names one of the recipe's blends, what that blend has for the split."""
    while member.dataset in recipe.blends:
        split = member.split_part or split
        member = recipe.blends[member.dataset].splits[split]
    return member


def _join_mistakes(recipe: Recipe, join: Member, place: KeyPath) -> Iterator[RecipeError]:
    for keys, member in join.members():
        name = member.dataset
        if name in recipe.blends:
            yield RecipeError(f'Energon joins datasets, and "{name}" is a blend. Name a dataset.', *place, *keys)
        elif name:
            yield from _missing_index(recipe, name, *place, *keys)
            if not has_one_row_per_sample(recipe, name):
                message = f'a sample of "{name}" is not one row, so it has no id to join by. Leave it out.'
                yield RecipeError(message, *place, *keys)

    (_, primary), *others = join.members()
    for keys, member in others:
        if primary.dataset in recipe.datasets and member.dataset in recipe.datasets:
            yield from _key_mistakes(recipe, primary, member, (*place, *keys))


def _key_mistakes(recipe: Recipe, primary: Member, other: Member, place: KeyPath) -> Iterator[RecipeError]:
    """Yield the reasons why the keys of two of the recipe's datasets may not match in a join."""
    primary_name = primary.dataset_or_path
    other_name = other.dataset_or_path
    roots = [recipe.root(primary_name), recipe.root(other_name)]
    if roots[0] != roots[1]:  # Datasets that are made from the same one have the same keys, even without an id.
        for root in roots:
            source = recipe.datasets[root].source
            if source and not source.id:
                yield RecipeError(f'a join matches samples by id, and "{root}" has none. Set its source.id.', *place)

    have_same_shares = _split_shares(recipe, primary_name) == _split_shares(recipe, other_name)
    if other.split_part == primary.split_part and not have_same_shares:
        message = f'"{primary_name}" and "{other_name}" have different splits, so a key could be in train for one'
        yield RecipeError(f"{message} and not for the other. Give them the same splits.", *place)


def _split_shares(recipe: Recipe, dataset: str) -> dict[str, float]:
    """Return each split's share of the rows. A split by files gets 0: whether those agree shows only in the keys."""
    splits = recipe.splits(dataset)
    remaining_share = 1 - sum(split.share or 0 for split in splits.values())
    shares = {}
    for name, split in splits.items():
        share = remaining_share if split.rest else split.share
        shares[name] = round(share or 0, SHARE_DIGITS)
    return shares


def _export_mistakes(recipe: Recipe, name: str) -> list[RecipeError]:
    blend = recipe.blends[name]
    if not blend.export.formats:
        return []
    messages: list[str] = []
    for split in blend.splits:
        for member, _ in recipe.blend_members(name, split):
            messages += _reasons_against_export(recipe, blend.export, member)
    return [RecipeError(message, "blends", name, "export") for message in dict.fromkeys(messages)]


def _reasons_against_export(recipe: Recipe, export: BlendExport, member: Member) -> Iterator[str]:
    wants_megatron = "megatron" in export.formats
    if member.join or member.path:
        yield f"these formats hold this recipe's own rows, and {member.path or 'a join'} is not that. Remove one."
    if wants_megatron and (member.subset or member.exclude):
        yield "Megatron's list takes whole splits. Remove megatron, or each subset and exclude."
    if wants_megatron and member.group:
        yield "Megatron's list takes whole splits. Remove megatron, or make each group a dataset with from and filter."
    if member.dataset in recipe.datasets:
        if export.has_rows and not has_one_row_per_sample(recipe, member.dataset):
            yield f'a sample of "{member.dataset}" is not one row, so it cannot be a line. Remove one.'
        if wants_megatron and "megatron" not in recipe.datasets[member.dataset].export.formats:
            yield f'the list names the files of "{member.dataset}". Give it export: megatron too.'
