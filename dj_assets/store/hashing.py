"""Stored hashes. All are XXH3, whose values are frozen by its specification."""

import json
from typing import Any, BinaryIO

import xxhash


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def hash_bytes(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def hash_file(file: BinaryIO) -> str:
    digest = xxhash.xxh3_128()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def hash_json(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(canonical(value))


def hash_name(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode(errors="surrogateescape"))
