"""Turns the names that a user lists under `exclude` into exclusions for Energon, the data loader.

A name may be a row's id, a sample's key, a shard's file name or path, or `<shard>/<key>`. A key is an id with its
unsafe characters escaped. Energon takes only the path of a shard, or that path followed by a key.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import polars as pl

from dj_assets.energon.index_reader import SAMPLES_PER_QUERY, SampleIndex
from dj_assets.energon.meta_files import parse_exclusion
from dj_assets.engine.origins import OriginStep
from dj_assets.engine.step import PieceStep
from dj_assets.recipe.blend_validation import has_one_row_per_sample
from dj_assets.rows.keys import escape_key
from dj_assets.settings import RecipeError


def find_exclusions(
    names: Sequence[str], index: SampleIndex, shards_step: PieceStep | None
) -> tuple[set[str], list[str]]:
    """Return the exclusions for these names, and the names that match no sample.

    `shards_step` is that of the dataset, unless it was prepared elsewhere.

    A name that looks like a shard's and matches nothing is a `RecipeError`.
    """
    shards_by_name = _shards_by_name(index.shards)
    exclusions: set[str] = set()
    sample_names = []
    for name in dict.fromkeys(names):
        if name in shards_by_name:
            exclusions.update(shards_by_name[name])
        else:
            sample_names.append(name)

    unmatched: list[str] = []
    for start in range(0, len(sample_names), SAMPLES_PER_QUERY):
        batch = sample_names[start : start + SAMPLES_PER_QUERY]
        batch_exclusions, batch_unmatched = _find_samples(batch, shards_by_name, index)
        exclusions |= batch_exclusions
        if suffixes := shards_step and _suffixes_of_parts(shards_step):
            part_exclusions, ids_with_parts = _find_parts(batch, suffixes, index)
            exclusions |= part_exclusions
            batch_unmatched = [name for name in batch_unmatched if name not in ids_with_parts]
        unmatched += batch_unmatched

    for name in unmatched:
        if name.endswith(".tar") and "://" not in name:  # A URL is more likely to be a row's id.
            message = f'it has no shard "{name}". A shard is renamed when its rows change, so ids make a safer list.'
            raise RecipeError(message, "exclude")
    return exclusions, unmatched


def _shards_by_name(shards: Sequence[str]) -> dict[str, list[str]]:
    """Return the shards that each path and each file name stands for. Shards in two folders can share a file name."""
    shards_by_name = defaultdict(list)
    for shard in shards:
        for name in {shard, posixpath.basename(shard)}:
            shards_by_name[name].append(shard)
    return dict(shards_by_name)


def _find_samples(
    names: Sequence[str], shards_by_name: Mapping[str, list[str]], index: SampleIndex
) -> tuple[set[str], list[str]]:
    """Try each name as an id, then as a key, then as `<shard>/<key>`. Return the exclusions and the unmatched names."""
    keys_if_ids = dict(zip(names, escape_key(pl.Series(names)), strict=True))
    keys_if_keys = {name: name for name in names}
    keys_after_shards = {}
    for name in names:
        shard, key = parse_exclusion(name)
        if key and shard in shards_by_name:
            keys_after_shards[name] = key

    exclusions = set()
    matched: set[str] = set()
    for key_by_name in (keys_if_ids, keys_if_keys, keys_after_shards):
        candidates = [name for name in key_by_name if name not in matched]
        matches = index.find([key_by_name[name] for name in candidates])
        for key_number, shard_number in zip(matches.key_numbers.tolist(), matches.shard_numbers.tolist(), strict=True):
            name = candidates[key_number]
            exclusions.add(f"{index.shards[shard_number]}/{key_by_name[name]}")
            matched.add(name)
    return exclusions, [name for name in names if name not in matched]


def _suffixes_of_parts(shards_step: PieceStep) -> str | None:
    """Return a pattern for what follows an id in the key of a chunk or another part of its row, if there are any."""
    makers = [step for step in shards_step.ancestors if isinstance(step, PieceStep) and step.makes_new_rows]
    if not any(step.new_rows_share_id for step in makers):
        return None
    return f"({'|'.join(dict.fromkeys(step.key_suffix_pattern for step in makers))})+"


def _find_parts(ids: Sequence[str], suffixes: str, index: SampleIndex) -> tuple[set[str], set[str]]:
    """Return the exclusions for the samples that were made from the rows with these ids, and the ids that have any."""
    exclusions = set()
    matched = set()
    for keys in (escape_key(pl.Series(ids)).to_list(), ids):
        for position, shard_number, key in index.find_by_prefix([f"{key}-" for key in keys]):
            if re.fullmatch(suffixes, key.removeprefix(keys[position])):
                exclusions.add(f"{index.shards[shard_number]}/{key}")
                matched.add(ids[position])
    return exclusions, matched


def explain_unmatched_ids(shards_step: PieceStep) -> str | None:
    """Return why excluding by id may have missed rows of this dataset, or None if there is no such reason."""
    recipe = shards_step.recipe
    if not has_one_row_per_sample(recipe, shards_step.name):
        return "Its samples hold many rows each, so rows with these ids stay in. Drop them from the dataset."
    if _has_generated_rows(shards_step) and not _suffixes_of_parts(shards_step):
        return "A pair has a key of its own, so the pairs of documents with these ids stay in. List the pairs' keys."
    if pooled := recipe.datasets[recipe.root(shards_step.name)].pooled:
        return f'A pooled row has the name of its dataset in front, as in "{pooled[0]}-<id>". Write them so.'
    return None


def _has_generated_rows(step: PieceStep) -> bool:
    """Return whether the rows that were read or pooled have been replaced with new ones on their way to this step."""
    while not isinstance(step, OriginStep):
        if step.makes_new_rows:
            return True
        step = step.upstream
    return False
