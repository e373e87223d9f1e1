"""Checks that span the recipe: names resolve, nothing is circular, and each stage gets rows that it can use."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from dj_assets.recipe.blend_validation import misfits, unknown_names, unknown_splits
from dj_assets.recipe.recipe import Recipe
from dj_assets.settings import Mistake, Place, unknown_name_message
from dj_resources.models.decoding import PROCESSORS


def find_mistakes(recipe: Recipe) -> list[Mistake]:
    """Later checks follow references, so they wait until those are sound."""
    return (
        list(_names(recipe))
        or list(_cycles(recipe))
        or [
            *(mistake for name in recipe.datasets for mistake in _stages(recipe, name)),
            *(mistake for name in recipe.datasets for mistake in _vocabulary(recipe, name)),
            *(list(unknown_splits(recipe)) or misfits(recipe)),
        ]
    )


def _section(recipe: Recipe, name: str) -> str:
    return "blends" if name in recipe.blends else "datasets"


def _names(recipe: Recipe) -> Iterator[Mistake]:
    names = [*recipe.datasets, *recipe.blends]
    taken: dict[str, str] = {}
    for name in names:
        if other := taken.get(name.lower()):
            yield Mistake(f'its files would be those of "{other}". Choose another name.', _section(recipe, name), name)
        taken[name.lower()] = name
    for name, dataset in recipe.datasets.items():
        for other in dataset.from_:
            if other not in recipe.datasets:
                yield Mistake(unknown_name_message("dataset", other, recipe.datasets), "datasets", name, "from")
        yield from _models(recipe, name)
        for other in dataset.against:
            if other not in recipe.datasets:
                yield Mistake(unknown_name_message("dataset", other, recipe.datasets), "datasets", name, "dedup")
        lender = dataset.vocabulary and dataset.vocabulary.from_
        if lender and "/" not in lender and lender not in recipe.datasets:
            message = unknown_name_message("dataset", lender, recipe.datasets) + f' For a folder, write "./{lender}".'
            yield Mistake(message, "datasets", name, "vocabulary", "from")
    yield from unknown_names(recipe)


def _models(recipe: Recipe, name: str) -> Iterator[Mistake]:
    dataset = recipe.datasets[name]
    askers: list[tuple[Any, str, Place]] = [(dataset.qa, "model", ("qa",))] if dataset.qa else []
    for index, rule in enumerate(dataset.filter):
        askers += [(rule, setting, ("filter", index, rule.name)) for setting in rule.asks]
    for asker, setting, place in askers:
        if (model := getattr(asker, setting)) not in recipe.models:
            message = unknown_name_message("model", model, recipe.models) + " Models are declared under models."
            yield Mistake(message, "datasets", name, *place, setting)
            continue
        for parameter in getattr(asker, "parameters", ()) if recipe.models[model].local else ():
            if parameter not in PROCESSORS:
                message = unknown_name_message("parameter of a local model", parameter, PROCESSORS)
                yield Mistake(message, "datasets", name, *place, "parameters", parameter)


def _cycles(recipe: Recipe) -> Iterator[Mistake]:
    try:
        TopologicalSorter({name: recipe.needs(name) for name in (*recipe.datasets, *recipe.blends)}).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        message = f"it is made from itself: {' → '.join(circle)}. Remove one of these references."
        yield Mistake(message, _section(recipe, circle[0]), circle[0])


def _stages(recipe: Recipe, name: str) -> Iterator[Mistake]:
    dataset, kind, here = recipe.datasets[name], recipe.source(name).kind, ("datasets", name)
    for stage in ("qa", "filter", "dedup"):
        if getattr(dataset, stage) and kind != "text":
            yield Mistake(f"{stage} works on text, and these rows have none. Remove it.", *here, stage)
    for other in dataset.pooled:
        if (_rows(recipe, other), recipe.source(other).columns) != (_rows(recipe, name), recipe.source(name).columns):
            message = f'"{other}" has another kind of rows than "{dataset.pooled[0]}". Blend them instead.'
            yield Mistake(message, *here, "from")
    for other in dataset.against:
        if recipe.source(other).kind != "text":
            yield Mistake(f'"{other}" has no text to compare with. Remove it from against.', *here, "dedup")
    if dataset.export.file and (kind != "text" or len(recipe.splits(name)) > 1):
        yield Mistake("one file is for text that is not split. Use export.formats.", *here, "export", "file")
    for index, rule in enumerate(dataset.filter):
        if rule.needs_pairs and not recipe.has_pairs(name):
            yield Mistake(f"{rule.name} checks QA pairs. Put it in a dataset with qa.", *here, "filter", index)
    if kind == "table" and not dataset.vocabulary and recipe.source(name).format != "criteo":
        yield Mistake("categories reach the shards as ids. Add vocabulary: {}", *here)
    if kind == "table" and dataset.shards.pack:
        yield Mistake("pack joins sequences of tokens, and a table has none. Remove it.", *here, "shards", "pack")
    if kind != "table" and "tsv" in dataset.export.formats:
        yield Mistake("tsv is for tables. Choose jsonl or parquet.", *here, "export")
    if kind == "table" and "megatron" in dataset.export.formats:
        yield Mistake("megatron is for tokens. Choose tsv, jsonl or parquet.", *here, "export")


def _rows(recipe: Recipe, name: str) -> Literal["criteo", "table", "text"]:
    source = recipe.source(name)
    return "criteo" if source.format == "criteo" else "table" if source.kind == "table" else "text"


def _vocabulary(recipe: Recipe, name: str) -> Iterator[Mistake]:
    vocabulary, here = recipe.datasets[name].vocabulary, ("datasets", name, "vocabulary")
    if vocabulary is None:
        return
    if recipe.source(name).kind == "arrays":
        yield Mistake("these rows are arrays already. Remove it.", *here)
        return
    try:
        vocabulary.check_for(_rows(recipe, name))
    except Mistake as mistake:
        yield Mistake(str(mistake), *here, *mistake.at)
    for split in vocabulary.fit if vocabulary.is_fitted else ():
        if split not in recipe.splits(name):
            yield Mistake(
                unknown_name_message("split", split, recipe.splits(name)) + " Set vocabulary.fit.", *here, "fit"
            )
    if lender := recipe.lender(name):
        if not recipe.datasets[lender].vocabulary:
            yield Mistake(f'"{lender}" has no vocabulary. Give it one.', *here, "from")
        elif _rows(recipe, lender) != _rows(recipe, name):
            yield Mistake(f'"{lender}" has another kind of rows, so its vocabulary does not fit these.', *here, "from")
