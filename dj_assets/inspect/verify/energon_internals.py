"""Everything that `verify` needs from Energon for which it has no documented interface.

A `factory` here is the object from which Energon builds the reader of one dataset: the `dataset` of a `LoadedDataset`.
"""

from typing import Any

from dj_assets.settings import Mistake

PASSES_BEFORE_GIVING_UP = 20
"""How often a worker may go through all of a dataset's exclusions, and find no sample, before it counts as stuck."""


def sample_field(sample: Any, name: str) -> Any:
    """Return a field of a sample, or None. A crude sample is a dictionary, and any other is a dataclass."""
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
    """Make a dataset raise `Mistake` on a worker that has only excluded samples, which Energon would skip for ever."""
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
            raise Mistake(f"{message}. Use fewer workers, or drop them with a filter")
        return False

    factory.sample_filter = sample_filter
