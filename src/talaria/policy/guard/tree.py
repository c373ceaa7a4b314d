"""An index of the protected files under some directories, kept current by file notifications or by polling."""

import math
import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from talaria.policy.guard.snapshots import MAX_CONTENT_BYTES, FileSnapshot, add_owner_permissions, take_snapshot
from talaria.policy.instruction_files import INSTRUCTION_FILES, PACKAGE_DIRECTORY_PATTERN
from talaria.policy.protected_files import EXECUTED_FILES, HELD_SUFFIX, PROTECTED_GIT_FILES
from talaria.sandbox import inotify
from talaria.sandbox.path_permissions import is_within


class ProtectionKind(Enum):
    EXECUTED = auto()
    INSTRUCTIONS = auto()  # protected only from a conversation that has read untrusted content


_KINDS_BY_NAME = {name.lower(): ProtectionKind.INSTRUCTIONS for name in INSTRUCTION_FILES} | dict.fromkeys(
    map(str.lower, EXECUTED_FILES), ProtectionKind.EXECUTED
)
# Directories that contain protected files. A symlink in their place would redirect those.
CONTAINER_NAMES = frozenset({".git", *(name.partition("/")[0] for name in _KINDS_BY_NAME if "/" in name)})
_GIT_MARKER_NAMES = frozenset({"head", "objects", "commondir"})
_RELEVANT_NAMES = CONTAINER_NAMES | {name.rpartition("/")[2] for name in _KINDS_BY_NAME}
UNWATCHED_GIT_DIRECTORIES = ("objects", "logs", "lfs")
_DIRECTORY_EVENTS = inotify.CREATE | inotify.DELETE | inotify.MOVED_FROM | inotify.MOVED_TO | inotify.ONLY_DIRECTORY
_FILE_EVENTS = inotify.MODIFY | inotify.ATTRIB | inotify.CLOSE_WRITE | inotify.OPEN
_MAX_TOTAL_CONTENT_BYTES = 2**26
_TIMESTAMP_RESOLUTION_NS = 20_000_000
_ALWAYS_RESCAN = -1


