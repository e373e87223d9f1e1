"""Reads each published file once, to compare it with its checksum, to hash its texts and to decode its images.

A version lists the checksums of the files in its folder. Its shards lie outside that folder, and each is named by its
own checksum. Beside a shard is its `.idx`, which holds the offset of each sample and then the end of the last one. An
external shard belongs to a dataset that dj-assets did not write, and has no checksum.
"""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.energon.address import Address
from dj_assets.engine.plan import Plan
from dj_assets.inspect.verify.images import find_broken_images, may_have_images
from dj_assets.inspect.verify.published import read_version_json
from dj_assets.inspect.verify.tar_texts import BLOCK_SIZE, END_OF_ARCHIVE, are_headers, hash_texts
from dj_assets.publish.version_writer import CHECKSUMS_FILE
from dj_assets.store.hashing import hash_file

OFFSET_TYPE = np.dtype("<i8")
MAX_BROKEN_IMAGES_SHOWN = 3


class SampleText(NamedTuple):
    """The hash of a sample's text, and where in its shard that sample is."""

    text_hash: int
    number: int
    """The sample's position in the shard, counted from zero."""
    offset: int
    """Where the sample starts in the shard, in bytes."""
    key: str


class FileScan(NamedTuple):
    """What reading one file showed."""

    size: int
    """How many bytes count as verified. It is 0 for a file that was not read."""
    error: str | None = None
    texts: Sequence[SampleText] = ()


class _ShardContent(NamedTuple):
    checksum: str
    texts: list[SampleText]
    has_samples_at_offsets: bool
    """False if the index was seen to point at something other than the start of a sample."""
    trailer: bytes
    """What follows the last sample."""
    broken_images: list[str]


def scan_version_files(plan: Plan, version: str) -> list[FileScan]:
    """Compare each file in a version's folder with its checksum."""
    output = plan.store.output
    checksums = read_version_json(plan, version, CHECKSUMS_FILE)["files"]

    def scan_file(name: str) -> FileScan:
        path = f"{version}/{name}"
        size = output.size(path)
        if size is None:
            return FileScan(0, f"{output.locate(path)} is missing. Run again.")
        with output.open(path) as file:
            checksum = hash_file(file)
        if checksum != checksums[name]:
            return FileScan(size, f"{output.locate(path)} does not match its checksum. Delete it, and run again.")
        return FileScan(size)

    return plan.resources.compute.run_tasks(scan_file, list(checksums))


def scan_shard(plan: Plan, location: str, is_external: bool, wanted_hashes: Container[int] | None) -> FileScan:
    """Compare a shard with its index and its checksum, and return those of its texts whose hash is in `wanted_hashes`.

    With None for `wanted_hashes`, all texts are returned. An external shard is not read if `wanted_hashes` is empty.
    """
    storage = plan.resources.storage
    shard = Address(location, is_relative=True)
    size = shard.size(storage)
    index = Address(f"{location}.idx", is_relative=True).read(storage)
    advice = "Restore it, or prepare the dataset again." if is_external else "Delete it and its .idx, and run again."
    if size is None:
        return FileScan(0, f"{location} is missing. {advice}")
    if index is None:
        return FileScan(0, f"{location}.idx is missing. {advice}")

    index_error = f"{location} does not agree with its .idx. {advice}"
    offsets = np.frombuffer(index, OFFSET_TYPE, count=len(index) // OFFSET_TYPE.itemsize)
    if not _offsets_fit(offsets, size):
        return FileScan(size, index_error)
    if is_external and not _wants_texts(wanted_hashes):
        return FileScan(0)

    content = _read_shard(plan, shard, offsets, is_external, wanted_hashes)
    agrees_with_index = content.has_samples_at_offsets
    if not is_external:
        if not location.endswith(f"/{content.checksum}.tar"):
            return FileScan(size, f"{location} does not match its checksum. {advice}", content.texts)
        if offsets[0] != 0 or content.trailer != END_OF_ARCHIVE:
            agrees_with_index = False
    if not agrees_with_index:
        return FileScan(size, index_error, content.texts)
    return FileScan(size, _broken_images_error(location, content.broken_images), content.texts)


def _broken_images_error(location: str, broken_images: list[str]) -> str | None:
    if not broken_images:
        return None
    count = "1 image that does" if len(broken_images) == 1 else f"{len(broken_images):,} images that do"
    examples = ", ".join(broken_images[:MAX_BROKEN_IMAGES_SHOWN])
    advice = "`dj-assets explain` finds a sample's source by its key. Mend or remove the image there, and run again."
    return f"{location} has {count} not decode: {examples}. {advice}"


def _wants_texts(wanted_hashes: Container[int] | None) -> bool:
    return wanted_hashes is None or bool(wanted_hashes)


def _offsets_fit(offsets: NumpyArray, shard_size: int) -> bool:
    """Return whether an index has at least one sample, and each of its samples has room in the shard."""
    if len(offsets) < 2:
        return False
    return bool(offsets[0] >= 0 and offsets[-1] <= shard_size and (np.diff(offsets) >= BLOCK_SIZE).all())


def _read_shard(
    plan: Plan, shard: Address, offsets: NumpyArray, is_external: bool, wanted_hashes: Container[int] | None
) -> _ShardContent:
    """Read a shard from start to end, one batch of samples at a time."""
    compute = plan.resources.compute
    checksum = xxhash.xxh3_128()
    texts: list[SampleText] = []
    broken_images: list[str] = []
    has_samples_at_offsets = True
    with shard.open(plan.resources.storage) as file:
        checksum.update(file.read(int(offsets[0])))
        for first, end in _batches(offsets, compute.batch_bytes):
            compute.stop_if_cancelled()
            batch_offsets = offsets[first : end + 1]
            data = file.read(int(batch_offsets[-1] - batch_offsets[0]))
            checksum.update(data)
            # An external shard may be in a tar format whose headers have no magic bytes.
            if not is_external and not are_headers(data, batch_offsets[:-1] - batch_offsets[0]):
                has_samples_at_offsets = False
            try:
                if has_samples_at_offsets and _wants_texts(wanted_hashes):
                    texts += _batch_texts(data, batch_offsets, first, wanted_hashes)
                if has_samples_at_offsets and not is_external and may_have_images(data):
                    broken_images += find_broken_images(data, (batch_offsets - batch_offsets[0]).tolist())
            except ValueError:
                has_samples_at_offsets = False
        trailer = file.read()
        checksum.update(trailer)
    return _ShardContent(checksum.hexdigest(), texts, has_samples_at_offsets, trailer, broken_images)


def _batches(offsets: NumpyArray, batch_bytes: int) -> Iterator[tuple[int, int]]:
    """Yield the position of each batch's first sample, and of the sample after its last. No batch is empty."""
    sample_count = len(offsets) - 1
    first = 0
    while first < sample_count:
        last_offset_in_reach = int(np.searchsorted(offsets, offsets[first] + batch_bytes, "right")) - 1
        end = max(last_offset_in_reach, first + 1)
        yield first, end
        first = end


def _batch_texts(
    data: bytes, offsets: NumpyArray, first_number: int, wanted_hashes: Container[int] | None
) -> Iterator[SampleText]:
    """Yield the wanted texts of one batch, whose `data` lies in its shard from `offsets[0]` to `offsets[-1]`."""
    boundaries = (offsets - offsets[0]).tolist()
    for position, key, text_hash in hash_texts(data, boundaries):
        if wanted_hashes is None or text_hash in wanted_hashes:
            yield SampleText(text_hash, first_number + position, int(offsets[position]), key.decode(errors="replace"))
