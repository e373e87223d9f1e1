"""Reads published output as a trainer does: with Energon or webdataset, and nothing of ours."""

import gc
from itertools import islice

import webdataset
from megatron.energon import (
    Cooker,
    DefaultTaskEncoder,
    WorkerConfig,
    get_train_dataset,
    get_val_dataset,
    reraise_exception,
    stateless,
)
from megatron.energon.savable_loader import BasicDataLoader


@stateless
def _as_it_is(sample):
    return dict(sample)


class CrudeEncoder(DefaultTaskEncoder):
    cookers = (Cooker(_as_it_is),)


def worker_config(workers=0, rank=0, world_size=1):
    """By default Energon logs a sample that fails, and goes on."""
    return WorkerConfig(rank=rank, world_size=world_size, num_workers=workers, global_error_handler=reraise_exception)


def read(dataset, count=None):
    gc.freeze()  # A loader collects garbage as it starts and every few samples, which is most of a small test's time.
    try:
        return list(islice(BasicDataLoader(dataset, gc_collect_every_n_steps=0, watchdog_timeout_seconds=None), count))
    finally:
        gc.unfreeze()


def training(path, split="train", workers=0, **settings):
    defaults = {"batch_size": None, "shuffle_buffer_size": None, "max_samples_per_sequence": None}
    return get_train_dataset(path, split_part=split, worker_config=worker_config(workers), **defaults | settings)


def energon(path, split="train", count=None, crude=False, **settings):
    """One pass over a split, or so many draws."""
    encoder = {"task_encoder": CrudeEncoder() if crude else DefaultTaskEncoder()}
    return read(training(path, split, repeat=count is not None, **encoder | settings), count)


def in_order(path, split="train", **settings):
    """Each sample once and unshuffled, whatever the weights."""
    return read(get_val_dataset(path, split_part=split, batch_size=None, worker_config=worker_config(), **settings))


def plain(shards):
    return list(webdataset.WebDataset(list(map(str, shards)), shardshuffle=False).decode())
