"""Linux file notifications, which Python does not wrap."""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MODIFY = 0x2
ATTRIB = 0x4
CLOSE_WRITE = 0x8
OPEN = 0x20
MOVED_FROM = 0x40
MOVED_TO = 0x80
CREATE = 0x100
DELETE = 0x200
OVERFLOW = 0x4000
IGNORED = 0x8000  # the watch was removed, because its inode was deleted
ONLY_DIRECTORY = 0x1000000
IS_DIRECTORY = 0x40000000
_DONT_FOLLOW = 0x2000000
_EVENT_HEADER = struct.Struct("iIII")


class Inotify:
    """One inotify instance. The constructor raises `OSError` if the system has none to give."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
        # The quota is shared with the user's editors and development servers.
        self.max_watches = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2
        self._libc = ctypes.CDLL(None, use_errno=True)
        self.fd = _check_result(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add_watch(self, path: str, mask: int) -> int:
        """Watch `path` itself, even if it is a symlink. Return the watch descriptor, which is unique to its inode."""
        return _check_result(self._libc.inotify_add_watch(self.fd, os.fsencode(path), mask | _DONT_FOLLOW))

    def read_events(self) -> Iterator[tuple[int, int, str]]:
        """Yield the watch descriptor, mask and entry name of each queued event."""
        with suppress(BlockingIOError):
            while data := os.read(self.fd, 2**16):
                offset = 0
                while offset < len(data):
                    watch, mask, _, name_size = _EVENT_HEADER.unpack_from(data, offset)
                    offset += _EVENT_HEADER.size + name_size
                    yield watch, mask, os.fsdecode(data[offset - name_size : offset].rstrip(b"\0"))

    def close(self) -> None:
        os.close(self.fd)


def _check_result(result: int) -> int:
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return result
