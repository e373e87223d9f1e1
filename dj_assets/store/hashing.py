"""The hashes that are stored, such as the fingerprints by which results are found and reused.

All are XXH3, whose values are frozen by its specification, so a new release of the library does not change them.
"""

import json
from typing import Any, BinaryIO

import xxhash

READ_BYTES = 1 << 20
_CANONICAL_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)


def canonical_json(value: Any) -> bytes:
    """Return a value as JSON in one fixed form, with sorted keys and no spaces."""
    return _CANONICAL_ENCODER.encode(value).encode()


def hash_bytes(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def hash_file(file: BinaryIO) -> str:
    digest = xxhash.xxh3_128()
    while block := file.read(READ_BYTES):
        digest.update(block)
    return digest.hexdigest()


def hash_json(value: Any) -> str:
    return hash_bytes(canonical_json(value))


def hash_name(name: str) -> int:
    """Return a 64-bit hash of a name, such as a file's, which need not be valid UTF-8."""
    return xxhash.xxh3_64_intdigest(name.encode(errors="surrogateescape"))
