"""Applies a recipe's `splits` to one piece, which is a part of a source.

A row's split follows from its file, or else from a hash that is compared with the splits' shares. A pool is a dataset
that is made from several others, its members.
"""

from typing import Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.listing import matches_file
from dj_assets.engine.pieces import Piece
from dj_assets.io.source_file import SourceFile
from dj_assets.recipe import Recipe, SplitConfig
from dj_assets.rows.splits import HASH_RANGE, Splitter
from dj_resources.errors import UserError


def splitter_for(recipe: Recipe, piece: Piece) -> Splitter:
    """Return what decides the split of each row in a piece.

    In a pool that has no splits of its own, a row keeps the split that it has in its member.
    """
    deciding_piece = piece
    while deciding_piece.member and not recipe.datasets[deciding_piece.dataset].splits:
        deciding_piece = deciding_piece.member.piece
    splits = dict(sorted(recipe.splits(deciding_piece.dataset).items()))

    split_by_file = {}
    if any(split.files for split in splits.values()):
        for deciding_span, span in zip(deciding_piece.spans, piece.spans, strict=True):
            if name := _split_of_file(splits, deciding_span.file):
                split_by_file[span.file.id] = name
    # Shares are left out where they decide nothing, so that changing them leaves this piece fresh.
    all_files_have_a_split = len(split_by_file) == len(piece.spans)
    return Splitter(list(splits), split_by_file, {} if all_files_have_a_split else _hash_bounds(splits))


def splitter_identity(context: StepContext, piece: Piece) -> Any:
    """Return the `identity` of a piece's splitter. Where no split names files, all of a source's pieces share one."""
    recipe = context.recipe

    def shared_identity() -> Any:
        names_files = any(split.files for split in recipe.splits(piece.dataset).values())
        return None if names_files else splitter_for(recipe, piece).identity()

    shared = None if piece.member else context.memoize(("splitter identity", piece.dataset), shared_identity)
    return shared or splitter_for(recipe, piece).identity()


def _split_of_file(splits: dict[str, SplitConfig], file: SourceFile) -> str | None:
    names = [name for name, split in splits.items() if any(matches_file(pattern, file) for pattern in split.files)]
    if len(names) > 1:
        raise UserError(f'{file.label} is in the splits "{names[0]}" and "{names[1]}". Narrow their files.')
    return names[0] if names else None


def _hash_bounds(splits: dict[str, SplitConfig]) -> dict[str, int]:
    """Return the upper end of the range of hashes that each split takes. The ranges are in the order of the names.

    That order is test, train, val, so growing either of the outer two takes rows from train alone.
    """
    rest = max(0.0, 1 - sum(split.share or 0 for split in splits.values()))
    bounds = {}
    total = 0.0
    for name, split in splits.items():
        if not split.files:
            total += split.share or rest
            bounds[name] = min(int(round(total, 12) * HASH_RANGE), HASH_RANGE - 1)
    return bounds
