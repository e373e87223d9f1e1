# mypy: allow-untyped-defs, disable-error-code="import-untyped"
"""All that relies on private parts of Energon. dj_tests/assets/blends/test_energon_compat.py fails if those change.

Energon 7.4.1 has two faults in joins. A version with a join therefore carries a patch, in a Python file that Energon
imports when it loads the join, so that the trainer needs nothing but Energon installed.

The source of `_mend_joins` is that patch, and it is published letter for letter. Any edit to it, even to a name, a
docstring or the formatting, changes published bytes and needs a higher `BlendPublishStep.version`. This is also why it
has no type annotations. It can use no other name from this module.
"""

import inspect

FIELD_MAP_LOADER = """\
from megatron.energon.flavors.webdataset.field_access import field_access, split_field_access

FIELDS = {{name: split_field_access(place) for name, place in {field_map!r}.items()}}


def sample_loader(raw):
    return {{name: field_access(raw, places) for name, places in FIELDS.items()}}


def part_filter(part):
    return any(place[0] == part for places in FIELDS.values() for place in places)
"""
"""The template of a Python file that loads samples as the `field_map` of a `dataset.yaml` would."""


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
