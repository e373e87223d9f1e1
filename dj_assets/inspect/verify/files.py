"""Reads files through once: for their checksums, their offsets, and a hash of each sample's text."""

import re
import tarfile
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np
import xxhash

from dj_assets.energon.prepared import Address
from dj_assets.engine.plan import Plan
from dj_assets.inspect.verify.published import read_json
from dj_assets.publish.version_writer import CHECKSUMS
from dj_assets.store.hashing import hash_file

BLOCK = tarfile.BLOCKSIZE
MEND = "Delete it, and run again."
TEXT_PART = re.compile(rb"((?:.*/|)[^.]+)\.(?:txt|tokens\.npy)", re.DOTALL)
PAX_PATH = re.compile(rb"(?:^|\n)\d+ path=(.*)\n")


class Text(NamedTuple):
    digest: int
    number: int
    offset: int
    key: str


class Scan(NamedTuple):
    size: int
    fault: str | None
    texts: list[Text]


def check_version(plan: Plan, version: str) -> list[Scan]:
    """Each file of a version's folder against its checksum."""

    def check(item: tuple[str, str]) -> Scan:
        path = f"{version}/{item[0]}"
        if (size := plan.store.output.size(path)) is None:
            return Scan(0, f"{plan.store.output.locate(path)} is missing. Run again.", [])
        with plan.store.output.open(path) as file:
            is_whole = hash_file(file) == item[1]
        return Scan(
            size, None if is_whole else f"{plan.store.output.locate(path)} does not match its checksum. {MEND}", []
        )

    return plan.resources.compute.each(check, list(read_json(plan, version, CHECKSUMS)["files"].items()))


def scan_shard(plan: Plan, shard: Address, is_ours: bool, wanted: Container[int] | None) -> Scan:
    """Notes the wanted texts, or all. Someone else's shard has no checksum, and is read only for its texts."""
    size, index = (
        shard.size(plan.resources.storage),
        Address(f"{shard.location}.idx", True).read(plan.resources.storage),
    )
    advice = "Delete it and its .idx, and run again." if is_ours else "Restore it, or prepare the dataset again."
    if size is None or index is None:
        return Scan(0, f"{shard.location}{'' if size is None else '.idx'} is missing. {advice}", [])
    offsets, digest, texts = np.frombuffer(index, "<i8", len(index) // 8), xxhash.xxh3_128(), list[Text]()
    misplaced = f"{shard.location} does not agree with its .idx. {advice}"
    if len(offsets) < 2 or offsets[0] < 0 or offsets[-1] > size or (np.diff(offsets) < BLOCK).any():
        return Scan(size, misplaced, [])
    needs_texts, fault = wanted is None or bool(wanted), None
    if not (is_ours or needs_texts):
        return Scan(0, None, [])
    with shard.open(plan.resources.storage) as file:
        digest.update(file.read(int(offsets[first := 0])))
        while first < len(offsets) - 1:
            plan.resources.compute.stop_if_cancelled()
            last = max(
                int(np.searchsorted(offsets, offsets[first] + plan.resources.compute.batch_bytes, "right")) - 1,
                first + 1,
            )
            digest.update(data := file.read(int(offsets[last] - offsets[first])))
            starts = offsets[first : last + 1] - offsets[first]
            if (
                is_ours
                and (np.frombuffer(data, np.uint8)[starts[:-1, None] + np.arange(257, 262)] != list(b"ustar")).any()
            ):
                fault = misplaced
            try:
                for at, key, found in _texts(data, starts.tolist()) if needs_texts and not fault else ():
                    if wanted is None or found in wanted:
                        texts.append(Text(found, first + at, int(offsets[first + at]), key.decode(errors="replace")))
            except ValueError:
                fault = misplaced
            first = last
        digest.update(end := file.read())
    if is_ours and not shard.location.endswith(f"/{digest.hexdigest()}.tar"):
        fault = f"{shard.location} does not match its checksum. {advice}"
    elif is_ours and (offsets[0] or end != bytes(2 * BLOCK)):
        fault = misplaced
    return Scan(size, fault, texts)


def _texts(data: bytes, starts: list[int]) -> Iterator[tuple[int, bytes, int]]:
    """The number, the key and the text's hash of each sample that has a text. `tarfile` is far slower."""
    view = memoryview(data)
    for number in range(len(starts) - 1):
        at, long_name = starts[number], None
        while at + BLOCK <= starts[number + 1]:
            size, kind = int(data[at + 124 : at + 136].rstrip(b"\0 ") or b"0", 8), data[at + 156 : at + 157]
            content = view[at + BLOCK : at + BLOCK + size]
            if kind == tarfile.XHDTYPE:
                long_name = path[1] if (path := PAX_PATH.search(content)) else None
            elif kind == tarfile.GNUTYPE_LONGNAME:
                long_name = bytes(content).rstrip(b"\0")
            elif size and (found := TEXT_PART.fullmatch(long_name or data[at : at + 100].rstrip(b"\0"))):
                yield number, bytes(found[1]), xxhash.xxh3_64_intdigest(content)
                break
            else:
                long_name = None
            at += BLOCK + size + -size % BLOCK
