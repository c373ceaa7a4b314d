"""Replaces a file atomically, in a directory that `sandbox.nofollow` opened."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO

from talaria.core.errors import ToolError
from talaria.sandbox.nofollow import stat_at

TEMP_FILE_PREFIX = ".talaria-"


def replace_file(
    directory_fd: int, name: str, chunks: Iterable[bytes], old: BinaryIO | None, mode: int = 0o666
) -> None:
    """Write `chunks` to the file `name`, preserving the metadata of `old`, the existing file opened for writing.

    Normally a temporary file is renamed over it. If that would break hard links or change the owner, the temporary file
    is copied over it instead, and is kept if the copy fails.
    """
    temp_name = f"{TEMP_FILE_PREFIX}{os.urandom(6).hex()}"
    old_status = os.fstat(old.fileno()) if old else None
    descriptor = os.open(temp_name, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600 if old else mode, dir_fd=directory_fd)
    keep_temp_file = False
    try:
        with os.fdopen(descriptor, "w+b") as new:
            new.writelines(chunks)
            new.flush()
            can_rename = old is None or inherit_metadata(descriptor, old.fileno())
            if old:
                os.fsync(descriptor)
            if get_fingerprint(stat_at(directory_fd, name)) != get_fingerprint(old_status):
                raise ToolError(f"{name} was changed by someone else just now. Nothing was written; read it again.")
            if old is None or can_rename:
                os.rename(temp_name, name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
                return
            keep_temp_file = True
            new.seek(0)
            old.seek(0)
            shutil.copyfileobj(new, old)
            old.truncate()
            os.fsync(old.fileno())
            keep_temp_file = False
    except OSError as error:
        if keep_temp_file:
            raise ToolError(
                f"{name} may be half written ({error.strerror}). Its new content is in {temp_name}."
            ) from None
        raise
    finally:
        if not keep_temp_file:
            with suppress(FileNotFoundError):
                os.unlink(temp_name, dir_fd=directory_fd)


def get_fingerprint(status: os.stat_result | None) -> tuple[int, int, int] | None:
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)


def inherit_metadata(new_fd: int, old_fd: int) -> bool:
    """Copy the owner, mode and xattrs of `old_fd` to `new_fd`. Return False if a rename cannot replace it."""
    status = os.fstat(old_fd)
    if status.st_nlink > 1:
        return False
    try:
        os.fchown(new_fd, status.st_uid, status.st_gid)
        os.fchmod(new_fd, stat.S_IMODE(status.st_mode))
        for attribute in os.listxattr(old_fd) if hasattr(os, "listxattr") else ():
            os.setxattr(new_fd, attribute, os.getxattr(old_fd, attribute))
    except OSError as error:
        return error.errno == errno.ENOTSUP
    return True
