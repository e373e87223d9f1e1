"""Mistakes in a blend that show without any data. The others are found when it is published."""

from collections.abc import Iterator

from dj_assets.recipe.blend import OF_A_DATASET, Member
from dj_assets.recipe.recipe import Recipe
from dj_assets.settings import Mistake, Place, unknown_name_message

MIXED_MODES = (
    "Energon cannot nest a blend by weights and one by repetitions (blend_epochized, or a budget) in one another."
    " Make them the same kind."
)


def not_a_leaf(setting: str) -> str:
    if setting == "subset":
        return "sample numbers are for one dataset or join, and this is a blend. Write percentages, or move it inwards."
    return "this is for one dataset, and here is a blend or a metadataset. Move it inwards."


def unknown_names(recipe: Recipe) -> Iterator[Mistake]:
    names = [*recipe.datasets, *recipe.blends]
    for name, blend in recipe.blends.items():
        for place, member, _ in blend.walk(name):
            if member.dataset and member.dataset not in names:
                advice = " For one that was prepared elsewhere, write path." * ("/" in member.dataset)
                yield Mistake(unknown_name_message("dataset", member.dataset, names) + advice, *place, "dataset")
            for key, aux in member.aux.items():
                if aux.dataset and aux.dataset not in recipe.datasets:
                    advice = f' For a prepared folder, write "./{aux.dataset}".'
                    yield Mistake(
                        unknown_name_message("dataset", aux.dataset, recipe.datasets) + advice, *place, "aux", key
                    )


def unknown_splits(recipe: Recipe) -> Iterator[Mistake]:
    for name, blend in recipe.blends.items():
        for place, member, split in blend.walk(name):
            if other := member.dataset:
                offered = recipe.blends[other].splits if other in recipe.blends else recipe.splits(other)
                if split not in offered:
                    yield Mistake(
                        unknown_name_message(f'split of "{other}"', split, offered) + " Set split_part to use it.",
                        *place,
                    )


def misfits(recipe: Recipe) -> Iterator[Mistake]:
    """Names and splits must be sound by now."""
    for name, blend in recipe.blends.items():
        for place, member, split in blend.walk(name):
            if member.dataset in recipe.datasets:
                yield from _dataset(recipe, member, place)
            elif member.join:
                yield from _join(recipe, member, place)
            elif not member.path:
                yield from _nesting(recipe, member, place, split)
        yield from {str(mistake): mistake for mistake in _export(recipe, name)}.values()


def _needs_index(recipe: Recipe, name: str, *place: str | int) -> Iterator[Mistake]:
    if not recipe.datasets[name].shards.index:
        yield Mistake(f'this looks samples of "{name}" up by key. Remove its shards.index: false.', *place)


def _dataset(recipe: Recipe, member: Member, place: Place) -> Iterator[Mistake]:
    name = str(member.dataset)
    if member.exclude:
        yield from _needs_index(recipe, name, *place, "exclude")
    if member.aux and not (recipe.datasets[name].shards.crude or member.dataset_config):
        yield Mistake(f'Energon gives aux to a cooker. Set shards.crude: true in "{name}".', *place, "aux")
    for key, aux in member.aux.items():
        if aux.dataset:
            yield from _needs_index(recipe, aux.dataset, *place, "aux", key)


def _is_epochized(recipe: Recipe, member: Member, split: str) -> bool | None:
    """None for what fits into both kinds of blend, or is not known yet."""
    split = member.split_part or split
    if member.dataset in recipe.blends:
        return _is_epochized(recipe, recipe.blends[member.dataset].splits[split], split)
    return bool(member.blend_epochized or member.budget) if member.blend or member.blend_epochized else None


def _nesting(recipe: Recipe, member: Member, place: Place, split: str) -> Iterator[Mistake]:
    if member.subset and member.subset.range.is_absolute:
        yield Mistake(not_a_leaf("subset"), *place, "subset")
    for setting in OF_A_DATASET:
        if getattr(member, setting):
            yield Mistake(not_a_leaf(setting), *place, setting)
    for step, inner in member.members():
        if _is_epochized(recipe, inner, split) not in (None, bool(member.blend_epochized)):
            yield Mistake(MIXED_MODES, *place, *step)


def in_rows(recipe: Recipe, name: str) -> bool:
    """Whether each of its samples is one row."""
    shards = recipe.datasets[name].shards
    return not (shards.pack or shards.rows_per_sample or recipe.source(name).kind == "table")


def _shares(recipe: Recipe, name: str) -> dict[str, float]:
    """Splits by file have no share. Whether those agree shows only in the keys."""
    splits = recipe.splits(name)
    rest = 1 - sum(split.share or 0 for split in splits.values())
    return {key: round(rest if split.rest else split.share or 0, 9) for key, split in splits.items()}


def _join(recipe: Recipe, join: Member, place: Place) -> Iterator[Mistake]:
    primary = join.members()[0][1]
    for step, member in join.members():
        name, here = member.dataset, (*place, *step)
        if name in recipe.blends:
            yield Mistake(f'Energon joins datasets, and "{name}" is a blend. Name a dataset.', *here)
        elif name:
            yield from _needs_index(recipe, name, *here)
            if not in_rows(recipe, name):
                yield Mistake(f'a sample of "{name}" is not one row, so it has no id to join by. Leave it out.', *here)
    if not primary.dataset or primary.dataset in recipe.blends:
        return
    for step, member in join.members()[1:]:
        if not member.dataset or member.dataset in recipe.blends:
            continue
        pair, here = (primary.dataset, member.dataset), (*place, *step)
        roots = dict.fromkeys(map(recipe.root, pair))
        for root in roots if len(roots) > 1 else ():
            if (source := recipe.datasets[root].source) and not source.id:
                yield Mistake(f'a join matches samples by id, and "{root}" has none. Set its source.id.', *here)
        if member.split_part == primary.split_part and _shares(recipe, pair[0]) != _shares(recipe, pair[1]):
            message = f'"{pair[0]}" and "{pair[1]}" have different splits, so a key could be in train for one'
            yield Mistake(f"{message} and not for the other. Give them the same splits.", *here)


def _export(recipe: Recipe, name: str) -> Iterator[Mistake]:
    export, here = recipe.blends[name].export, ("blends", name, "export")
    for split in recipe.blends[name].splits if export.formats else ():
        for member, _ in recipe.blend_members(name, split):
            if member.join or member.path:
                what = "a join" if member.join else member.path
                yield Mistake(f"these formats hold this recipe's own rows, and {what} is not that. Remove one.", *here)
            if "megatron" in export.formats and (member.subset or member.exclude):
                yield Mistake("Megatron's list takes whole splits. Remove megatron, or each subset and exclude.", *here)
            if (other := member.dataset) in recipe.datasets:
                if export.has_rows and not in_rows(recipe, other):
                    yield Mistake(f'a sample of "{other}" is not one row, so it cannot be a line. Remove one.', *here)
                if "megatron" in export.formats and "megatron" not in recipe.datasets[other].export.formats:
                    yield Mistake(f'the list names the files of "{other}". Give it export: megatron too.', *here)
