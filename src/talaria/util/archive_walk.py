"""The directory walk that backups, profile exports and tenant exports share.

A running command may replace a directory with a symlink during the walk. Therefore each path component is opened
relative to the descriptor of its parent, and a symlink is followed only where the caller permits it.
"""

import errno
import os
import stat
from collections.abc import Callable, Set
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from talaria.util.source_files import CopyReport, open_source_file, translate_read_errors

_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY


@dataclass(frozen=True)
class WalkEntry:
    """A file, directory or symlink. A followed symlink has the `status` of its target and no `link_target`."""

    path: Path  # opening this path would follow symlinks; use `open`
    relative_path: Path
    status: os.stat_result
    link_target: str
    sibling_names: Set[str]
    is_listed: bool  # True for a directory whose children could be listed
    is_followed: bool
    parent_fd: int

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    @property
    def is_regular_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)

    def open(self) -> IO[bytes]:
        """Open the file for reading. Call it only inside `handle_entry`, while `parent_fd` is valid."""
        return open_source_file(Path(self.path.name), directory_fd=self.parent_fd, follow_symlinks=self.is_followed)


def walk_directory(
    root: Path,
    handle_entry: Callable[[WalkEntry], None],
    report: CopyReport,
    *,
    is_excluded: Callable[[Path], bool],
    should_follow: Callable[[Path], bool] = lambda _: False,
) -> None:
    """Call `handle_entry` for each entry below `root`: depth first, sorted by name, directories before their children.

    Both predicates take a path relative to `root`. `is_excluded` is called immediately before an entry is read, so
    `handle_entry` can exclude later entries. `should_follow` is called for symlinks. A `SourceReadError`, including one
    from `handle_entry`, is recorded in `report` and skips that entry. It propagates only if `root` itself cannot be
    read.
    """
    with closing(_DirectoryReader(root, should_follow)) as reader:
        pending = reader.list_children(Path())
        while pending:
            relative_path, sibling_names = pending.pop()
            if is_excluded(relative_path):
                continue
            path = root / relative_path
            with report.skip_unreadable(path):
                status, link_target = reader.read_status(relative_path)
                is_listed = False
                if stat.S_ISDIR(status.st_mode):
                    with report.skip_unreadable(path):
                        pending += reader.list_children(relative_path)
                        is_listed = True
                entry = WalkEntry(
                    path=path,
                    relative_path=relative_path,
                    status=status,
                    link_target=link_target,
                    sibling_names=sibling_names,
                    is_listed=is_listed,
                    is_followed=relative_path.parts in reader.followed_links,
                    parent_fd=reader.get_directory_fd(relative_path.parts[:-1]),
                )
                handle_entry(entry)


class _DirectoryReader:
    """Keeps only the root and the current directory open, so that a deep tree cannot exhaust the descriptors."""

    def __init__(self, root: Path, should_follow: Callable[[Path], bool]) -> None:
        self.followed_links: set[tuple[str, ...]] = set()
        self._should_follow = should_follow
        self._current_parts: tuple[str, ...] = ()
        with translate_read_errors():
            self._max_relative_path_bytes = os.pathconf(root, "PC_PATH_MAX") - len(bytes(root)) - len(b"/\0")
            self._root_fd = os.open(root, _DIRECTORY_FLAGS)
            self._current_fd = os.dup(self._root_fd)

    def close(self) -> None:
        os.close(self._current_fd)
        os.close(self._root_fd)

    def get_directory_fd(self, parts: tuple[str, ...]) -> int:
        """Make `parts` the current directory and return its descriptor, which is valid until the next change."""
        if parts != self._current_parts:
            directory_fd = self._open_directory(parts)
            os.close(self._current_fd)
            self._current_fd = directory_fd
            self._current_parts = parts
        return self._current_fd

    def list_children(self, relative_path: Path) -> list[tuple[Path, Set[str]]]:
        """Return each child with the names of all children, in descending order, for use as a stack."""
        directory_fd = self._open_directory(relative_path.parts)
        try:
            with translate_read_errors():
                names = frozenset(os.listdir(directory_fd))  # noqa: PTH208 (it takes a descriptor)
        finally:
            os.close(directory_fd)
        return [(relative_path / name, names) for name in sorted(names, reverse=True)]

    def read_status(self, relative_path: Path) -> tuple[os.stat_result, str]:
        """Return the entry's status, and its target if it is a symlink that is not followed."""
        name = relative_path.name
        with translate_read_errors():
            if len(bytes(relative_path)) > self._max_relative_path_bytes:  # extracting it would fail the whole import
                raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
            parent_fd = self.get_directory_fd(relative_path.parts[:-1])
            status = os.lstat(name, dir_fd=parent_fd)
            if not stat.S_ISLNK(status.st_mode):
                return status, ""
            if not self._should_follow(relative_path):
                return status, os.readlink(name, dir_fd=parent_fd)
            self.followed_links.add(relative_path.parts)
            return os.stat(name, dir_fd=parent_fd), ""

    def _open_directory(self, parts: tuple[str, ...]) -> int:
        start_index = len(self._current_parts)
        is_below_current = parts[:start_index] == self._current_parts
        with translate_read_errors():
            directory_fd = os.dup(self._current_fd if is_below_current else self._root_fd)
            for index in range(start_index if is_below_current else 0, len(parts)):
                flags = _DIRECTORY_FLAGS
                if parts[: index + 1] not in self.followed_links:
                    flags |= os.O_NOFOLLOW
                parent_fd = directory_fd
                try:
                    directory_fd = os.open(parts[index], flags, dir_fd=parent_fd)
                finally:
                    os.close(parent_fd)
        return directory_fd
