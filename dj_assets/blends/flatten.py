"""Flattens a split of a blend, as Energon would while loading it.

The published file names only leaves. So Energon's rules of nesting do not limit the recipe, and a later edit of someone
else's metadataset cannot reach a pinned version.
"""

from dataclasses import replace

from dj_assets.blends.external import Site, is_metadataset
from dj_assets.blends.leaves import Leaves, Scope
from dj_assets.blends.mixture import Mixture, tidy, weighted
from dj_assets.energon.prepared import CRUDE
from dj_assets.recipe import Member
from dj_assets.recipe.blend import OF_A_DATASET
from dj_assets.recipe.blend_validation import MIXED_MODES, not_a_leaf
from dj_assets.settings import Mistake


def resolve(leaves: Leaves, site: Site, member: Member, split: str, mixed_types: bool) -> Mixture:
    found = _flatten(leaves, site, member, Scope(split))
    mixture = Mixture(found.mode, [replace(leaf, factor=tidy(leaf.factor)) for leaf in found.leaves])
    for leaf in mixture.leaves if mixture.mode == "blend_epochized" else ():
        if leaf.multiplier == -1:
            raise leaf.site.error("with shuffle_over_epochs_multiplier: -1 the epoch would never end. Remove it.")
        if not leaf.in_an_epoch:
            message = f'"{leaf.name}" has {leaf.samples:,} samples, and {leaf.factor:.3g} times that is not one.'
            raise leaf.site.error(f"{message} Give it more, or remove it.")
    typed = [leaf for leaf in mixture.leaves if leaf.sample_type not in (None, CRUDE) and not mixed_types]
    for leaf in typed:
        if leaf.sample_type != (first := typed[0]).sample_type:
            raise leaf.site.error(
                f'"{leaf.name}" loads as {leaf.sample_type} and "{first.name}" as {first.sample_type}, which cannot'
                " share a batch. If your task encoder makes them alike, set mixed_types: true beside the splits."
            )
    return mixture


def _flatten(leaves: Leaves, site: Site, member: Member, outer: Scope) -> Mixture:
    try:
        return _by_kind(leaves, site, member, outer.inside(member))
    except Mistake as mistake:
        raise site.error(str(mistake), *mistake.at) from None


def _by_kind(leaves: Leaves, site: Site, member: Member, scope: Scope) -> Mixture:
    blends = site.context.recipe.blends
    if member.join:
        return Mixture("single", [leaves.join(site, member, scope)])
    if not (member.members() or member.dataset in blends or is_metadataset(member)):
        return Mixture("single", [leaves.dataset(site, member, scope)])
    if scope.subset.is_absolute:
        raise Mistake(not_a_leaf("subset"), "subset")
    for setting in OF_A_DATASET:
        if getattr(member, setting):
            raise Mistake(not_a_leaf(setting), setting)
    if member.path:
        return _flatten(leaves, *site.enter(member, scope.split), scope)
    if member.dataset:
        named = Site(site.context, ("blends", member.dataset, scope.split))
        return _flatten(leaves, named, blends[member.dataset].splits[scope.split], scope)
    parts = []
    for step, inner in member.members():
        parts.append(_flatten(leaves, site.under(*step), inner, scope))
        if parts[-1].mode not in ("single", member.kind):
            raise Mistake(MIXED_MODES, *step)
    if member.blend:
        return weighted(member, parts)
    repeated = zip(parts, member.blend_epochized, strict=True)
    return Mixture("blend_epochized", [leaf for part, inner in repeated for leaf in part.scaled(inner.repetitions)])
