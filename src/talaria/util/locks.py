"""Advisory file locks. The kernel releases them when their process exits, so a crash leaves no stale lock."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


def try_lock(file: IO[Any], *, shared: bool = False) -> bool:
    """Try to lock `file` without blocking, and return whether it succeeded. The lock lasts until `file` is closed."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def hold_lock_file(path: Path) -> Iterator[bool]:
    """Create and lock the file `path` without blocking, and yield whether that succeeded. Its holder deletes it."""
    while True:
        with os.fdopen(os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)) as file:
            if not try_lock(file):
                yield False
                return
            if not os.fstat(file.fileno()).st_nlink:  # the previous holder deleted it after it was opened here
                continue
            try:
                yield True
            finally:
                if os.fstat(file.fileno()).st_nlink:  # otherwise `path` may be another holder's file by now
                    path.unlink(missing_ok=True)
            return


def is_locked(path: Path, *, exclusively: bool = False) -> bool:
    """Return whether `path` is locked, by briefly taking the lock.

    With `exclusively`, only an exclusive lock counts, so concurrent checks do not mistake each other for a holder.
    """
    try:
        with path.open("rb") as file:
            return not try_lock(file, shared=exclusively)
    except FileNotFoundError:
        return False
