"""The limits that Linux's control groups (cgroups) put on this process, as Docker, Kubernetes and Slurm set them.

Groups are nested, and the lowest limit on the way up to the root applies. In version 2 there is one tree of groups. In
version 1 each *controller*, such as `memory`, has a tree of its own. A machine may have both.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROCESS_FOLDER = Path("/proc/self")
UNLIMITED_BYTES = 1 << 60
"""Version 1 writes no limit as a number above this one."""
OCTAL_ESCAPE = re.compile(r"\\([0-7]{3})")
"""How the list of mounts writes a space in a path."""


def memory_limit() -> int | None:
    """Return the most bytes that this process's group may use, or None if there is no limit."""
    limits = []
    for group in _groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            text = _read(group / name).strip()
            if text.isdigit() and int(text) < UNLIMITED_BYTES:
                limits.append(int(text))
    return min(limits, default=None)


def core_limit() -> int | None:
    """Return the group's quota of CPU time as a number of cores, rounded up, or None if there is no quota."""
    limits = []
    for group in _groups("cpu"):
        text = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        match text.split():
            case [quota, period] if quota.isdigit():  # Without a quota, it is `max` or -1.
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limits, default=None)


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's group and of those above it, in each tree that may have the controller."""
    group_by_file_system = {}
    for line in _read(PROCESS_FOLDER / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            group_by_file_system["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            group_by_file_system["cgroup"] = PurePosixPath(path)

    for line in _read(PROCESS_FOLDER / "mountinfo").split("\n"):
        mount, _, source = line.partition(" - ")
        file_system, _, options = source.partition(" ")
        group = group_by_file_system.get(file_system)
        if group is None or (file_system == "cgroup" and controller not in re.split("[ ,]", options)):
            continue
        # A container may have only a part of the tree mounted, from its own group down.
        mounted_group, mount_point = map(_unescape, mount.split(" ")[3:5])
        if group.is_relative_to(mounted_group) and ".." not in group.parts:
            below_mount = group.relative_to(mounted_group)
            yield from (Path(mount_point, path) for path in (below_mount, *below_mount.parents))


def _unescape(path: str) -> str:
    return OCTAL_ESCAPE.sub(lambda match: chr(int(match[1], 8)), path)


def _read(path: Path) -> str:
    """Return nothing for a file that is not there: macOS has none, and a group has only its own controllers' files."""
    with suppress(FileNotFoundError, PermissionError):
        return path.read_text(errors="surrogateescape")
    return ""
