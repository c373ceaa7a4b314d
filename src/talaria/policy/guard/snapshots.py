"""Reads and restores protected files. A sandboxed process controls their paths, so no symlink is followed."""

import fcntl
import hashlib
import os
import signal
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from talaria.policy.protected_files import HELD_SUFFIX
from talaria.sandbox.nofollow import open_directory, open_file, stat_at

MAX_CONTENT_BYTES = 2**20
_MAX_HASHED_BYTES = 2**26


@dataclass(frozen=True, slots=True)
class FileSnapshot:
    """The state of a file or symlink. Two snapshots are equal if their modes and contents are."""

    mode: int
    digest: bytes
    data: bytes | None = field(compare=False)  # the content or the link's target; None if it is too large to keep
    link_count: int = field(compare=False)
    changed_at: float = field(compare=False)

    @property
    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def text(self) -> str | None:
        """The content of a regular file, or None if it was not kept."""
        return self.data.decode(errors="replace") if stat.S_ISREG(self.mode) and self.data is not None else None


def take_snapshot(path: str, status: os.stat_result, max_content_bytes: int) -> FileSnapshot:
    """Return the snapshot of `path`, whose `lstat` result is `status`."""
    data = None
    digest = f"{status.st_size} {status.st_ctime_ns}".encode()
    with suppress(OSError):
        if stat.S_ISLNK(status.st_mode):
            digest = data = os.fsencode(os.readlink(path))  # noqa: PTH115 (pathlib would normalize the target)
        elif status.st_size <= _MAX_HASHED_BYTES:
            with open_file(Path(path)) as file:
                content = file.read(status.st_size + 1)
            digest = hashlib.sha256(content).digest()
            data = content if len(content) <= max_content_bytes else None
    return FileSnapshot(status.st_mode, digest, data, status.st_nlink, status.st_ctime)


def is_open_for_writing(path: str, handle_opened: Callable[[], object]) -> bool:
    """Return whether a process may have `path` open or mapped for writing. `handle_opened` runs before the test."""
    if sys.platform != "linux":
        return True
    try:
        with open_file(Path(path)) as file:
            handle_opened()
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default signal for a broken lease is fatal
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # fails if there is a writer
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError)
    return False


def restore_snapshot(path: str, snapshot: FileSnapshot | None, *, keep_current: bool = True) -> str:
    """Put `snapshot` at `path`, in a new inode. Return the name under which the current file was kept, or ""."""
    parent, _, name = path.rpartition("/")
    draft_name = f".{os.urandom(6).hex()}{HELD_SUFFIX}"
    held_name = ""
    with _open_writable_directory(Path(parent or "/")) as directory_fd:
        try:
            if keep_current and stat_at(directory_fd, name):  # first, since this needs no free disk space
                is_name_taken = stat_at(directory_fd, name + HELD_SUFFIX)
                held_name = name[:50] + (f".{os.urandom(3).hex()}" if is_name_taken or name[50:] else "") + HELD_SUFFIX
                os.rename(name, held_name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
            if snapshot and snapshot.data is not None:
                if snapshot.is_symlink:
                    os.symlink(snapshot.data, draft_name, dir_fd=directory_fd)
                else:
                    descriptor = os.open(draft_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory_fd)
                    with os.fdopen(descriptor, "wb") as file:
                        os.fchmod(descriptor, stat.S_IMODE(snapshot.mode))
                        file.write(snapshot.data)
                os.rename(draft_name, name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
        finally:
            with suppress(OSError):
                os.unlink(draft_name, dir_fd=directory_fd)
    return held_name


def add_owner_permissions(directory: Path, permissions: int) -> None:
    """Add the mode bits `permissions` to `directory`. A process could remove them to hide or to pin a file."""
    with open_directory(directory.parent) as parent_fd, suppress(NotImplementedError, ValueError):
        mode = os.stat(directory.name or ".", dir_fd=parent_fd, follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode) and mode & permissions != permissions:
            os.chmod(directory.name, stat.S_IMODE(mode) | permissions, dir_fd=parent_fd, follow_symlinks=False)


@contextmanager
def _open_writable_directory(directory: Path) -> Iterator[int]:
    with suppress(OSError):
        add_owner_permissions(directory, stat.S_IRWXU)
    with open_directory(directory, create=True) as directory_fd:
        yield directory_fd
