"""The permissions of one process, independent of the sandbox mechanism."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

from talaria.sandbox.path_permissions import AccessLevel, is_within, look_up_level

_MIN_LISTED_PATHS = 8  # listing a directory costs about as much as looking up this many names


@dataclass(frozen=True)
class SandboxProfile:
    rules: dict[str, AccessLevel]
    temp_directory: str
    network: bool = False
    writable_parents: tuple[str, ...] = ()  # directories in which a simple file command may add and remove entries
    socket_paths: tuple[str, ...] = ()  # external Unix sockets that the process may connect to

    @cached_property
    def existing_paths(self) -> dict[str, int]:
        """The inode of each path in `rules` that exists. A directory precedes its contents."""
        inodes = {}
        for path in sorted(_drop_missing_paths(tuple(self.rules))):
            if os.access(path, os.F_OK):  # many do not exist, and this is faster than catching an exception
                with suppress(OSError):
                    inodes[path] = os.lstat(path).st_ino
        return inodes

    def get_inherited_level(self, path: str) -> AccessLevel:
        """Return the level that `path` would have without its own rule."""
        return look_up_level(self.rules, path.rpartition("/")[0] or "/")

    @cached_property
    def protected_subpaths(self) -> list[str]:
        """The non-writable paths inside writable directories.

        Landlock can protect them only by making their ancestor directories read-only.
        """
        return [
            path
            for path in self.existing_paths
            if self.rules[path] < AccessLevel.WRITE
            and (
                self.get_inherited_level(path) == AccessLevel.WRITE
                or any(is_within(path, directory) for directory in self.writable_parents)
            )
            and not is_within(path, "/dev")
        ]


def _drop_missing_paths(paths: tuple[str, ...]) -> list[str]:
    """Return `paths` without most of the missing ones. One listing excludes the dozens of credentials of a home."""
    candidates, groups = _group_paths(paths)
    candidates = list(candidates)
    for directory, paths_by_name in groups.items():
        try:
            names = paths_by_name.keys() & map(str.casefold, os.listdir(directory))  # noqa: PTH208
        except FileNotFoundError:
            continue
        except OSError:  # it may be searchable without being readable
            names = set(paths_by_name)
        candidates += (path for name in names for path in paths_by_name[name])
    return candidates


@lru_cache(maxsize=8)
def _group_paths(paths: tuple[str, ...]) -> tuple[list[str], dict[str, dict[str, list[str]]]]:
    """Return the paths to look up one by one, and the others by the directory to list and their entry's name in it.

    Only hidden entries with ASCII names are grouped. They are case-folded, because the file system may ignore case.
    """
    groups: dict[str, dict[str, list[str]]] = {}
    for path in paths:
        directory, separator, remainder = path.partition("/.")
        if separator and directory and (name := f".{remainder.partition('/')[0]}").isascii():
            groups.setdefault(directory, {}).setdefault(name.casefold(), []).append(path)
    groups = {directory: group for directory, group in groups.items() if len(group) >= _MIN_LISTED_PATHS}
    grouped_paths = {path for group in groups.values() for same_entry in group.values() for path in same_entry}
    return [path for path in paths if path not in grouped_paths], groups
