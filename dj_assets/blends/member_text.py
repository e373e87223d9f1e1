"""Writes a member of an external metadataset as text, for the fingerprint of a blend that names that metadataset.

A metadataset is Energon's YAML file for a mixture, and a member is one entry in it. A fingerprint is the hash that
decides whether a stored result can be reused.

The text looks like Python, but the names in `_LAYOUTS` are a stored format. They stay as they are when a class or a
field is renamed, because any change to the text makes users' published blends stale. For the same reason, a new setting
may appear in the text only where it differs from its default.
"""

from collections.abc import Callable
from typing import Any

from dj_assets.recipe import Member
from dj_assets.recipe.member_settings import Aux, Budget, Exclude, Joiner, Range, Subset

Fields = dict[str, Any]


def member_text(member: Member) -> str:
    """Return a text that differs between any two members with different settings."""
    return _text(member)


def _text(value: Any) -> str:
    if type(value) in _LAYOUTS:
        name, fields_of = _LAYOUTS[type(value)]
        fields = ", ".join(f"{label}={_text(field)}" for label, field in fields_of(value).items())
        return f"{name}({fields})"
    if isinstance(value, dict):
        entries = ", ".join(f"{key!r}: {_text(item)}" for key, item in value.items())
        return f"{{{entries}}}"
    if isinstance(value, tuple):
        items = ", ".join(map(_text, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    return repr(value)  # Only plain data is left: None, booleans, numbers, strings, and lists of plain data.


def _member_fields(member: Member) -> Fields:
    fields: Fields = {
        "dataset": member.dataset,
        "path": member.path,
        "join": member.join,
        "blend": member.blend,
        "blend_epochized": member.blend_epochized,
        "weight": member.weight,
        "repetitions": member.repetitions,
        "nonmatch": member.nonmatch,
        "split_part": member.split_part,
        "subset": member.subset,
        "subflavors": member.subflavors,
        "shuffle_over_epochs_multiplier": member.shuffle_over_epochs_multiplier,
        "exclude": member.exclude,
        "aux": member.aux,
        "dataset_config": member.dataset_config,
        "split_config": member.split_config,
        "tokens": member.tokens,
        "joiner": member.joiner,
        "weigh_by": member.weigh_by,
        "temperature": member.temperature,
        "budget": member.budget,
    }
    if member.group:
        fields["group"] = member.group
    return fields


def _subset_fields(subset: Subset) -> Fields:
    return {"range": subset.range}


def _range_fields(bounds: Range) -> Fields:
    return {
        "first": bounds.first,
        "last": bounds.last,
        "low": bounds.low,
        "high": bounds.high,
        "is_absolute": bounds.is_absolute,
    }


def _exclude_fields(exclude: Exclude) -> Fields:
    return {"names": exclude.names, "file": exclude.file}


def _aux_fields(aux: Aux) -> Fields:
    return {"dataset": aux.dataset, "path": aux.path, "fs_path": aux.fs_path}


def _joiner_fields(joiner: Joiner) -> Fields:
    return {"module": joiner.module, "class_": joiner.class_, "function": joiner.function}


def _budget_fields(budget: Budget) -> Fields:
    return {
        "samples": budget.samples,
        "tokens": budget.tokens,
        "bytes": None if budget.bytes is None else int(budget.bytes),
        "max_repetitions": budget.max_repetitions,
    }


_LAYOUTS: dict[type, tuple[str, Callable[[Any], Fields]]] = {
    Member: ("Member", _member_fields),
    Subset: ("Subset", _subset_fields),
    Range: ("Range", _range_fields),
    Exclude: ("Exclude", _exclude_fields),
    Aux: ("Aux", _aux_fields),
    Joiner: ("Joiner", _joiner_fields),
    Budget: ("Budget", _budget_fields),
}
"""For each class of settings, its name in the text, and a function that returns its fields by their names there."""
