"""Finds the files that symbolic links put into a source twice, as `data/latest -> 2024` does.

Each name of such a file is an *alias* of the others.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from dj_assets.engine.listing import matches_file
from dj_assets.io.source_file import SourceFile
from dj_resources.storage import is_url


def without_aliases(files: list[SourceFile], split_patterns: Sequence[str]) -> tuple[list[SourceFile], list[str]]:
    """Return the files with each under one name, and a warning if any name was left out.

    The name that stays is one that a split's pattern matches, or else the one that passes through the fewest links.
    Names that different patterns match all stay, so that `val -> test` still fills both splits.
    """
    kept_by_skipped: dict[SourceFile, SourceFile] = {}
    for aliases in _groups_of_aliases(files):
        kept_by_patterns: dict[tuple[str, ...], SourceFile] = {}
        for file in sorted(aliases, key=_count_links):
            patterns = tuple(pattern for pattern in split_patterns if matches_file(pattern, file))
            kept_by_patterns.setdefault(patterns, file)
        kept = [file for patterns, file in kept_by_patterns.items() if patterns] or [kept_by_patterns[()]]
        kept_by_skipped |= {file: kept[0] for file in aliases if file not in kept}
    if not kept_by_skipped:
        return files, []

    skipped, kept_file = next(iter(kept_by_skipped.items()))
    others = f" The same goes for {len(kept_by_skipped) - 1:,} more." if len(kept_by_skipped) > 1 else ""
    warning = (
        f"{skipped.label} is skipped, because a link makes it the same file as {kept_file.label}.{others}"
        " To choose which name is read, put the other in source.exclude."
    )
    return [file for file in files if file not in kept_by_skipped], [warning]


def _groups_of_aliases(files: Sequence[SourceFile]) -> list[list[SourceFile]]:
    """Return each group of two or more names for one file.

    Two links to a file outside the source are no such group. git-annex, DVC and the Hugging Face cache store files that
    merely have the same content in that way.
    """
    real_directory = cache(os.path.realpath)

    def place_of(location: str) -> str:
        """Resolve the links in the folders of a path, but not one in its last part."""
        directory, _, name = location.rpartition("/")
        return f"{real_directory(directory or '/')}/{name}"

    local_files = [file for file in files if not is_url(file.folder.location)]
    places = [place_of(file.folder.locate(file.entry.path)) for file in local_files]
    listed_places = set(places)
    if len(listed_places) == len(places) and not any(file.entry.is_symlink for file in local_files):
        return []

    files_by_place = defaultdict(list)
    for file, place in zip(local_files, places, strict=True):
        last_listed_place = place
        visited = set()
        while file.entry.is_symlink and os.path.islink(place) and place not in visited:
            visited.add(place)
            place = place_of(os.path.join(os.path.dirname(place), os.readlink(place)))
            if place in listed_places:
                last_listed_place = place
        files_by_place[last_listed_place].append(file)
    return [aliases for aliases in files_by_place.values() if len(aliases) > 1]


def _count_links(file: SourceFile) -> int:
    """Return how many parts of a file's path are symbolic links."""
    count = 0
    path = file.folder.locate(file.entry.path)
    while path != os.path.dirname(path):
        count += os.path.islink(path)
        path = os.path.dirname(path)
    return count
