"""A system call that seccomp forwarded to Talaria, and the ways to respond to it."""

import errno
import fcntl
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from talaria.sandbox import syscalls
from talaria.sandbox.reaper import read_process_status

# The ioctl requests SECCOMP_IOCTL_NOTIF_*.
RECEIVE = 0xC0502100
_SEND = 0xC0182101
ID_VALID = 0x40082102
_ADD_FD = 0x40182103

CONTINUE = 1  # SECCOMP_USER_NOTIF_FLAG_CONTINUE
AT_CWD = -100


@dataclass(frozen=True)
class Syscall:
    id: int
    thread_id: int
    name: str
    arguments: tuple[int, ...]

    def get_int_argument(self, index: int) -> int:
        return (self.arguments[index] + 2**31) % 2**32 - 2**31

    def read_memory(self, index: int, size: int) -> bytes:
        with close_on_exit(os.open(f"/proc/{self.thread_id}/mem", os.O_RDONLY)) as memory:
            return os.pread(memory, size, self.arguments[index])

    def open_path(self, path: bytes, directory_fd: int = AT_CWD, *, follow: bool = True) -> int:
        """Open `path` as the calling thread would resolve it, and return an O_PATH descriptor."""
        proc_prefix = b"/proc/%d/" % self.thread_id
        if path.startswith((b"/proc/self/", b"/proc/thread-self/")):
            path = proc_prefix + path.split(b"/", 3)[3]
        elif not path.startswith(b"/"):
            base = proc_prefix + (b"cwd" if directory_fd == AT_CWD else b"fd/%d" % directory_fd)
            if path:
                path = base + b"/" + path
            else:
                path = base
                follow = True
        return os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW))

    def get_effective_ids(self) -> tuple[int, int]:
        """Return the effective user id and group id of the calling thread."""
        status = read_process_status(self.thread_id)
        return int(status[b"Uid"].split()[1]), int(status[b"Gid"].split()[1])

    def is_in_pid_namespace(self) -> bool:
        """Return whether the caller is in a nested PID namespace, where a pid denotes another process than here."""
        caller_pids, own_pids = (read_process_status(pid).get(b"NSpid", b"") for pid in (self.thread_id, os.getpid()))
        return len(caller_pids.split()) != len(own_pids.split())

    def get_socket_inode(self) -> int:
        file_status = Path(f"/proc/{self.thread_id}/fd/{self.get_int_argument(0)}").stat()
        if not stat.S_ISSOCK(file_status.st_mode):
            raise OSError(errno.ENOTSOCK, "")
        return file_status.st_ino

    def copy_descriptor(self) -> int:
        """Duplicate the descriptor in the call's first argument into this process."""
        pid = int(read_process_status(self.thread_id)[b"Tgid"])
        with close_on_exit(syscalls.open_pidfd(pid)) as pidfd:
            return syscalls.invoke_syscall("pidfd_getfd", pidfd, self.get_int_argument(0), 0)


def send_response(notify_fd: int, syscall: Syscall, *, value: int = 0, error: int = 0, flags: int = 0) -> None:
    with suppress(FileNotFoundError):
        fcntl.ioctl(notify_fd, _SEND, struct.pack("QqiI", syscall.id, value, -error, flags))


@contextmanager
def close_on_exit(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def inject_descriptor(notify_fd: int, syscall: Syscall, descriptor: int, flags: int) -> None:
    request = bytearray(struct.pack("Q4I", syscall.id, 0, descriptor, 0, flags & os.O_CLOEXEC))
    send_response(notify_fd, syscall, value=fcntl.ioctl(notify_fd, _ADD_FD, request))