class ProtectedTree:
    """`read_events` and `poll` mark paths as stale, and `refresh` reads them again. It is not thread-safe."""

    def __init__(self) -> None:
        self.roots: dict[str, int] = {}  # the inode of each; 0 while it is missing
        self.snapshots: dict[str, FileSnapshot] = {}
        self.kinds: dict[str, ProtectionKind] = {}  # of each protected file and directory
        self.git_directories: set[str] = set()
        self.referenced_paths: dict[str, ProtectionKind] = {}  # protected because a setting or a symlink names them
        self.is_contested = False  # a sandboxed process may be writing
        # The caller consumes these four sets.
        self.changed_paths: set[str] = set()
        self.opened_paths: set[str] = set()  # filled only while `is_contested`
        self.new_directories: set[str] = set()  # filled only while `is_contested`
        self.changed_repositories: set[str] = set()  # git directories whose refs may have changed
        self._children: dict[str, set[str]] = {}  # each directory's subdirectories and protected files
        self._reference_ancestors: set[str] = set()
        self._stale_paths: set[str] = set()
        self._has_stale_directory = False
        self._unfinished_scan: Iterator[None] | None = None
        self._polled_paths: dict[str, int] = {}  # the ctime of each path that has no watch
        self._watched_directories: dict[int, str] = {}
        self._watched_files: dict[int, set[str]] = {}
        self._content_bytes = 0
        self.notifier: inotify.Inotify | None = None
        with suppress(OSError):
            self.notifier = inotify.Inotify()

    @property
    def is_complete(self) -> bool:
        return self._unfinished_scan is None

    @property
    def is_scan_slow(self) -> bool:
        """Whether `poll` and `refresh` may take long enough to belong in a thread."""
        return self._has_stale_directory or not self.is_complete or len(self._polled_paths) > 100

    def add_root(self, root: str) -> None:
        if root not in self.roots:
            self.roots[root] = _get_inode(root)
            if root not in self._children:
                self._mark_directory_stale(root)

    def add_references(self, references: Mapping[str, ProtectionKind]) -> None:
        for path, kind in references.items():
            if self.referenced_paths.get(path) in (kind, ProtectionKind.EXECUTED):
                continue
            self.referenced_paths[path] = kind
            ancestor = path
            while (ancestor := ancestor.rpartition("/")[0]) and ancestor not in self._reference_ancestors:
                self._reference_ancestors.add(ancestor)
            if self.kinds.get(path) is not kind:
                self.mark_stale([path])

    def mark_stale(self, paths: Iterable[str]) -> None:
        self._stale_paths.update(paths)

    def read_events(self) -> None:
        for watch, mask, name in self.notifier.read_events() if self.notifier else ():
            if mask & inotify.OVERFLOW:
                for root in self.roots:
                    self._mark_directory_stale(root)
                self.opened_paths.update(self.snapshots if self.is_contested else ())
            elif (directory := self._watched_directories.get(watch)) is not None:
                if mask & inotify.IGNORED:
                    self._stale_paths.add(self._watched_directories.pop(watch))
                else:
                    self._handle_entry_event(directory, name, is_directory=bool(mask & inotify.IS_DIRECTORY))
            elif mask & inotify.OPEN:
                self.opened_paths.update(self._watched_files.get(watch, ()) if self.is_contested else ())
            else:
                self._stale_paths.update(self._watched_files.get(watch, ()))
                if mask & inotify.IGNORED:
                    self._watched_files.pop(watch, None)

    def poll(self) -> None:
        """Mark the roots that were replaced, and the paths without a watch that changed."""
        for root, inode in self.roots.items():
            if (current_inode := _get_inode(root)) != inode:
                self.roots[root] = current_inode
                self._stale_paths.add(root)
        for path, changed_at in self._polled_paths.items():
            try:
                if os.lstat(path).st_ctime_ns == changed_at:
                    continue
            except OSError:
                pass
            self._stale_paths.add(path)

    def refresh(self, timeout: float = math.inf) -> bool:
        """Read the stale paths. Return False after `timeout` seconds; the index is incomplete until the next call."""
        deadline = time.monotonic() + timeout
        while self._unfinished_scan or self._stale_paths:
            self._unfinished_scan = self._unfinished_scan or self._scan_stale_paths()
            for _ in self._unfinished_scan:
                if time.monotonic() > deadline:
                    return False
            self._unfinished_scan = None
        return True

    def _scan_stale_paths(self) -> Iterator[None]:
        stale_paths, self._stale_paths, self._has_stale_directory = self._stale_paths, set(), False
        scanned_directories: set[str] = set()
        for path in sorted(stale_paths):
            parent = path.rpartition("/")[0]
            if parent in scanned_directories or not (parent in self._children or path in self.roots):
                continue
            known_directories = self._remove_subtree(path)
            pending_paths = [path]
            while pending_paths:
                current_path = pending_paths.pop()
                pending_paths += self._scan_path(current_path)
                if current_path in self._children:
                    scanned_directories.add(current_path)
                    if self.is_contested and current_path not in known_directories:
                        self.new_directories.add(current_path)
                yield

    def close(self) -> None:
        if self.notifier:
            self.notifier.close()
            self.notifier = None

    def _mark_directory_stale(self, path: str) -> None:
        self._stale_paths.add(path)
        self._has_stale_directory = True

    def _mark_repository_changed(self, directory: str) -> None:
        while directory and directory not in self.git_directories:
            directory = directory.rpartition("/")[0]
        if directory:
            self.changed_repositories.add(directory)

    def _handle_entry_event(self, directory: str, name: str, *, is_directory: bool) -> None:
        path = f"{directory}/{name}"
        if "/refs/" in path or name in ("packed-refs", "tables.list"):
            self._mark_repository_changed(directory)
        is_new_marker = name.lower() in _GIT_MARKER_NAMES and directory not in self.git_directories
        if is_new_marker and os.path.lexists(f"{directory}/HEAD"):
            self._mark_directory_stale(directory)
        if is_directory:
            self._mark_directory_stale(path)
        elif self._may_be_protected(directory, name):
            self._stale_paths.add(path)

    def _may_be_protected(self, directory: str, name: str) -> bool:
        path = f"{directory}/{name}"
        return (
            name.lower() in _RELEVANT_NAMES
            or directory in self.kinds
            or directory in self.git_directories
            or path in self.referenced_paths
            or path in self._reference_ancestors
            or "/.git/modules/" in path
            or "/.git/worktrees/" in path
        )

    def _classify_path(self, path: str, mode: int) -> ProtectionKind | None:
        directory, _, name = path.rpartition("/")
        name = name.lower()
        directory_name = directory.rpartition("/")[2].lower()
        is_link = stat.S_ISLNK(mode)
        if not stat.S_ISDIR(mode):
            if name.endswith(HELD_SUFFIX) or (name.endswith(".sample") and directory_name == "hooks"):
                return None
            if name == ".git" or (is_link and ("/.git/" in path or path in self._reference_ancestors)):
                return ProtectionKind.EXECUTED
        if directory in self.git_directories and name in PROTECTED_GIT_FILES:
            return ProtectionKind.EXECUTED
        kind = _KINDS_BY_NAME.get(name) or _KINDS_BY_NAME.get(f"{directory_name}/{name}")
        kind = kind or (ProtectionKind.EXECUTED if is_link and name in CONTAINER_NAMES else None)
        if kind and ((path in self.roots and stat.S_ISDIR(mode)) or self._is_in_package(path)):
            kind = None
        kinds = (kind, self.kinds.get(directory), self.referenced_paths.get(path))
        return ProtectionKind.EXECUTED if ProtectionKind.EXECUTED in kinds else next(filter(None, kinds), None)

    def _is_in_package(self, path: str) -> bool:
        root = max((root for root in self.roots if is_within(path, root)), key=len, default="")
        # A root such as ~/.cargo counts as a package directory, but a project named `vendor` does not.
        offset = root.rfind("/") if root.rpartition("/")[2].startswith(".") else len(root)
        return bool(PACKAGE_DIRECTORY_PATTERN.search(path, offset))

    def _remove_subtree(self, path: str) -> set[str]:
        """Remove `path` and everything under it from the index. Return the directories that were removed."""
        self._children.get(path.rpartition("/")[0], set()).discard(path)
        directories = set()
        pending_paths = [path]
        while pending_paths:
            path = pending_paths.pop()
            self.kinds.pop(path, None)
            self._polled_paths.pop(path, None)
            self.git_directories.discard(path)
            if snapshot := self.snapshots.pop(path, None):
                self._content_bytes -= len(snapshot.data or b"")
                self.changed_paths.add(path)
            if path in self._children:
                directories.add(path)
                pending_paths += self._children.pop(path)
        return directories

    def _scan_path(self, path: str) -> list[str]:
        """Index `path`. For a directory, return the entries that must be scanned too."""
        directory, _, name = path.rpartition("/")
        if directory.endswith("/.git") and name in UNWATCHED_GIT_DIRECTORIES:
            return []
        try:
            status = os.lstat(path)
            kind = self._classify_path(path, status.st_mode)
            if kind:
                self.kinds[path] = kind
            if kind or stat.S_ISDIR(status.st_mode):
                self._children.get(directory, set()).add(path)
            if stat.S_ISDIR(status.st_mode):
                return self._scan_directory(path, status)
            if kind:
                self._scan_file(path)
        except PermissionError:
            self._polled_paths[path] = _ALWAYS_RESCAN
        except OSError:  # it was deleted or replaced, which queued another event
            pass
        return []

    def _scan_file(self, path: str) -> None:
        if watch := self._add_watch(path, _FILE_EVENTS):  # before reading, so that no later change is missed
            self._watched_files.setdefault(watch, set()).add(path)
        else:
            self._polled_paths[path] = _ALWAYS_RESCAN
        max_content_bytes = min(MAX_CONTENT_BYTES, max(_MAX_TOTAL_CONTENT_BYTES - self._content_bytes, 4096))
        snapshot = self.snapshots[path] = take_snapshot(path, os.lstat(path), max_content_bytes)
        self._content_bytes += len(snapshot.data or b"")
        self.changed_paths.add(path)
        if self.is_contested:
            self.opened_paths.add(path)

    def _scan_directory(self, path: str, status: os.stat_result) -> list[str]:
        if self.is_contested and status.st_uid == os.geteuid() != 0 and status.st_mode & 0o500 != 0o500:
            add_owner_permissions(Path(path), 0o500)
        if watch := self._add_watch(path, _DIRECTORY_EVENTS):
            self._watched_directories[watch] = path
        else:
            is_recent = time.time_ns() - status.st_ctime_ns < _TIMESTAMP_RESOLUTION_NS
            self._polled_paths[path] = _ALWAYS_RESCAN if is_recent else status.st_ctime_ns
        if "/refs/" in f"{path}/" or path.endswith("/reftable"):
            self._mark_repository_changed(path)
        with os.scandir(path) as iterator:
            entries = list(iterator)
        self._children[path] = set()
        markers = _GIT_MARKER_NAMES.intersection(entry.name.lower() for entry in entries)
        if path.lower().endswith("/.git") or ("head" in markers and len(markers) > 1):
            self.git_directories.add(path)
            self.changed_repositories.add(path)
        return [
            entry.path
            for entry in entries
            if entry.is_dir(follow_symlinks=False) or self._may_be_protected(path, entry.name)
        ]

    def _add_watch(self, path: str, mask: int) -> int | None:
        if self.notifier and len(self._watched_directories) + len(self._watched_files) < self.notifier.max_watches:
            with suppress(OSError):
                return self.notifier.add_watch(path, mask)
        return None


def _get_inode(path: str) -> int:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return 0
