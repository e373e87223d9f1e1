# mypy: allow-untyped-defs, disable-error-code="import-untyped"
"""All that relies on private parts of Energon, the data loader.

dj_tests/assets/blends/test_energon_compat.py fails if those parts change.

Energon 7.4.1 has two faults in joins. A version with a join therefore carries a patch, in a Python file that Energon
imports when it loads the join, so that the trainer needs nothing but Energon installed.

The source of `_mend_joins` is that patch, and it is published letter for letter. Any edit to it, even to a name, a
docstring or the formatting, changes published bytes and needs a higher `BlendPublishStep.version`. This is also why it
has no type annotations. It can use no other name from this module.

The other functions are for `verify`. A `factory` is the object from which Energon builds the reader of one dataset:
the `dataset` of a `LoadedDataset`.
"""

import inspect
from typing import Any

from dj_assets.settings import RecipeError

PASSES_BEFORE_GIVING_UP = 20
"""How often a worker may go through all of a dataset's exclusions, and find no sample, before it counts as stuck."""

FIELD_MAP_LOADER = """\
from megatron.energon.flavors.webdataset.field_access import field_access, split_field_access

FIELDS = {{name: split_field_access(place) for name, place in {field_map!r}.items()}}


def sample_loader(raw):
    return {{name: field_access(raw, places) for name, places in FIELDS.items()}}


def part_filter(part):
    return any(place[0] == part for places in FIELDS.values() for place in places)
"""
"""The template of a Python file that loads samples as the `field_map` of a `dataset.yaml` would."""


def sample_field(sample: Any, name: str) -> Any:
    """Return a field of a sample, or None. A crude (undecoded) sample is a dictionary, and any other is a dataclass."""
    return sample.get(name) if isinstance(sample, dict) else getattr(sample, name, None)


def position_in_blend(sample: Any) -> int:
    """Return the position of the member that a blend drew a sample from.

    Each wrapper around a dataset adds its class's name to the sample's restore key, and a blend adds the position too.
    """
    restore_key = sample_field(sample, "__restore_key__")
    return int(restore_key[restore_key.index("BlendDataset") + 1])


def excludes_samples(factory: Any) -> bool:
    return bool(getattr(factory, "sample_excludes", None))


def fail_instead_of_hanging(factory: Any, member: str, workers: int) -> None:
    """Make a worker that has only excluded samples raise an error. Energon would skip them for ever."""
    if not excludes_samples(factory):
        return
    is_included = factory.sample_filter
    epochs_per_pass = max(factory.shuffle_over_epochs or 1, 1)
    max_skipped = PASSES_BEFORE_GIVING_UP * len(factory.sample_excludes) * epochs_per_pass
    skipped_in_a_row = 0

    def sample_filter(key: str) -> bool:
        nonlocal skipped_in_a_row
        if is_included(key):
            skipped_in_a_row = 0
            return True
        skipped_in_a_row += 1
        if skipped_in_a_row > max_skipped:
            message = f'one of {workers:,} workers gets only excluded samples of "{member}", and would hang'
            raise RecipeError(f"{message}. Use fewer workers, or drop them with a filter")
        return False

    factory.sample_filter = sample_filter


def join_patch_source() -> str:
    """Return the code to append to a Python file, so that importing the file patches Energon's joins."""
    return f"\n\n{inspect.getsource(_mend_joins)}\n\n{_mend_joins.__name__}()\n"


def _mend_joins():
    """Two faults of joins in Energon 7.4.1. Each change applies only where Energon would raise."""
    from megatron.energon.flavors.webdataset import itar_reader, sample_loader

    reader, loader = itar_reader.JoinIndexFileITarReader, sample_loader.WebdatasetSampleLoaderDataset
    if hasattr(reader, "_joins_are_mended") or not hasattr(reader, "_get_item_by_sample_pointer"):
        return
    read, restore = reader._get_item_by_sample_pointer, loader.restore_sample

    def read_or_none(self, pointer, *args, **kwargs):
        """For `nonmatch: none` it marks a missing sample with -1, and then tries to read that."""
        return None if pointer.tar_file_id == -1 else read(self, pointer, *args, **kwargs)

    def restore_sample(self, key):
        """It puts the join's name in front of a sample's key, and then cannot restore a shuffle buffer."""
        return restore(self, key[1:] if key[0] == "JoinedWebdatasetFactory" else key)

    reader._get_item_by_sample_pointer, loader.restore_sample = read_or_none, restore_sample
    reader._joins_are_mended = True
