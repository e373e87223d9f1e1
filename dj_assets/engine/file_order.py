"""Puts the rows of a dataset's pieces back in the order of its files.

A piece is a file, a range of a large file, or a pack of small files. Small files are packed by partition, so the files
of one pack need not be neighbours in that order.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import polars as pl

from dj_assets.engine.pieces import Piece
from dj_assets.engine.sources import Sources


def in_file_order(
    sources: Sources, dataset: str, read_piece: Callable[[Piece], Iterable[pl.DataFrame]]
) -> Iterator[pl.DataFrame]:
    """Return the rows of all pieces in the order of the files, in frames that each come from one file.

    `read_piece` gives the rows of a piece, which must have the column `_file`.
    """
    file_ranks = {file.id: rank for rank, file in enumerate(sources.files(dataset))}

    def frames_by_file(piece: Piece) -> Iterator[pl.DataFrame]:
        for frame in read_piece(piece):
            if piece.is_pack:
                yield from frame.partition_by("_file")
            else:
                yield frame

    # Packs of different partitions take turns in the order of the files. So the packs of each partition make one
    # sorted stream, and all the pieces that are not packs make one more.
    streams: dict[int | str | None, list[Iterator[pl.DataFrame]]] = defaultdict(list)
    for piece in sources.pieces(dataset):
        stream = piece.unpooled.partition_key if piece.is_pack else None
        streams[stream].append(frames_by_file(piece))
    sorted_streams = [chain.from_iterable(stream) for stream in streams.values()]
    return iter(heapq.merge(*sorted_streams, key=lambda frame: file_ranks[frame["_file"][0]]))
