"""Compares the workspace with its stored listings, and copies new content."""

import errno
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from talaria.config.sections.undo import UndoSettings
from talaria.sandbox.nofollow import open_directory, open_file_at, stat_at
from talaria.store.checkpoint_records import DirectoryListing, FileChange, FileEntry, is_replaced, is_same_entry
from talaria.store.checkpoints import CheckpointStore
from talaria.tools.undo.entries import build_directory_entry, get_fingerprint, has_racy_timestamp, is_directory

COPY_TIMEOUT_SECONDS = 10  # after this, files are only listed; the next scan copies more
LIST_TIMEOUT_SECONDS = 20
MAX_DIRECTORY_ENTRIES = 100_000
_BASELINE_SHARE = 0.7  # of the disk budget; the remainder is reserved for changed files
_FS_ENCODING = sys.getfilesystemencoding()
_FS_ERRORS = sys.getfilesystemencodeerrors()
_CACHE_DIRECTORIES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})


class ScanCancelledError(Exception):
    """The turn was stopped during a scan."""


def _is_same_directory(before: FileEntry | None, after: FileEntry | None) -> bool:
    if before is None or after is None:
        return False
    return is_directory(before) and is_directory(after) and not is_replaced(before, after)


@dataclass
class WorkspaceScan:
    """One scan of a workspace, inside one transaction. Paths are relative to `root`."""

    store: CheckpointStore
    root: Path
    settings: UndoSettings
    unreadable_paths: frozenset[str]  # absolute paths that are never read
    is_cancelled: Callable[[], bool]
    is_baseline: bool = False  # also copy the unchanged files that have no copy yet
    gaps: list[str] = field(default_factory=list)
    entry_count: int = 0

    def __post_init__(self) -> None:
        self._started_at = time.monotonic()
        self._used_bytes = self.store.get_size()

    def find_changes(self, only_path: str = "") -> Iterator[FileChange]:
        """Update the stored listings, or only those along `only_path`, and yield the differences.

        A directory without a listing yields nothing unless it is new: its files were not scanned before, rather than
        created.
        """
        pending = [("", False)]
        path_parts = only_path.split("/")
        while pending:
            prefix, is_new_directory = pending.pop()
            old = self.store.get_listing(prefix)
            if only_path and old is None and not is_new_directory:
                return
            names = path_parts[prefix.count("/") :][:1] if only_path else None
            try:
                new = self._list_directory(prefix, old or {}, names)
            except OSError as error:
                self.store.delete_listings(prefix)
                self.gaps.append(f"{prefix or './'} ({error.strerror})")
                continue
            self.entry_count += len(new)
            if new != old:
                self.store.set_listing(prefix, new)
                if old is not None or is_new_directory:
                    yield from self._compare_listings(prefix, old or {}, new)
            for name, entry in new.items():
                if entry.content == b"" and is_directory(entry) and (names is None or os.fsdecode(name) in names):
                    is_new = is_new_directory if old is None else not _is_same_directory(old.get(name), entry)
                    pending.append((f"{prefix}{os.fsdecode(name)}/", is_new))

    def _compare_listings(self, prefix: str, old: DirectoryListing, new: DirectoryListing) -> Iterator[FileChange]:
        for name in old.keys() | new.keys():
            before = old.get(name)
            after = new.get(name)
            if before is after:
                continue
            path = prefix + os.fsdecode(name)
            if before and is_directory(before) and not _is_same_directory(before, after):
                yield FileChange(path, self._mark_unlisted(path, before), after)
                for directory, entries in self.store.iter_listings(f"{path}/"):
                    for child_name, entry in entries.items():
                        child_path = directory + os.fsdecode(child_name)
                        yield FileChange(child_path, self._mark_unlisted(child_path, entry), None)
                self.store.delete_listings(f"{path}/")
            elif not is_same_entry(before, after):
                yield FileChange(path, before, after)

    def _mark_unlisted(self, path: str, entry: FileEntry) -> FileEntry:
        """Mark `entry` as having no copy if it is a directory without a listing, which cannot be restored."""
        if is_directory(entry) and self.store.get_listing(f"{path}/") is None:
            return replace(entry, content=None)
        return entry

    def _list_directory(self, prefix: str, old: DirectoryListing, names: list[str] | None) -> DirectoryListing:
        if time.monotonic() - self._started_at > LIST_TIMEOUT_SECONDS:
            raise OSError(errno.ETIMEDOUT, f"not reached in {LIST_TIMEOUT_SECONDS} s")
        base = f"{self.root}/{prefix}"
        new = {} if names is None else dict(old)
        unreadable_names = {path.removeprefix(base) for path in self.unreadable_paths if path.startswith(base)}
        ignored_names = _CACHE_DIRECTORIES | unreadable_names
        with open_directory(Path(base), listable=True) as directory_fd:
            if names is None:
                with os.scandir(directory_fd) as entries:
                    names = [entry.name for entry in islice(entries, MAX_DIRECTORY_ENTRIES + 1)]
            if len(names) > MAX_DIRECTORY_ENTRIES:
                raise OSError(errno.EFBIG, f"over {MAX_DIRECTORY_ENTRIES:,} entries")
            for name in names:
                key = name.encode(_FS_ENCODING, _FS_ERRORS)  # os.fsencode is slower, and this runs for each file
                if name not in ignored_names and (
                    current_entry := self._capture_entry(directory_fd, name, old.get(key))
                ):
                    new[key] = current_entry
                else:
                    new.pop(key, None)
        return new

    def capture_path(self, path: str) -> FileEntry | None:
        """Return the current entry at `path`, and store a copy of its content."""
        absolute_path = self.root / path
        with suppress(FileNotFoundError, NotADirectoryError), open_directory(absolute_path.parent) as directory_fd:
            return self._capture_entry(directory_fd, absolute_path.name, None)
        return None

    def _capture_entry(self, directory_fd: int, name: str, previous: FileEntry | None) -> FileEntry | None:
        if (status := stat_at(directory_fd, name)) is None:
            return None
        mode = status.st_mode
        fingerprint = get_fingerprint(status)
        if stat.S_ISDIR(mode):
            return build_directory_entry(directory_fd, name, status, self.settings.skip)
        if previous and not previous.inode:
            previous = replace(previous, inode=status.st_ino, linked=status.st_nlink > 1)
        if previous and previous.stamp == fingerprint and previous.mode == mode and previous.inode == status.st_ino:
            needs_copy = self.is_baseline if previous.content is None else previous.fresh
            if not needs_copy or not self._can_copy(status.st_size):
                return previous
        if self.is_cancelled():
            raise ScanCancelledError
        content = None
        is_racy = has_racy_timestamp(status)
        with suppress(OSError):  # an unreadable file is still tracked, without a copy
            if stat.S_ISLNK(mode):
                content = os.fsencode(os.readlink(name, dir_fd=directory_fd))
            elif not stat.S_ISREG(mode):
                return None
            elif self._can_copy(status.st_size):
                with open_file_at(directory_fd, name, status=status) as file:
                    content, stored_bytes = self.store.store_content(file, status.st_size)
                self._used_bytes += stored_bytes
        return FileEntry(mode, fingerprint, content, is_racy, status.st_ino, status.st_nlink > 1)

    def _can_copy(self, size: int) -> bool:
        """Return whether a file of `size` bytes fits the limits.

        A third of the budget is reserved for small files, which are the ones that people edit.
        """
        share = (_BASELINE_SHARE if self.is_baseline else 1) * (2 / 3 if size > 2**20 else 1)
        budget_bytes = self.settings.max_mb * 2**20 * share
        is_within_timeout = time.monotonic() - self._started_at < COPY_TIMEOUT_SECONDS
        return size == 0 or (
            is_within_timeout and size <= self.settings.max_file_mb * 2**20 and self._used_bytes + size <= budget_bytes
        )
