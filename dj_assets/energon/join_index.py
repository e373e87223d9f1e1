"""The format of the join index, which tells the data loader Energon where each joined sample lies in the shards.

A join merges the samples with the same key from several datasets, its members. After the header, the file has one row
for each joined sample. A row has three numbers for each member: the position of a shard in the member's split, and the
sample's offset and size in that shard, in bytes.
"""

import hashlib
import struct
from collections.abc import Sequence

JOIN_INDEX_HEADER = struct.Struct("<8sq")
"""The format's name, and the number of members."""
JOIN_INDEX_DTYPE = "<i8"
NUMBERS_PER_MEMBER = 3
NO_MATCH = -1
"""All three numbers have this value where a member lacks the sample."""


def join_index_header(member_count: int) -> bytes:
    return JOIN_INDEX_HEADER.pack(b"JIDX0001", member_count)


def join_index_path(metadataset_path: str, uuids: Sequence[str], nonmatch_settings: Sequence[str]) -> str:
    """Return where Energon looks for the index of a join, given each member's index id and `nonmatch`.

    This holds only if no member has exclusions. Energon hashes those into the name too, in an order that differs
    between processes, so excluded samples have to be left out of the index instead.
    """
    description = "".join(
        f"\0uuid={uuid}\0excludes=\0nonmatch={nonmatch}\0"
        for uuid, nonmatch in zip(uuids, nonmatch_settings, strict=True)
    )
    return f"{metadataset_path}.cache/join_index_{hashlib.sha256(description.encode()).hexdigest()}.bin"
