"""Temporary directories that are removed even if their process is killed.

Each holds a lock file while its operation runs, and is registered under the data directory's `.pending/`.
`recover_operations` removes the registered directories whose lock is free.
"""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from talaria.config.layout import PENDING_DIRECTORY
from talaria.config.restore_journal import resume_restore
from talaria.util.copy_tree import remove_tree
from talaria.util.locks import is_locked, try_lock

_STAGING_NAME = re.compile(r"\.[a-z]+-talaria-[0-9a-f]{16}")
_LEGACY_STAGING_NAME = re.compile(r"\.(backup|restore)-[a-z0-9_]{8}")  # as earlier releases named them, without a lock
_LOCK_NAME = "lock"
_UNLOCKED_MAX_AGE_SECONDS = 86_400


@contextmanager
def lock_data_directory(root: Path) -> Iterator[None]:
    """Serialize registration, recovery and the renames of a restore. Blocks until the lock is free."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def recover_operations(root: Path) -> None:
    """Finish an interrupted restore of `root`, then remove the staging directories of dead processes."""
    pending_directory = root / PENDING_DIRECTORY
    with lock_data_directory(root):
        resume_restore(root)
        for registration in pending_directory.glob(".*"):
            with suppress(OSError):  # a read-only `root` stays usable; a later start retries
                directory = root / registration.readlink()
                if not _STAGING_NAME.fullmatch(directory.name) or is_locked(directory / _LOCK_NAME, exclusively=True):
                    continue
                remove_tree(directory)
                registration.unlink()
        with suppress(OSError):
            pending_directory.rmdir()


@contextmanager
def create_staging_directory(parent: Path, prefix: str, root: Path | None = None) -> Iterator[Path]:
    """Yield an empty private directory on the file system of `parent`, and remove it afterwards.

    After a kill, the next start in the data directory `root` removes it. If `root` is None or read-only,
    the next operation that stages in `parent` does.
    """
    directory = parent.resolve() / f"{prefix}talaria-{os.urandom(8).hex()}"
    if root is not None:
        recover_operations(root)
        _remove_abandoned_directories(root / "backups", _LEGACY_STAGING_NAME)
    _remove_abandoned_directories(parent, _STAGING_NAME)
    try:
        with ExitStack() as stack:
            with ExitStack() as registration:
                if root is not None:
                    registration.enter_context(lock_data_directory(root))
                    _register_directory(root, directory)
                directory.mkdir(mode=0o700)
                stack.enter_context(_hold_staging_lock(directory))
            (directory / "data").mkdir(mode=0o700)
            yield directory / "data"
    finally:
        if root is not None:
            recover_operations(root)  # first, because an unfinished restore needs its staged files
        with suppress(OSError):
            remove_tree(directory)


def _register_directory(root: Path, directory: Path) -> None:
    """Register `directory` for cleanup. A path inside `root` is stored as relative, so that `root` can be moved."""
    real_root = root.resolve()
    stored_path = directory.relative_to(real_root) if directory.is_relative_to(real_root) else directory
    with suppress(OSError):  # `root` is read-only or full
        (root / PENDING_DIRECTORY).mkdir(mode=0o700, exist_ok=True)
        (root / PENDING_DIRECTORY / directory.name).symlink_to(stored_path)


@contextmanager
def _hold_staging_lock(directory: Path) -> Iterator[None]:
    """Lock `directory`. The lock file is renamed only once it is locked, so a free lock means a dead process."""
    unnamed_lock = directory / f"{_LOCK_NAME}.new"
    with unnamed_lock.open("wb") as file:
        with suppress(OSError):  # some network file systems have no locks
            try_lock(file)
            unnamed_lock.rename(directory / _LOCK_NAME)
        yield


def _remove_abandoned_directories(parent: Path, name_pattern: re.Pattern[str]) -> None:
    for directory in parent.glob(".*-*"):
        with suppress(OSError):
            if name_pattern.fullmatch(directory.name) and _is_abandoned(directory):
                remove_tree(directory)


def _is_abandoned(directory: Path) -> bool:
    status = directory.lstat()
    if status.st_uid != os.geteuid() or directory.is_symlink() or not directory.is_dir():
        return False
    if (directory / _LOCK_NAME).exists():
        return not is_locked(directory / _LOCK_NAME, exclusively=True)
    return status.st_mtime < time.time() - _UNLOCKED_MAX_AGE_SECONDS
