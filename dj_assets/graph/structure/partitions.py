"""Maps the engine's partitions to Dagster's.

A partition is a group of *pieces*, the parts that a source is cut into. A step's partitions are *numbered*, from 0 to
the recipe's `partitions` minus one, or *named* after its files by a dataset's `partition_by`. Numbered partitions are
static in Dagster, and named ones are dynamic. One Dagster run can hold only assets that have the same partitions, that
is, the same *scheme*.
"""

import re
from collections.abc import Collection, Sequence
from functools import cached_property

import dagster as dg

from dj_assets.engine.pieces import Partitions, Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.status import partitioning_dataset
from dj_assets.engine.step import Step
from dj_assets.graph.structure.names import DagsterNames
from dj_assets.recipe import RecipeFile

PLACEHOLDER_KEY = "(files not listed yet)"
KEYS_PER_INSERT = 10_000
"""How many partition keys are added at a time, because SQLite limits the number of values in one statement."""
UNSTORABLE_CHARACTER = re.compile("[\\x00-\\x1f\\ud800-\\udfff]")
"""A control character, or the surrogate that stands for a byte of a file name that is not UTF-8."""

PartitionScheme = str | None
"""The dataset whose `partition_by` names the partitions, or None for the numbered ones."""
PartitionKey = str | None
"""Dagster's key for a partition, or None for an asset that has no partitions."""


class RecipePartitions:
    """The partitions of all of a recipe's steps."""

    def __init__(self, file: RecipeFile, names: DagsterNames, steps: Sequence[Step]) -> None:
        self._numbered_count = file.recipe.partitions
        self._names = names
        self._schemes = {step: partitioning_dataset(step) for step in steps}
        self.named_schemes = [name for name in file.recipe.datasets if name in self._schemes.values()]
        """The datasets whose `partition_by` is in use."""

    def scheme(self, step: Step) -> PartitionScheme:
        """Return a step's scheme. A step without partitions has its dataset's, so that both fit in one run."""
        return self._schemes[step]

    @cached_property
    def definitions(self) -> dict[PartitionScheme, dg.PartitionsDefinition]:
        numbers = [str(number) for number in range(self._numbered_count)]
        definitions: dict[PartitionScheme, dg.PartitionsDefinition] = {None: dg.StaticPartitionsDefinition(numbers)}
        for dataset in self.named_schemes:
            definitions[dataset] = dg.DynamicPartitionsDefinition(name=self._definition_name(dataset))
        return definitions

    def definition(self, step: Step) -> dg.PartitionsDefinition:
        return self.definitions[self.scheme(step)]

    def key_of(self, step: Step, piece: Piece) -> str:
        """Return the key of the step's partition that holds a piece."""
        return str(piece.group if self.scheme(step) else piece.partition)

    def to_engine(self, step: Step, keys: Collection[str] | None) -> Partitions | None:
        """Turn Dagster's keys into the engine's partitions. In both, None stands for all partitions."""
        if keys is None or self.scheme(step):
            return keys
        return [int(key) for key in keys]

    def keys(self, instance: dg.DagsterInstance, scheme: PartitionScheme) -> Sequence[str]:
        """Return a scheme's keys in the order that ranges follow. Named ones are in the order they were registered."""
        return self.definitions[scheme].get_partition_keys(dynamic_partitions_store=instance)

    def any_key(self, instance: dg.DagsterInstance, scheme: PartitionScheme) -> str:
        """Return a key that exists. If no name is registered yet, add a placeholder, which `register` removes."""
        if scheme and not self.keys(instance, scheme):
            instance.add_dynamic_partitions(self._definition_name(scheme), [PLACEHOLDER_KEY])
        return self.keys(instance, scheme)[-1]

    def register(self, instance: dg.DagsterInstance, plan: Plan, dataset: str, remove: bool = True) -> set[str]:
        """Add to Dagster the partitions that a dataset's files have, and return the keys that were removed.

        With `remove`, partitions that have no file any more are deleted.
        """
        definition_name = self._definition_name(dataset)
        current_keys = checked_partition_names(plan, dataset)
        registered_keys = set(instance.get_dynamic_partitions(definition_name))
        new_keys = [key for key in current_keys if key not in registered_keys]
        for start in range(0, len(new_keys), KEYS_PER_INSERT):
            instance.add_dynamic_partitions(definition_name, new_keys[start : start + KEYS_PER_INSERT])
        if not remove:
            return set()
        if dataset in plan.sources.snapshots:
            # The plan leaves out the latest files, whose partitions may be registered already and have to stay.
            obsolete_keys = registered_keys & {PLACEHOLDER_KEY}
        else:
            obsolete_keys = registered_keys.difference(current_keys)
        for key in obsolete_keys:
            instance.delete_dynamic_partition(definition_name, key)
        return obsolete_keys

    def _definition_name(self, dataset: str) -> str:
        return f"dj_{self._names.group_name(dataset)}"


def checked_partition_names(plan: Plan, dataset: str) -> list[str]:
    """Return the names that `partition_by` gives to a dataset's files. Fail on one that Dagster cannot store."""
    names = plan.sources.groups(dataset)
    for name in names:
        if UNSTORABLE_CHARACTER.search(name):
            message = f"Dagster cannot name a partition {name!a}. Rename the file, or match less of its path."
            raise plan.recipe_file.error(message, "datasets", dataset, "partition_by")
    return names
