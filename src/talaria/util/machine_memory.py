"""The memory that this process may use, and the memory that it has freed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def get_memory_limit(root: Path = Path("/")) -> int:
    """Return the machine's physical memory in bytes, or the limit of this process's cgroup if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):  # only Linux has cgroups
        for path in _iter_limit_paths(root):
            with suppress(OSError, ValueError):  # the value is "max" if there is no limit
                limits.append(int(path.read_text()))
    return min(limits)


def _iter_limit_paths(root: Path) -> Iterator[Path]:
    """Yield the limit files of this process's cgroup and its ancestors, for cgroup v2 and v1. Some may not exist."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group_path = line.split(":", 2)
        group = PurePosixPath(group_path.lstrip("/"))
        for directory in (group, *group.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / directory / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / directory / "memory.limit_in_bytes"


def release_free_memory() -> None:
    """Return the C allocator's free pages to the operating system. Only glibc retains them, and has this function."""
    import ctypes

    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
