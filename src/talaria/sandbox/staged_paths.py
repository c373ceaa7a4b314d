"""Lets a process under Landlock create a granted path, without write access to the path's siblings.

Landlock rules refer to inodes, so a missing path cannot be granted. Instead, an empty file and an empty directory are
staged and granted. When the process creates the path, the broker renames the inode of the requested type into place.
"""

import errno
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from talaria.sandbox.notification import AT_CWD, CONTINUE, Syscall, close_on_exit, inject_descriptor, send_response

_PATH_MAX = 4096
# The action of each call, then the argument indexes of the new path's directory descriptor and of the new path.
CREATION_SYSCALLS: dict[str, tuple[str, int | None, int]] = {
    "open": ("open", None, 0),
    "openat": ("open", 0, 1),
    "creat": ("creat", None, 0),
    "mkdir": ("mkdir", None, 0),
    "mkdirat": ("mkdir", 0, 1),
    "rename": ("rename", None, 1),
    "renameat": ("rename", 2, 3),
    "renameat2": ("rename", 2, 3),
}


@dataclass(frozen=True)
class StagedPath:
    """A missing `target`, and the two inodes that can become it. The sandbox must grant write access to both."""

    target: Path
    staging_directory: Path

    @classmethod
    def create(cls, target: Path, private_directory: Path) -> Self:
        """Stage `target`, which is a resolved path whose parent exists.

        The inodes are created next to `target` to inherit its group and ACL. They are then moved out of sight to
        `private_directory`, unless that is on another mount.
        """
        staged = cls(target, Path(tempfile.mkdtemp(prefix=".talaria-", dir=target.parent)))
        staged.file.touch()
        staged.directory.mkdir()
        with suppress(OSError):
            return cls(target, staged.staging_directory.rename(private_directory / staged.staging_directory.name))
        return staged

    @property
    def file(self) -> Path:
        return self.staging_directory / "file"

    @property
    def directory(self) -> Path:
        return self.staging_directory / "directory"

    def remove_unused(self) -> None:
        shutil.rmtree(self.staging_directory, ignore_errors=True)


def handle_creation_syscall(notify_fd: int, syscall: Syscall, staged_paths: Sequence[StagedPath]) -> None:
    """Perform `syscall` if it creates one of `staged_paths`. Any other call continues, and Landlock checks it."""
    action, fd_index, path_index = CREATION_SYSCALLS[syscall.name]
    staged = _find_staged_path(syscall, fd_index, path_index, staged_paths)
    if staged is None:
        send_response(notify_fd, syscall, flags=CONTINUE)
    elif action == "rename":  # on this error, `mv` and its equivalents copy instead
        send_response(notify_fd, syscall, error=errno.EXDEV)
    elif action == "mkdir":
        setgid_bit = staged.directory.stat().st_mode & 0o2000
        staged.directory.chmod(_read_mode(syscall, path_index + 1) | setgid_bit)
        staged.directory.rename(staged.target)
        send_response(notify_fd, syscall)
    else:
        flags = syscall.get_int_argument(path_index + 1) if action == "open" else os.O_WRONLY
        with close_on_exit(os.open(staged.file, flags & ~(os.O_CREAT | os.O_EXCL))) as descriptor:
            os.fchmod(descriptor, _read_mode(syscall, path_index + (2 if action == "open" else 1)))
            staged.file.rename(staged.target)
            inject_descriptor(notify_fd, syscall, descriptor, flags)


def _find_staged_path(
    syscall: Syscall, fd_index: int | None, path_index: int, staged_paths: Sequence[StagedPath]
) -> StagedPath | None:
    with suppress(OSError, OverflowError):  # the kernel reports an invalid argument when the call continues
        path = syscall.read_memory(path_index, _PATH_MAX).partition(b"\0")[0]
        parent, name = os.path.split(path.rstrip(b"/"))
        directory_fd = AT_CWD if fd_index is None else syscall.get_int_argument(fd_index)
        for staged in staged_paths:
            if name == os.fsencode(staged.target.name) and not os.path.lexists(staged.target):
                with close_on_exit(syscall.open_path(parent, directory_fd)) as descriptor:
                    if os.path.samestat(os.fstat(descriptor), staged.target.parent.stat()):
                        return staged
    return None


def _read_mode(syscall: Syscall, index: int) -> int:
    """Return the permission bits in argument `index` of `syscall`, less the caller's umask."""
    status = Path(f"/proc/{syscall.thread_id}/status").read_bytes()
    return syscall.arguments[index] & 0o777 & ~int(status.partition(b"\nUmask:")[2].split()[0], 8)
