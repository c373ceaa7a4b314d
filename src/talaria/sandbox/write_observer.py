"""Reports when a sandboxed process makes a system call that can create, replace or open a file for writing.

File notifications do not name the writer. A process that made no such call cannot have made a change, unless it
already had the file open. The calls' arguments are never read, so the process cannot mislead the observer.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass

# The index of each call's flags argument. Only a call with one of `WRITE_FLAGS` is reported.
OPEN_SYSCALLS = {"open": 1, "openat": 2}
WRITE_FLAGS = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
# These are always reported. The calls that change a mode or an owner reach the broker anyway.
ENTRY_SYSCALLS = (
    "creat", "openat2", "truncate", "rename", "renameat", "renameat2", "link", "linkat", "symlink", "symlinkat",
    "unlink", "unlinkat", "mknod", "mknodat", "mkdir", "mkdirat",
)  # fmt: skip


@dataclass
class WriteObserver:
    """The broker calls `handle_write` before each reported call runs."""

    handle_write: Callable[[], None]
    is_attached: bool = False  # set by the broker; stays False under a mechanism that has none
