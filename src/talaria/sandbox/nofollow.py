"""Opens files by resolved path without following any symlink.

Policy evaluates a path after resolving its symlinks. A command could insert a symlink before the file is opened, so
each path component is opened separately, and a symlink in any of them is an error.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedRandom, BufferedReader, FileIO
from pathlib import Path
from typing import BinaryIO

_DIRECTORY_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_BUFFER_BYTES = 8192  # the default is slow to allocate for each of many small files


@contextmanager
def open_directory(path: Path, *, create: bool = False, listable: bool = False) -> Iterator[int]:
    """Yield a descriptor of the directory `path`. `create` creates missing components; `listable` makes it readable."""
    directory_fd = os.open("/", _DIRECTORY_FLAGS)
    try:
        components = [(name, _DIRECTORY_FLAGS) for name in path.parts[1:]]
        for name, flags in [*components, (".", os.O_RDONLY)] if listable else components:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=directory_fd)
            parent_fd = directory_fd
            directory_fd = os.open(name, flags, dir_fd=parent_fd)
            os.close(parent_fd)
        yield directory_fd
    finally:
        os.close(directory_fd)


def open_file_at(
    directory_fd: int, name: str, *, writable: bool = False, status: os.stat_result | None = None
) -> BinaryIO:
    """Open the regular file `name`. Pass its `status` if it has just been read.

    The type is checked first: opening a device or FIFO can have side effects.
    """
    _require_regular(status or os.stat(name, dir_fd=directory_fd, follow_symlinks=False))
    descriptor = os.open(name, _FILE_FLAGS | (os.O_RDWR if writable else os.O_RDONLY), dir_fd=directory_fd)
    try:
        _require_regular(os.fstat(descriptor))
    except OSError:
        os.close(descriptor)
        raise
    file = FileIO(descriptor, "r+" if writable else "r")
    return BufferedRandom(file) if writable else BufferedReader(file, _BUFFER_BYTES)


def open_file(path: Path) -> BinaryIO:
    with open_directory(path.parent) as directory_fd:
        return open_file_at(directory_fd, path.name or ".")


def _require_regular(status: os.stat_result) -> None:
    if stat.S_ISREG(status.st_mode):
        return
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, "it is a directory")
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, "it is a link that loops or has just changed")
    raise OSError(errno.EINVAL, "it is a pipe, socket or device, not a regular file")


def stat_at(directory_fd: int, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=directory_fd, follow_symlinks=False)
    except FileNotFoundError:
        return None
