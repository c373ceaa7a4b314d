"""Detects whether the runtime that claimed a conversation is alive, by a file lock that is released when it exits."""

import fcntl
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from talaria.util.locks import is_locked

_NAME_PATTERN = re.compile("[0-9a-f]{16}")
_MIN_STALE_SECONDS = 3_600


class ProcessLock:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._name = os.urandom(8).hex()
        self._descriptor: int | None = None

    @property
    def name(self) -> str:
        """This runtime's unique name. The lock is acquired on first access, so read-only commands create no files."""
        if self._descriptor is None:
            self._directory.mkdir(exist_ok=True)
            self._delete_stale_files()
            self._descriptor = os.open(self._directory / self._name, os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        return self._name

    def is_other_live_process(self, name: str | None) -> bool:
        """Return whether `name` is another runtime that is still alive. A stale lock file is deleted."""
        if name is None or name == self._name:
            return False
        path = self._directory / name
        if is_locked(path, exclusively=True):
            return True
        path.unlink(missing_ok=True)
        return False

    def _delete_stale_files(self) -> None:
        """Delete the lock files of killed processes. A new file is skipped, because it may not be locked yet."""
        for path in self._directory.iterdir():
            with suppress(OSError):
                if _NAME_PATTERN.fullmatch(path.name) and time.time() - path.stat().st_mtime > _MIN_STALE_SECONDS:
                    self.is_other_live_process(path.name)

    def close(self) -> None:
        if self._descriptor is not None:
            (self._directory / self._name).unlink(missing_ok=True)
            os.close(self._descriptor)
            self._descriptor = None
