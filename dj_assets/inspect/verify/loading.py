"""Draws samples with Energon itself. Nothing else imports it, since that takes seconds."""

import gc
import importlib
import io
import random
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from dj_assets.blends.mixture import HELD_OUT
from dj_assets.inspect.verify.published import PublishedSplit
from dj_assets.settings import Mistake

energon: Any = importlib.import_module("megatron.energon")

DRAWS, WHOLE_EPOCH, PROBED, WORKERS = 2000, 10_000, 16, 32
"""Samples drawn from a mixture; the longest epoch that is drawn whole; samples read of each member; workers tried."""


@dataclass
class Drawn:
    samples: Counter[int] = field(default_factory=Counter)
    """By the member's position."""
    sizes: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    """In the unit that the blend weighs by."""
    types: list[str] = field(default_factory=list)
    is_epoch: bool = False


def _raise(error: Exception, *_: Any) -> None:
    raise error


def _as_it_is(sample: Any, **aux: Any) -> Any:
    return sample


def _encoder() -> Any:
    cooker = energon.Cooker(energon.stateless(_as_it_is))
    return type("Encoder", (energon.DefaultTaskEncoder,), {"cookers": [cooker]})()


def _read(dataset: Any) -> Any:
    return energon.savable_loader.BasicDataLoader(dataset, gc_collect_every_n_steps=0, watchdog_timeout_seconds=None)


@contextmanager
def _quietly() -> Iterator[None]:
    """Energon prints as it loads a join, and each of its loaders starts by collecting garbage among all of torch."""
    gc.freeze()
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'pin_memory'")
            yield
    finally:
        gc.unfreeze()


@contextmanager
def joiners_at_hand(joiners: Sequence[dict[str, str]], folder: Path) -> Iterator[list[str]]:
    """Where a joiner's module is absent, one that keeps the primary sample stands in. Gives the names of those."""
    stand_ins, absent = {"__main__"}, list[str]()  # The trainer's script is not this one.
    with ExitStack() as stack:
        sys.path.append(str(folder))
        stack.callback(sys.path.remove, str(folder))
        stack.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        for joiner in joiners:
            module, name = joiner["__module__"], joiner.get("__class__") or joiner["__function__"]
            try:
                importlib.import_module(module)
            except ModuleNotFoundError:
                sys.modules[module] = ModuleType(module)
                stand_ins.add(module)
                stack.callback(sys.modules.pop, module)
            except SystemExit:
                raise Mistake(f"{module} exits when it is imported. Put {name} in a module that is no script") from None
            if module in stand_ins and not hasattr(sys.modules[module], name):
                primary = staticmethod(lambda *listed, **named: next(iter((*listed, *named.values()))))
                setattr(sys.modules[module], name, type(name, (energon.Sample,), {"from_joined": primary}))
                stack.callback(delattr, sys.modules[module], name)
                absent.append(f"{module}:{name}")
        yield absent


def draw(path: str, split: str, published: PublishedSplit, workers: int) -> Drawn:
    """`workers` counts those of all ranks. Energon shares samples out by that alone, so each is tried as a rank."""
    with _quietly():
        loader, encoder, drawn = energon.load_dataset(path), _encoder(), Drawn()

        def load(rank: int, count: int, training: bool) -> tuple[Any, dict[str, Any]]:
            config = energon.WorkerConfig(rank=rank, world_size=count, num_workers=0, global_error_handler=_raise)
            shared = {"split_part": split, "worker_config": config, "decoder": encoder.decoder}
            # One shard at a time is what a member that is not shuffled needs.
            found = loader.get_datasets(
                training=training, max_samples_per_sequence=100, parallel_shard_iters=1, **shared
            )
            return found, {"worker_config": config, "batch_size": None}

        found, arguments = load(0, 1, training=False)
        if len(found.datasets) != len(published.members):
            raise Mistake("it has other members than its version. If it was edited, run again to restore it")
        for leaf, member in zip(found.datasets, published.members, strict=True):
            first = list(islice(_read(encoder.build_val_datasets(datasets=[leaf], **arguments)), PROBED))
            if len(first) != min(PROBED, member["samples"]) and not leaf.dataset.__dict__.get("sample_excludes"):
                raise Mistake(f'"{member["dataset"]}" ends after {len(first)} of {member["samples"]:,} samples')
            drawn.types += [type(sample).__name__ for sample in first[:1]]
        if split in HELD_OUT or workers > sum(member["samples"] for member in published.members):
            return drawn
        ranks = random.Random(0).sample(range(workers), min(workers, WORKERS))
        epoch = sum(member.get("in_an_epoch", 0) for member in published.members)
        drawn.is_epoch = 0 < epoch <= WHOLE_EPOCH and workers <= WORKERS
        each = PROBED if published.mode == "single" else -(-DRAWS // len(ranks))
        for rank in ranks:
            found, arguments = load(rank, workers, training=True)
            for leaf, member in zip(found.datasets, published.members, strict=True) if not epoch else ():
                if getattr(leaf.dataset, "sample_excludes", None):
                    leaf.dataset.sample_filter = _never_stuck(leaf.dataset, member["dataset"], workers)
            mixed = encoder.build_train_datasets(
                datasets=found.datasets, blend_mode=found.blend_mode, repeat=not epoch, **arguments
            )
            for sample in islice(_read(mixed), None if drawn.is_epoch else each):
                which = _member_of(sample) if len(found.datasets) > 1 else 0
                drawn.samples[which] += 1
                drawn.sizes[which] += _size(sample, published.unit, published.members[which])
        return drawn


def _never_stuck(dataset: Any, name: str, workers: int) -> Callable[[str], bool]:
    """A worker whose samples are all excluded would go round them for ever, here as in training."""
    keeps, refused = dataset.sample_filter, 0

    def sample_filter(key: str) -> bool:
        nonlocal refused
        refused = 0 if keeps(key) else refused + 1
        if refused > 20 * len(dataset.sample_excludes) * max(dataset.shuffle_over_epochs or 1, 1):
            message = f'one of {workers:,} workers gets only excluded samples of "{name}", and would hang'
            raise Mistake(f"{message}. Use fewer workers, or drop them with a filter")
        return not refused

    return sample_filter


def _field(sample: Any, name: str) -> Any:
    return sample.get(name) if isinstance(sample, dict) else getattr(sample, name, None)


def _member_of(sample: Any) -> int:
    key = _field(sample, "__restore_key__")
    return int(key[key.index("BlendDataset") + 1])


def _size(sample: Any, unit: str, member: dict[str, Any]) -> float:
    """Measured on the sample where it is plain text or tokens, and otherwise the member's average."""
    arrays = (_field(sample, "__subflavors__") or {}).get("arrays") or []
    if unit == "bytes" and member.get("sample_type") == "TextSample":
        return len(sample.text.encode())
    if unit == "tokens" and arrays == ["tokens"] and member.get("sample_type"):
        return int(sample.sequence[0].numel())
    return float(member.get(unit, 0) / member["samples"])
